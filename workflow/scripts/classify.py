"""Score one method on the splits of one data set."""

from pathlib import Path

import pyarrow as pa

from smallsample.io.parquet import column_to_numpy, read_row_groups, write_parquet
from smallsample.pipeline.job import run_job
from smallsample.studies.classifiers.compute import score_splits, summarize_splits
from smallsample.studies.classifiers.datasets import load_dataset
from smallsample.studies.classifiers.metrics import load_metrics
from smallsample.studies.classifiers.schema import Dataset, Learner
from smallsample.studies.classifiers.splits import Split
from smallsample.user_code.dependencies import get_installed_version

params = snakemake.params


def read_splits():
    """Yield the split in each row group of the input file."""
    for table in read_row_groups(Path(snakemake.input.splits)):
        rows, is_train = column_to_numpy(table["row"]), table["train"].to_numpy()
        keys = table.drop_columns(["row", "train"]).slice(0, 1).to_pylist()[0]
        yield Split(train=rows[is_train], test=rows[~is_train], **keys)


with run_job(snakemake) as job:
    dataset, method = Dataset(**params.dataset), Learner(**params.method)
    data = load_dataset(dataset, job.study_directory)
    metrics = load_metrics(params.metrics, job.study_directory)
    split_rows = score_splits(
        dataset.name, data, read_splits(), method, metrics, params.seed, job.study_directory
    )
    job.record.dependencies.libraries["scikit-learn"] = get_installed_version("scikit-learn")
    for path, rows in (
        (snakemake.output.summary, list(summarize_splits(split_rows))),
        (snakemake.output.replicates, split_rows),
    ):
        write_parquet(job.get_temporary_path(path), [pa.Table.from_pylist(rows)])
