# Samples from known distributions over types, and the errors on them.

import re

from smallsample.io.atomic import compute_checksum
from smallsample.studies.unseen.distributions import count_types
from smallsample.user_code.paths import get_working_directory

DISTRIBUTIONS = {entry.name: entry for entry in study.sorted_distributions}
METHODS = {method.name: method for method in study.sorted_variants}
TYPE_COUNTS = {
    name: count_types(entry, RUN.loaded_study.directory) for name, entry in DISTRIBUTIONS.items()
}
# Snakemake's cache knows only a rule's params, so they hold the checksum of a file of probabilities.
CHECKSUMS = {
    name: compute_checksum(get_working_directory(RUN.loaded_study.directory) / entry.file)
    for name, entry in DISTRIBUTIONS.items()
    if entry.file
}
SAMPLE_JOBS = [{"distribution": name} for name in DISTRIBUTIONS]
PART_PATTERN = ".smallsample/parts/{method}/{distribution}.parquet"
PARTS = {
    PART_PATTERN.format(method=method, distribution=distribution): {
        "conditions": list(range(index * len(study.sizes), (index + 1) * len(study.sizes))),
        "method_group": method_index,
        "start": 0,
        "stop": study.repeats,
    }
    for index, distribution in enumerate(DISTRIBUTIONS)
    for method_index, method in enumerate(METHODS)
}
RESULT_METHODS = list(METHODS)
COUNTS_FAILURES = False
SAMPLE_COUNT = study.repeats * len(study.sizes)

get_distribution = lambda job: DISTRIBUTIONS[job["distribution"]].model_dump()
estimate_seconds = lambda job: SAMPLE_COUNT * (TYPE_COUNTS[job["distribution"]] + 5000) / 2e6
estimate_megabytes = lambda job: 200 + TYPE_COUNTS[job["distribution"]] / 1e4


rule type_samples:
    """Draw the samples of one distribution."""
    input:
        stamp=make_stamp_input("type_samples"),
    output:
        OUTPUT_DIRECTORY / "samples/{distribution}.parquet",
    log:
        STATE_DIRECTORY / "logs/type_samples/{distribution}.log",
    wildcard_constraints:
        distribution="|".join(map(re.escape, DISTRIBUTIONS)),
    cache: True
    group:
        get_group_if_small("type_samples", estimate_seconds, SAMPLE_JOBS)
    conda:
        CONDA_ENVIRONMENT
    resources:
        **request_resources(estimate_seconds, estimate_megabytes),
    params:
        distribution=get_distribution,
        sizes=study.sizes,
        repeats=study.repeats,
        checksum=lambda job: CHECKSUMS.get(job["distribution"]),
        study_directory=lambda job: (
            get_study_directory(job) if job["distribution"] in CHECKSUMS else ""
        ),
        seed=study.seed,
    script:
        "../scripts/type_samples.py"


rule type_scores:
    """Score one method on the samples of one distribution."""
    input:
        samples=OUTPUT_DIRECTORY / "samples/{distribution}.parquet",
        stamp=make_stamp_input("type_scores"),
    output:
        OUTPUT_DIRECTORY / PART_PATTERN,
    log:
        STATE_DIRECTORY / "logs/type_scores/{method}/{distribution}.log",
    benchmark:
        STATE_DIRECTORY / "benchmarks/type_scores/{method}/{distribution}.tsv"
    wildcard_constraints:
        distribution="|".join(map(re.escape, DISTRIBUTIONS)),
        method="[^/]+",
    group:
        get_group_if_small("type_scores", estimate_seconds, SAMPLE_JOBS)
    conda:
        CONDA_ENVIRONMENT
    resources:
        **request_resources(estimate_seconds, estimate_megabytes),
    params:
        distribution=get_distribution,
        method=lambda job: METHODS[job["method"]].settings,
        metrics=lambda job: study.metrics,
        sizes=study.sizes,
        repeats=study.repeats,
        study_directory=get_study_directory,
        seed=study.seed,
    script:
        "../scripts/type_scores.py"


include: "replicates.smk"


MEASUREMENT_FILES += format_names("samples/{distribution}.parquet", SAMPLE_JOBS)
