# For a study type whose jobs write the PARTS of a simulation: each repeat's scores.

from dataclasses import asdict

MEASUREMENT_FILES = [*PARTS, "replicates.parquet", "differences.parquet"]


rule collect:
    """Join the scores of all repeats, and summarize them with Monte Carlo errors."""
    input:
        parts=get_result_paths(PARTS),
        stamp=make_stamp_input("collect", script="replicates"),
    output:
        errors=OUTPUT_DIRECTORY / "errors.parquet",
        replicates=OUTPUT_DIRECTORY / "replicates.parquet",
        differences=OUTPUT_DIRECTORY / "differences.parquet",
    log:
        STATE_DIRECTORY / "logs/collect.log",
    localrule: True
    conda:
        CONDA_ENVIRONMENT
    params:
        parts=lambda wildcards: list(map(list, PARTS.items())),
        conditions=lambda wildcards: [
            list(map(list, cells.items())) for cells in study.condition_cells
        ],
        methods=lambda wildcards: RESULT_METHODS,
        statistics=lambda wildcards: list(map(asdict, study.statistics)),
        counts_failures=COUNTS_FAILURES,
    script:
        "../scripts/replicates.py"
