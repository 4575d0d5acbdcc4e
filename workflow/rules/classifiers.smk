# Rules of a `classifiers` study: seeded splits of each data set, and each method's scores on them.

import re

from smallsample.user_code.paths import get_working_directory

WORKING_DIRECTORY = get_working_directory(RUN.loaded_study.directory)
study = study.relativize_paths(WORKING_DIRECTORY)

DATASETS = {dataset.name: dataset.model_dump() for dataset in study.datasets}
METHOD_SETTINGS = {method.name: method.settings for method in study.variants}
SPLIT_JOBS = [{"dataset": name} for name in sorted(DATASETS)]
CLASSIFY_JOBS = [{**job, "method": name} for job in SPLIT_JOBS for name in sorted(METHOD_SETTINGS)]
CELL_FILES = format_names("cells/{dataset}/{method}.parquet", CLASSIFY_JOBS)
REPLICATE_FILES = format_names("replicates/{dataset}/{method}.parquet", CLASSIFY_JOBS)
MEASUREMENT_FILES = [
    *format_names("splits/{dataset}.parquet", SPLIT_JOBS),
    *CELL_FILES,
    *REPLICATE_FILES,
    "replicates.parquet",
]
DATASET_PATHS = {dataset.name: WORKING_DIRECTORY / dataset.file for dataset in study.datasets}
DATASET_BYTES = {
    name: path.stat().st_size for name, path in DATASET_PATHS.items() if path.is_file()
}
# classify.py imports these modules dynamically, so its code digest must list them.
ESTIMATOR_MODULES = [f"smallsample.sklearn.{name}" for name in ("encoder", "naive_bayes", "tree")]

get_dataset = lambda wildcards: DATASETS[wildcards["dataset"]]
get_file_megabytes = lambda wildcards: DATASET_BYTES.get(wildcards["dataset"], 1e6) / 1e6
SIZE_SECONDS = sum(0.1 + size / 2e4 for size in study.sizes or [])
FOLD_COUNT = sum(study.folds or [])
estimate_seconds = lambda wildcards: (
    3
    + get_file_megabytes(wildcards)
    + study.repeats * (SIZE_SECONDS + FOLD_COUNT * (0.1 + get_file_megabytes(wildcards)))
)
estimate_megabytes = lambda wildcards: 400 + 40 * get_file_megabytes(wildcards)


rule splits:
    """Split one table into training rows and test rows, for each repeat and size or fold."""
    input:
        stamp=make_stamp_input("splits"),
    output:
        OUTPUT_DIRECTORY / "splits/{dataset}.parquet",
    log:
        STATE_DIRECTORY / "logs/splits/{dataset}.log",
    wildcard_constraints:
        dataset="|".join(map(re.escape, DATASETS)),
    group:
        get_group_if_small("splits", estimate_seconds, SPLIT_JOBS)
    conda:
        CONDA_ENVIRONMENT
    resources:
        **request_resources(estimate_seconds, estimate_megabytes),
    params:
        dataset=get_dataset,
        splits=study.split_settings,
        study_directory=get_study_directory,
    script:
        "../scripts/splits.py"


rule classify:
    """Fit one method to each split of one table, and score it."""
    input:
        splits=OUTPUT_DIRECTORY / "splits/{dataset}.parquet",
        stamp=make_stamp_input("classify", modules=ESTIMATOR_MODULES),
    output:
        summary=OUTPUT_DIRECTORY / "cells/{dataset}/{method}.parquet",
        replicates=OUTPUT_DIRECTORY / "replicates/{dataset}/{method}.parquet",
    log:
        STATE_DIRECTORY / "logs/classify/{dataset}/{method}.log",
    benchmark:
        STATE_DIRECTORY / "benchmarks/classify/{dataset}/{method}.tsv"
    wildcard_constraints:
        dataset="|".join(map(re.escape, DATASETS)),
        method="|".join(map(re.escape, METHOD_SETTINGS)),
    group:
        get_group_if_small("classify", estimate_seconds, SPLIT_JOBS)
    conda:
        CONDA_ENVIRONMENT
    resources:
        **request_resources(estimate_seconds, estimate_megabytes),
    params:
        dataset=get_dataset,
        method=lambda wildcards: METHOD_SETTINGS[wildcards["method"]],
        metrics=study.custom_metrics,
        seed=study.seed,
        study_directory=get_study_directory,
    script:
        "../scripts/classify.py"


rule collect_replicates:
    """Concatenate the scores of all splits."""
    input:
        cells=get_result_paths(REPLICATE_FILES),
        stamp=make_stamp_input("collect_replicates", script="collect"),
    output:
        OUTPUT_DIRECTORY / "replicates.parquet",
    log:
        STATE_DIRECTORY / "logs/collect_replicates.log",
    localrule: True
    conda:
        CONDA_ENVIRONMENT
    params:
        cells=REPLICATE_FILES,
    script:
        "../scripts/collect.py"


include: "collect.smk"
