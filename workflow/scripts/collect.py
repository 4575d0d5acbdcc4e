"""Concatenate the rows of several jobs into one table."""

from smallsample.pipeline.concatenation import concatenate_tables
from smallsample.pipeline.job import run_job

with run_job(snakemake) as job:
    order = snakemake.params.get("order", {})
    concatenate_tables(snakemake.input.cells, job.get_temporary_path(snakemake.output[0]), order)
