"""Write the row indices of each split of one data set, with one Parquet row group per split."""

import numpy as np

from smallsample.io.parquet import build_arrow_table, write_parquet
from smallsample.pipeline.job import run_job
from smallsample.studies.classifiers.datasets import load_dataset
from smallsample.studies.classifiers.schema import Dataset
from smallsample.studies.classifiers.splits import draw_study_splits

params = snakemake.params


def build_split_table(split):
    """Build a table with a row for each training or test row index of `split`."""
    indices = np.concatenate([split.train, split.test])
    keys = {name: np.full(indices.size, value) for name, value in split.keys.items()}
    is_train = np.arange(indices.size) < split.train.size
    return build_arrow_table({**keys, "row": indices, "train": is_train})


with run_job(snakemake) as job:
    codes = load_dataset(Dataset(**params.dataset), job.study_directory).codes
    splits = draw_study_splits(codes, **params.splits)
    write_parquet(job.get_temporary_path(snakemake.output[0]), map(build_split_table, splits))
