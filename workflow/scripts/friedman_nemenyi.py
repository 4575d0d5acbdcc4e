"""Rank the methods by their errors, and draw the critical difference diagram."""

from pathlib import Path

from smallsample.pipeline.figures import draw_figures
from smallsample.pipeline.job import run_job
from smallsample.reporting.stages import write_stage

params, output = snakemake.params, snakemake.output

with run_job(snakemake) as job:
    content_file = job.get_temporary_path(output.contents)
    table_paths = job.get_temporary_paths(output.tables)
    write_stage(params.sections, content_file, table_paths, Path(snakemake.input.errors))
    draw_figures(job, [content_file], output.figures, params.style_options, snakemake.threads)
