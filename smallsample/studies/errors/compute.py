"""Evaluate an errors study in memory, without the workflow."""

from functools import lru_cache
from pathlib import Path

lazy import pandas as pd

from smallsample.experiment.engine import Simulation, build_cell_columns, compute_errors
from smallsample.experiment.outcomes import Outcomes, SampleSize
from smallsample.experiment.sampling import count_windows, draw_samples
from smallsample.studies.errors.methods import load_losses
from smallsample.studies.errors.schema import ErrorStudy
from smallsample.utils.arrays import decode_columns


def evaluate_study(study: ErrorStudy, study_directory: Path) -> pd.DataFrame:
    """Return the rows of errors.parquet: one for each probability, size and method."""
    grid, sizes = study.probabilities, study.parsed_sizes
    methods = [variant.load_method(study_directory) for variant in study.sorted_variants]
    simulation = _build_simulation(study) if study.window_count else None
    losses = load_losses(study.losses, study_directory)
    metrics = compute_errors(grid, sizes, methods, simulation, losses=losses)
    return decode_columns(build_cell_columns(grid, sizes, methods, metrics))


def _build_simulation(study: ErrorStudy) -> Simulation:
    """Draw and count each sample on demand, keeping the histograms of only one probability."""
    grid = study.probabilities
    lengths = ((p, study.compute_sample_length(p)) for p in grid)
    samples = zip(grid, draw_samples(study.generator, study.seed, lengths), strict=True)

    # The engine requests probabilities in ascending order. It may skip some, whose samples are
    # still consumed, because R's generator has a single stream.
    @lru_cache(maxsize=1)
    def count_sample(requested_p: float) -> dict[SampleSize, Outcomes]:
        histograms = (
            (p, count_windows(sample, p, study.parsed_sizes, study.window_count))
            for p, sample in samples
        )
        return next(by_size for p, by_size in histograms if p == requested_p)

    return Simulation(study.window_count, lambda p, size: count_sample(p)[size])
