"""The exact coverage of intervals for a difference, against vectorized SciPy and statsmodels."""

from typing import Any

import numpy as np
lazy from scipy.stats import binom
lazy from statsmodels.stats.proportion import confint_proportions_2indep

import smallsample as ss

_TRIALS = 100, 100
_STATSMODELS_NAMES = {"agresti_caffo": "agresti-caffo", "newcombe": "newcomb", "wald": "wald"}


def make_difference_study(probability_count: int) -> dict[str, Any]:
    """Make a study of three intervals at `probability_count` squared pairs of probabilities."""
    return {
        "kind": "intervals",
        "contrast": "difference",
        "probabilities": ((np.arange(probability_count) + 0.5) / probability_count).tolist(),
        "sizes": [_TRIALS],
        "methods": [{"name": name, "interval": name} for name in _STATSMODELS_NAMES],
    }


def compute_coverage(study: dict[str, Any]) -> Any:
    """Return the coverage for each p1, p2 and method."""
    return ss.evaluate(study)["coverage"]


def compute_coverage_with_scipy(study: dict[str, Any]) -> Any:
    """Return the same coverage, vectorized over p2 and all outcomes."""
    grid, (n1, n2) = np.array(study["probabilities"]), _TRIALS
    weights1, weights2 = (binom.pmf(np.arange(n + 1), n, grid[:, None]) for n in _TRIALS)
    s1, s2 = np.indices((n1 + 1, n2 + 1))
    coverage = np.empty((grid.size, grid.size, len(_STATSMODELS_NAMES)))
    for index, method in enumerate(_STATSMODELS_NAMES.values()):
        lower, upper = confint_proportions_2indep(s1, n1, s2, n2, method=method)
        for row, p1 in enumerate(grid):
            differences = (p1 - grid)[:, None, None]
            covers = (lower <= differences) & (differences <= upper)
            coverage[row, :, index] = (weights1[row] @ covers * weights2).sum(axis=1)
    return coverage.ravel()
