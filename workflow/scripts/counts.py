"""Write a row for each probability, size and outcome, with its number of windows."""

from pathlib import Path

import numpy as np

from smallsample.experiment.outcomes import parse_size
from smallsample.experiment.sampling import count_windows
from smallsample.io.parquet import build_arrow_table, read_sample, write_parquet
from smallsample.pipeline.job import report_progress, run_job

params = snakemake.params


def build_counts_table(p, path):
    """Count the windows of the sample at `path`, for every size."""
    sample = report_progress(read_sample(Path(path)), params.trials, f"counting p = {p:g}")
    sizes = list(map(parse_size, params.sizes))
    histograms = list(count_windows(sample, p, sizes, params.trials).values())
    successes, trials, windows = map(np.concatenate, zip(*histograms, strict=True))
    size_codes = np.repeat(
        np.arange(len(sizes), dtype=np.int32), [histogram.weights.size for histogram in histograms]
    )
    return build_arrow_table(
        {
            "p": np.full(size_codes.size, p),
            "size": (params.sizes, size_codes),
            "successes": successes,
            "trials": trials,
            "windows": windows.astype(np.int64),
        }
    )


with run_job(snakemake) as job:
    tables = map(build_counts_table, params.probabilities, snakemake.input.samples, strict=True)
    write_parquet(job.get_temporary_path(snakemake.output[0]), tables)
