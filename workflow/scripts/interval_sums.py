"""Write one method's rows of each result table of a study of intervals."""

from smallsample.io.parquet import build_arrow_table, write_parquet
from smallsample.pipeline.job import run_job
from smallsample.studies.intervals.compute import compute_method_tables
from smallsample.studies.intervals.design import Design, Variant

params = snakemake.params

with run_job(snakemake) as job:
    design, variant = Design(**params.design), Variant(**params.method)
    for name, columns in compute_method_tables(design, variant, job.study_directory).items():
        write_parquet(job.get_temporary_path(snakemake.output[name]), [build_arrow_table(columns)])
