# Run a study: `snakemake --cores all [--config study=NAME_OR_FILE out=DIRECTORY]`.
#
#   samples -> counts -> mae -> amae_adiff -> friedman_nemenyi -> figures -> page -> archive

from snakemake.utils import min_version

min_version("9.27")


include: "workflow/rules/common.smk"


report: "workflow/report/workflow.rst"


rule all:
    input:
        OUTPUT_DIRECTORY / "manifest.json",


# A study type's rules end at errors.parquet, and list their other outputs in MEASUREMENT_FILES.
include: f"workflow/rules/{study.kind}.smk"
include: "workflow/rules/findings.smk"
include: "workflow/rules/publish.smk"
