"""Concatenate the methods' risks, and write the tables, findings and charts of the losses."""

from pathlib import Path

import pandas as pd

from smallsample.io.parquet import read_parquet
from smallsample.pipeline.concatenation import concatenate_tables
from smallsample.pipeline.job import run_job
from smallsample.reporting.stages import write_stage

inputs, output = snakemake.input, snakemake.output

with run_job(snakemake) as job:
    concatenate_tables(inputs.risks, job.get_temporary_path(output.risks), {})
    tables = {
        name: pd.concat([read_parquet(Path(path)).to_pandas() for path in inputs[name]])
        for name in ("risks", "curves")
    }
    sections = [{**settings, **tables} for settings in snakemake.params.sections]
    write_stage(
        sections,
        job.get_temporary_path(output.contents),
        job.get_temporary_paths(output.tables),
        Path(inputs.errors),
    )
