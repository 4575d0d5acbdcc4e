"""Merge the methods' tables, whose rows correspond, so that the method varies fastest."""

from pathlib import Path

import numpy as np
import pyarrow as pa

from smallsample.io.parquet import build_arrow_table, read_parquet, write_parquet
from smallsample.pipeline.job import run_job
from smallsample.utils.arrays import split_rows

ROW_GROUP_SIZE = 2**17


def interleave_rows(tables):
    """Yield row groups that take one row from each of `tables` in turn."""
    for rows in split_rows(len(tables[0]), ROW_GROUP_SIZE, len(tables)):
        chunk = pa.concat_tables([table[rows] for table in tables])
        order = np.arange(len(chunk)).reshape(len(tables), -1).T.ravel()
        yield chunk.take(build_arrow_table({"order": order})["order"])


with run_job(snakemake) as job:
    for name, output in snakemake.output.items():
        tables = [read_parquet(Path(path)) for path in snakemake.input[name]]
        write_parquet(job.get_temporary_path(output), interleave_rows(tables))
