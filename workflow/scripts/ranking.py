"""Write the ranking of a simulation's methods."""

from pathlib import Path

from smallsample.io.parquet import read_parquet
from smallsample.pipeline.job import run_job
from smallsample.reporting.stages import write_stage

with run_job(snakemake) as job:
    differences = read_parquet(Path(snakemake.input.differences)).to_pandas()
    write_stage(
        [settings | {"differences": differences} for settings in snakemake.params.sections],
        job.get_temporary_path(snakemake.output.contents),
        job.get_temporary_paths(snakemake.output.tables),
        Path(snakemake.input.errors),
    )
