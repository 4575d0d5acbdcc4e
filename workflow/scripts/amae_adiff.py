"""Concatenate the cells into errors.parquet, and average them over the probabilities."""

from smallsample.pipeline.concatenation import concatenate_tables
from smallsample.pipeline.job import run_job
from smallsample.studies.errors.summaries import write_summaries

output = snakemake.output

with run_job(snakemake) as job:
    concatenate_tables(
        snakemake.input.cells, job.get_temporary_path(output.errors), snakemake.params.order
    )
    write_summaries(
        job.get_temporary_path(output.errors),
        job.get_temporary_path(output.amae),
        job.get_temporary_path(output.adiff),
    )
