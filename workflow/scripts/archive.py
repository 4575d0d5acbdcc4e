"""Zip the results, inside the output directory."""

import shutil
import sys

from smallsample.pipeline import layout
from smallsample.pipeline.archive import write_archive
from smallsample.pipeline.job import run_job

with run_job(snakemake) as job:
    # A storage plugin fetches only declared inputs, which the copies of the user's files are not.
    provenance_directory = job.output_directory.path / layout.PROVENANCE
    if snakemake.input.fetched and provenance_directory.is_dir():
        staged_directory = job.staging_directory / layout.PROVENANCE
        shutil.copytree(provenance_directory, staged_directory, dirs_exist_ok=True)
    target = job.get_temporary_path(snakemake.output[0])
    for line in write_archive(job.output_directory.path, target, job.staging_directory).notes:
        print(line, file=sys.stderr)
