"""Recognition of the rows that a prior was learnt from, so that none of them is counted twice."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from smallsample.rates.prior.design import EffectLayout, match_predictors
from smallsample.rates.prior.mixture import LogitOffset
from smallsample.rates.prior.predictors import Factor, Predictors
from smallsample.utils.arrays import Floats, Ints

type Hashes = NDArray[np.uint64]

_MIN_DISTINCTIVE_COUNT = 2  # rows with fewer successes or failures often coincide by chance
_MIN_MATCH_RATIO = 3  # of the matches to those that chance would give


@dataclass(frozen=True)
class TrainingRows:
    """The sorted `hashes` of the training rows that have trials, and each row's cavity."""

    hashes: Hashes
    cavity_mean: NDArray[np.float32]
    cavity_variance: NDArray[np.float32]

    @classmethod
    def from_table(
        cls, successes: Floats, trials: Floats, predictor_hashes: Hashes, cavity: LogitOffset
    ) -> TrainingRows:
        """Record a table's rows, given the result of `hash_predictors`."""
        rows = np.flatnonzero(trials)
        hashes = _hash_columns(successes, trials, predictor_hashes)
        rows = rows[np.argsort(hashes[rows])]
        return cls(hashes[rows], *(values[rows].astype(np.float32) for values in cavity[:2]))

    def find_rows(self, successes: Floats, trials: Floats, predictor_hashes: Hashes) -> Ints:
        """Return each row's index among the training rows, or -1 for a new row.

        New rows can equal training rows by chance. Equal rows are therefore recognized only if one
        table contains the other, or if they are far more common than for slightly altered counts.
        """
        indices = self._search(_hash_columns(successes, trials, predictor_hashes))
        is_match = indices >= 0
        if is_match.sum() in (np.count_nonzero(trials), self.hashes.size):
            return indices
        mask = np.minimum(successes, trials - successes) >= _MIN_DISTINCTIVE_COUNT
        decoys = (
            _hash_columns(successes[mask] + change, trials[mask], predictor_hashes[mask])
            for change in (-1, 1)
        )
        chance_count = np.mean([(self._search(hashes) >= 0).sum() for hashes in decoys])
        has_overlap = is_match[mask].sum() >= _MIN_MATCH_RATIO * (chance_count + 1)
        return indices if has_overlap else np.full(indices.size, -1)

    def restore_cavity(self, cavity: LogitOffset, indices: Ints) -> LogitOffset:
        """Replace the `cavity` of each training row, given the `indices` from `find_rows`."""
        return cavity._replace(
            mean=np.where(indices < 0, cavity.mean, self.cavity_mean[indices]),
            variance=np.where(indices < 0, cavity.variance, self.cavity_variance[indices]),
        )

    def _search(self, hashes: Hashes) -> Ints:
        """Match `hashes` one to one: the second of two equal rows needs a second training row."""
        order = np.argsort(hashes)
        ordered = hashes[order]
        occurrence = np.arange(ordered.size) - np.searchsorted(ordered, ordered)
        candidates = np.searchsorted(self.hashes, ordered) + occurrence
        is_match = self.hashes.take(candidates, mode="clip") == ordered
        indices = np.empty(hashes.size, dtype=np.intp)
        indices[order] = np.where(is_match & (candidates < self.hashes.size), candidates, -1)
        return indices


def hash_predictors(predictors: Predictors, layout: EffectLayout) -> Hashes:
    """Hash each row's values of the predictors in `layout`."""
    by_name = match_predictors(predictors, layout)
    names = [level.name for level in layout.levels] + [term.name for term in layout.terms]
    columns = (by_name[name] for name in names)
    return _hash_columns(
        *(
            _hash_labels(column) if isinstance(column, Factor) else column.values
            for column in columns
        )
    )


def compute_table_digest(successes: Floats, trials: Floats, predictors: Predictors) -> str:
    """Hash the counts and parents, ignoring the row order and the rows without trials."""
    row_hashes = _hash_columns(successes, trials, *map(_hash_labels, predictors.parents))
    return f"{int(row_hashes[trials > 0].sum()):016x}"


def _hash_labels(factor: Factor) -> Hashes:
    hashes: Hashes = pd.util.hash_array(factor.labels.to_numpy())[factor.codes]
    return hashes


def _hash_columns(*columns: Floats | Hashes) -> Hashes:
    table = pd.DataFrame(dict(enumerate(columns)), copy=False)
    hashes: Hashes = pd.util.hash_pandas_object(table, index=False).to_numpy()
    return hashes
