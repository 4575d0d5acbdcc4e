"""Write the rows of errors.parquet for some cells."""

from functools import lru_cache
from pathlib import Path

import numpy as np

from smallsample.experiment.engine import Simulation, build_cell_columns, compute_errors
from smallsample.experiment.outcomes import Outcomes, parse_size
from smallsample.io.parquet import (
    build_arrow_table,
    column_to_numpy,
    decode_dictionary_column,
    read_parquet,
    write_parquet,
)
from smallsample.pipeline.job import run_job
from smallsample.studies.errors.methods import Variant, load_losses

params = snakemake.params


@lru_cache(maxsize=1)
def read_histograms(path):
    """Read a file of counts as a mapping from (p, size) to outcomes."""
    table = read_parquet(path, dictionary_columns=["size"])
    p, successes, trials, windows = (
        column_to_numpy(table[name]) for name in ("p", "successes", "trials", "windows")
    )
    sizes, size_codes = decode_dictionary_column(table["size"])
    starts = np.flatnonzero(np.append(True, (np.diff(p) != 0) | (np.diff(size_codes) != 0)))
    parts = (np.split(column, starts[1:]) for column in (successes, trials, windows.astype(float)))
    return {
        (float(p[start]), parse_size(sizes[size_codes[start]])): Outcomes(*columns)
        for start, *columns in zip(starts, *parts, strict=True)
    }


def build_simulation():
    """Return the counted windows, or None if the study has only exact errors."""
    if not params.trials:
        return None
    inputs = zip(snakemake.input.counts, params.count_probabilities, strict=True)
    count_paths = {p: Path(path) for path, probabilities in inputs for p in probabilities}
    return Simulation(params.trials, lambda p, size: read_histograms(count_paths[p])[p, size])


with run_job(snakemake) as job:
    sizes = [parse_size(size) for size in params.sizes]
    methods = [Variant(**fields).load_method(job.study_directory) for fields in params.methods]
    losses = load_losses(params.losses, job.study_directory)
    metrics = compute_errors(
        params.probabilities, sizes, methods, build_simulation(), params.grid, losses
    )
    columns = build_cell_columns(params.probabilities, sizes, methods, metrics)
    write_parquet(job.get_temporary_path(snakemake.output[0]), [build_arrow_table(columns)])
