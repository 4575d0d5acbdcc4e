"""The samples of an `unseen` study, and their scores on the simulation engine."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from smallsample.errors import InputError, error_context
from smallsample.io.parquet import build_arrow_table, column_to_numpy, read_row_groups
from smallsample.studies.simulation.adapters import make_batch_method
from smallsample.studies.simulation.custom_metrics import CustomMetrics
from smallsample.studies.simulation.engine import Batch, Chunk, run_repeats
from smallsample.studies.simulation.functions import FunctionLoader
from smallsample.studies.simulation.tables import Tabulator
from smallsample.studies.unseen.schema import BUILT_IN_METRICS, Distribution, Smoother, UnseenStudy
from smallsample.unseen.simulation import (
    CustomSmoother,
    build_type_order,
    draw_counts,
    score_estimates,
    smooth_known_vocabulary,
)
from smallsample.utils.arrays import Floats, Ints

type Samples = Iterator[Ints]  # the counts of each type, by size and then by repeat


def generate_samples(
    name: str, true_probabilities: Floats, sizes: Sequence[int], repeats: int, seed: int
) -> Samples:
    """Draw the samples of the distribution `name`. Each has its own seed."""
    for size, repeat in itertools.product(sizes, range(repeats)):
        yield draw_counts(true_probabilities, size, seed, name, repeat)


def build_sample_tables(samples: Samples, sizes: Sequence[int], repeats: int) -> Iterator[pa.Table]:
    """Yield a table for each sample, with a row for each type that it holds."""
    keys = itertools.product(sizes, range(repeats))
    for (size, repeat), counts in zip(keys, samples, strict=True):
        seen = np.flatnonzero(counts)
        sample = {"size": np.full(seen.size, size), "repeat": np.full(seen.size, repeat)}
        yield build_arrow_table({**sample, "type": seen, "count": counts[seen]})


def read_samples(path: Path, type_count: int) -> Samples:
    """Read the samples from a file of the tables of `build_sample_tables`."""
    for table in read_row_groups(path):
        counts = np.zeros(type_count, dtype=np.int64)
        counts[column_to_numpy(table["type"])] = column_to_numpy(table["count"])
        yield counts


class SmootherExperiment:
    """The `methods` and custom `metrics`, loaded for one distribution."""

    def __init__(
        self,
        distribution: Distribution,
        true_probabilities: Floats,
        methods: Iterable[Smoother],
        metrics: Iterable[Any],
        study_directory: Path,
    ) -> None:
        self._distribution, self._truth = distribution, true_probabilities
        custom_metrics = CustomMetrics(metrics, FunctionLoader(study_directory))
        self._columns = [*BUILT_IN_METRICS, *custom_metrics.names]
        score = partial(score_estimates, true_probabilities)
        self._methods = [
            make_batch_method(
                method.name, self._load_smoother(method, study_directory), score, custom_metrics
            )
            for method in methods
        ]

    def run(self, samples: Samples, size: int, repeats: int) -> Iterator[Chunk]:
        """Score the next `repeats` of `samples`, which have `size` tokens."""

        def read_batch(indices: range) -> Batch:
            data = list(itertools.islice(samples, len(indices)))
            if len(data) < len(indices):
                raise InputError(f"the stored samples end before repeat {indices[len(data)]}")
            return Batch(indices, data, [self._truth] * len(indices))

        with error_context(f"{self._distribution.name} at size {size}"):
            yield from run_repeats(read_batch, self._methods, self._columns, range(repeats))

    def _load_smoother(self, method: Smoother, study_directory: Path) -> Callable[[Ints], Floats]:
        smoother = method.load_smoother(study_directory)
        if not callable(smoother):
            return partial(smooth_known_vocabulary, **smoother)
        order = build_type_order(self._distribution.family, self._truth.size)
        return CustomSmoother(smoother, order).estimate_probabilities


def compute_errors(
    study: UnseenStudy,
    study_directory: Path,
    load_samples: Callable[[Distribution], tuple[Floats, Samples]],
) -> pa.Table:
    """Compute errors.parquet. `load_samples` returns a distribution's probabilities and samples."""
    methods = study.sorted_variants
    names = [method.name for method in methods]
    tabulator = Tabulator(names, study.statistics, counts_failures=False, compares_methods=False)
    for distribution in study.sorted_distributions:
        truth, samples = load_samples(distribution)
        experiment = SmootherExperiment(
            distribution, truth, methods, study.metrics, study_directory
        )
        for size in study.sizes:
            cells = {"distribution": distribution.name, "size": size}
            tabulator.add_condition(cells, experiment.run(samples, size, study.repeats))
    return tabulator.build_errors()
