"""Write the report."""

from pathlib import Path

from smallsample.pipeline.job import run_job
from smallsample.pipeline.provenance import format_study
from smallsample.reporting.html import render_page

study = snakemake.params.study

with run_job(snakemake) as job:
    page = render_page(
        study.get("title") or "Study results",
        snakemake.params.titles,
        map(Path, snakemake.input.contents),
        format_study(study),
        {job.get_result_name(path): Path(path) for path in snakemake.input.images},
    )
    job.get_temporary_path(snakemake.output[0]).write_text(page, encoding="utf-8")
