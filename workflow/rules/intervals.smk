# The exact coverage and width of intervals. Each method is a job, so a new one runs alone.

import re
from dataclasses import asdict

DESIGN = study.design
COST = DESIGN.estimate_cost()
VARIANTS = {variant.name: {**vars(variant), "label": None} for variant in study.variants}
JOBS = [{"method": name} for name in sorted(VARIANTS)]
TABLE_NAMES = ["errors", "coverage_summary", *(["examples"] if study.examples else [])]
CELL_PATTERNS = {name: f"cells/{{method}}/{name}.parquet" for name in TABLE_NAMES}
CELL_FILES = {name: format_names(pattern, JOBS) for name, pattern in CELL_PATTERNS.items()}
MEASUREMENT_FILES = [
    *(path for paths in CELL_FILES.values() for path in paths),
    *(f"{name}.parquet" for name in TABLE_NAMES if name != "errors"),
]
ERROR_ROW_COUNT = DESIGN.row_count * len(JOBS)

estimate_seconds = lambda job: (
    (COST.interval_count + COST.summary_count) / 1e5 + COST.term_count / 1e8
)
estimate_megabytes = lambda job: DESIGN.row_count / 5000 + COST.max_interval_count / 5000


rule interval_sums:
    """Sum over the outcomes for one method, at each probability and size."""
    input:
        stamp=make_stamp_input("interval_sums"),
    output:
        **{name: OUTPUT_DIRECTORY / pattern for name, pattern in CELL_PATTERNS.items()},
    log:
        STATE_DIRECTORY / "logs/interval_sums/{method}.log",
    benchmark:
        STATE_DIRECTORY / "benchmarks/interval_sums/{method}.tsv"
    wildcard_constraints:
        method="|".join(map(re.escape, VARIANTS)),
    group:
        get_group_if_small("interval_sums", estimate_seconds, JOBS)
    conda:
        CONDA_ENVIRONMENT
    resources:
        **request_resources(estimate_seconds, estimate_megabytes),
    params:
        design=lambda job: asdict(DESIGN),
        method=lambda job: VARIANTS[job["method"]],
        study_directory=get_study_directory,
    script:
        "../scripts/interval_sums.py"


rule intervals:
    """Merge the rows of all methods."""
    input:
        **{name: get_result_paths(paths) for name, paths in CELL_FILES.items()},
        stamp=make_stamp_input("intervals"),
    output:
        **{name: OUTPUT_DIRECTORY / f"{name}.parquet" for name in TABLE_NAMES},
    log:
        STATE_DIRECTORY / "logs/intervals.log",
    localrule: True
    conda:
        CONDA_ENVIRONMENT
    resources:
        mem_mb=400 + ERROR_ROW_COUNT // 5000,
    params:
        methods=sorted(VARIANTS),
    script:
        "../scripts/intervals.py"
