"""Simulate the calibration scenarios of one number of groups, population and design."""

import pyarrow as pa

from smallsample.io.parquet import write_parquet
from smallsample.pipeline.job import run_job
from smallsample.studies.calibration.compute import compute_result_rows
from smallsample.studies.calibration.scenarios import Scenario
from smallsample.studies.custom_methods import CustomMethod

params = snakemake.params

with run_job(snakemake) as job:
    scenarios = [Scenario(**fields) for fields in params.scenarios]
    methods = [CustomMethod(**settings) for settings in params.methods]
    rows = list(compute_result_rows(scenarios, methods, job.study_directory, **params.settings))
    write_parquet(job.get_temporary_path(snakemake.output[0]), [pa.Table.from_pylist(rows)])
