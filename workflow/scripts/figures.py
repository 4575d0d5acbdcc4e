"""Draw each chart to the outputs that are named after it."""

from pathlib import Path

from smallsample.pipeline.figures import draw_figures
from smallsample.pipeline.job import run_job

with run_job(snakemake) as job:
    content_files = map(Path, snakemake.input.contents)
    style_options = snakemake.params.style_options
    draw_figures(job, content_files, snakemake.output, style_options, snakemake.threads)
