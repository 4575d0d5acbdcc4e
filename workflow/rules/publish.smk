# The HTML report, the provenance, the manifest and the archive.

from smallsample.pipeline.code_digest import compute_environment_digest
from smallsample.pipeline.provenance import make_references_portable
from smallsample.reporting.html import TEMPLATE_PATH

PORTABLE_STUDY = make_references_portable(
    study.model_dump(mode="json", exclude_none=True), RUN.loaded_study.directory
)
IMAGE_FILES = [figure.files[0] for figure in [*FIGURES, *RANKING_FIGURES]]
# Snakemake removes a job's outputs first, so a study that runs in place is not among them.
PROVENANCE_FILES = [
    "provenance/requirements.txt",
    *([] if RUN.is_in_place else ["provenance/study.yaml"]),
]
# Every job that may read the user's files is upstream of one of these.
FINAL_RESULTS = [
    *(name for name in MEASUREMENT_FILES if "/" not in name),
    *USER_DEPENDENT_RESULTS,
    *CONTENT_FILES.values(),
]
RESULT_FILES = [
    *MEASUREMENT_FILES,
    "errors.parquet",
    *CONTENT_FILES.values(),
    *(name for stage in outline.stages for name in outline.list_files(stage)),
    *list_figure_files([*FIGURES, *RANKING_FIGURES]),
    *PROVENANCE_FILES,
    "report.html",
]


rule page:
    """Write report.html."""
    input:
        contents=get_result_paths(CONTENT_FILES.values()),
        images=get_result_paths(IMAGE_FILES),
        stamp=make_stamp_input("page", data_files=[TEMPLATE_PATH]),
    output:
        OUTPUT_DIRECTORY / "report.html",
    log:
        STATE_DIRECTORY / "logs/page.log",
    localrule: True
    conda:
        CONDA_ENVIRONMENT
    params:
        study=lambda wildcards: PORTABLE_STUDY,
        titles=lambda wildcards: outline.titles,
    script:
        "../scripts/page.py"


rule provenance:
    """Record the study, the versions, and the user's files that the jobs read."""
    input:
        results=get_result_paths(dict.fromkeys(FINAL_RESULTS)),
        stamp=make_stamp_input("provenance"),
    output:
        get_result_paths(PROVENANCE_FILES),
    log:
        STATE_DIRECTORY / "logs/provenance.log",
    localrule: True
    conda:
        CONDA_ENVIRONMENT
    params:
        study=lambda wildcards: PORTABLE_STUDY,
        in_place=RUN.is_in_place,
        installed=compute_environment_digest(),
        study_directory=get_study_directory,
    script:
        "../scripts/provenance.py"


rule manifest:
    """List every file with its checksum, and remove those of earlier runs."""
    input:
        results=get_result_paths(RESULT_FILES),
        stamp=make_stamp_input("manifest"),
    output:
        OUTPUT_DIRECTORY / "manifest.json",
    log:
        STATE_DIRECTORY / "logs/manifest.log",
    localrule: True
    conda:
        CONDA_ENVIRONMENT
    params:
        study=lambda wildcards: PORTABLE_STUDY,
        in_place=RUN.is_in_place,
        study_directory=get_study_directory,
    script:
        "../scripts/manifest.py"


rule archive:
    """Zip the results. It runs only if requested as a target."""
    input:
        manifest=OUTPUT_DIRECTORY / "manifest.json",
        fetched=get_result_paths(RESULT_FILES) if STORAGE_PROVIDER else [],
        stamp=make_stamp_input("archive"),
    output:
        OUTPUT_DIRECTORY / "archive.zip",
    log:
        STATE_DIRECTORY / "logs/archive.log",
    localrule: True
    conda:
        CONDA_ENVIRONMENT
    script:
        "../scripts/archive.py"
