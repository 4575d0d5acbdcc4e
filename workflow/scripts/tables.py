"""Write the tables of a report stage, and its findings and charts as JSON."""

from functools import cache
from pathlib import Path

from smallsample.pipeline.job import run_job
from smallsample.reporting.stages import write_stage
from smallsample.studies.errors.methods import Variant

params, output = snakemake.params, snakemake.output


@cache
def load_method(name):
    """Load the estimator of the study's method `name`."""
    variant = next(Variant(**method) for method in params.methods if method["name"] == name)
    return variant.load_method(job.study_directory)


with run_job(snakemake) as job:
    # A host workflow may rename the first file, which holds the errors.
    paths = [Path(path) for path in snakemake.input.get("errors", [])]
    other_paths = {f"{path.stem}_path": path for path in paths[1:]}
    content_file = job.get_temporary_path(output.contents)
    table_paths = job.get_temporary_paths(output.tables)
    write_stage(
        params.sections,
        content_file,
        table_paths,
        *paths[:1],
        load_method=load_method,
        **other_paths,
    )
