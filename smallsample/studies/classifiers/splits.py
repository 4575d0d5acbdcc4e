"""Seeded train-test splits of a data set."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from smallsample.utils.arrays import Ints
from smallsample.utils.random import create_generator


@dataclass(frozen=True)
class Split:
    """The zero-based training and test row indices of one repeat, or of one of its folds.

    `size` is the number of training rows; with `folds`, it is that of the smallest training set.
    """

    repeat: int
    size: int
    train: Ints
    test: Ints
    folds: int | None = None
    fold: int | None = None

    @property
    def keys(self) -> dict[str, int]:
        """The columns that identify the split in the results."""
        keys = {"repeat": self.repeat, "size": self.size, "folds": self.folds, "fold": self.fold}
        return {name: value for name, value in keys.items() if value is not None}


def draw_study_splits(
    codes: Ints, sizes: Sequence[int], folds: Sequence[int], repeats: int, test_rows: int, seed: int
) -> Iterator[Split]:
    """Yield the splits that a study's keys describe. One of `sizes` and `folds` is empty."""
    if folds:
        return draw_folds(codes, folds, repeats, seed)
    return draw_splits(codes, sizes, repeats, test_rows, seed)


def get_max_train_size(row_count: int) -> int:
    """Return the largest training size that leaves a tenth of `row_count` for testing."""
    return row_count * 9 // 10


def draw_splits(
    codes: Ints, sizes: Sequence[int], repeats: int, test_rows: int, seed: int
) -> Iterator[Split]:
    """Yield a split for each repeat and each of `sizes` up to `get_max_train_size`.

    `codes` holds each row's class index. The training sets of one repeat are nested.
    """
    for repeat in range(repeats):
        order = _shuffle_rows(codes, seed, repeat)
        for size in sizes:
            if size <= get_max_train_size(codes.size):
                yield Split(repeat, size, order[:size], order[size:][-test_rows:])


def draw_folds(codes: Ints, fold_counts: Sequence[int], repeats: int, seed: int) -> Iterator[Split]:
    """Yield the splits of stratified cross-validation, for each repeat and each of `fold_counts`.

    The shuffled rows of each class are assigned to the folds in turn. The only row of a class is
    never tested, so that every training set has every class.
    """
    is_testable = np.bincount(codes)[codes] > 1
    for repeat in range(repeats):
        order = _shuffle_rows(codes, seed, repeat)
        positions = np.flatnonzero(is_testable[order])
        positions = positions[np.argsort(codes[order[positions]], kind="stable")]
        for fold_count in fold_counts:
            size, row_folds = compute_fold_train_size(codes, fold_count), np.full(codes.size, -1)
            row_folds[positions] = np.arange(positions.size) % fold_count
            for fold in range(fold_count):
                is_test = row_folds == fold
                yield Split(repeat, size, order[~is_test], order[is_test], fold_count, fold)


def count_testable_rows(codes: Ints) -> int:
    """Count the rows whose class has at least one other row."""
    return int(codes.size - (np.bincount(codes) == 1).sum())


def compute_fold_train_size(codes: Ints, fold_count: int) -> int:
    """Compute the number of rows in the smallest training set of `fold_count` folds."""
    return codes.size - math.ceil(count_testable_rows(codes) / fold_count)


def _shuffle_rows(codes: Ints, seed: int, repeat: int) -> Ints:
    """Permute the row indices, and move each class's first row to the front.

    Every class is then in the training set. The permutation sorts raw generator output, which is
    stable across NumPy versions.
    """
    bits = create_generator(seed, "split", repeat).bit_generator.random_raw(codes.size)
    order = np.argsort(bits, kind="stable")
    first_positions = np.sort(np.unique(codes[order], return_index=True)[1])
    return np.concatenate([order[first_positions], np.delete(order, first_positions)])
