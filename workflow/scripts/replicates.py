"""Stream the jobs' scores into replicates.parquet, and write their summaries."""

from smallsample.io.parquet import write_parquet
from smallsample.pipeline.job import run_job
from smallsample.studies.simulation.parts import Part, read_parts
from smallsample.studies.simulation.statistics import Statistic
from smallsample.studies.simulation.tables import Tabulator

params, output = snakemake.params, snakemake.output

with run_job(snakemake) as job:
    parts = [
        Part(path, **fields)
        for path, (_, fields) in zip(snakemake.input.parts, params.parts, strict=True)
    ]
    tabulator = Tabulator(
        params.methods,
        [Statistic(**fields) for fields in params.statistics],
        counts_failures=params.counts_failures,
        compares_methods=True,
    )
    replicates = (
        table
        for cells, chunks in zip(params.conditions, read_parts(parts), strict=True)
        for table in tabulator.stream_replicates(dict(cells), chunks)
    )
    write_parquet(job.get_temporary_path(output.replicates), replicates)
    write_parquet(job.get_temporary_path(output.errors), [tabulator.build_errors()])
    write_parquet(job.get_temporary_path(output.differences), [tabulator.build_differences()])
