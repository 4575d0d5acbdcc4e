"""The scores of a method on one simulated data set, and the statistics that summarize them."""

from collections.abc import Mapping

import numpy as np

from smallsample.studies.calibration.designs import find_stratum_argmax
from smallsample.studies.calibration.distributions import ExactPosterior, SimulatedTable
from smallsample.studies.calibration.scenarios import P_BEST_BIN_STARTS, PREDICTIONS
from smallsample.studies.simulation.statistics import Statistic
from smallsample.utils.arrays import Floats, Ints

# The reference is the posterior under the true prior. Even its unusual groups are undercovered.
ACCURACY_STATISTICS = [
    Statistic("coverage", "coverage"),
    Statistic("width", "width"),
    Statistic("rmse", "rmse", is_quadratic=True),
    Statistic("rmse_ratio", "rmse", "reference_rmse", is_quadratic=True),
    Statistic("unusual_coverage", "unusual_and_covered", "unusual"),
    Statistic("true_prior_unusual_coverage", "reference_unusual_and_covered", "unusual"),
    Statistic("rmse_over_flat", "rmse", "flat_rmse", is_quadratic=True),
]
SELECTION_STATISTICS = [
    Statistic(f"{prediction}_{total}", f"{prediction}_{total}", f"{prediction}_cases")
    for prediction in PREDICTIONS
    for total in ("predicted", "true", "error")
]


def score_accuracy(columns: Mapping[str, Floats], table: SimulatedTable) -> dict[str, float]:
    """Average a method's errors over the groups. Without intervals, there is only the RMSE."""
    scores = {"rmse": _compute_rmse(columns["estimate"], table)}
    if "lower" not in columns:
        return scores
    is_covered = (columns["lower"] <= table.rates) & (table.rates <= columns["upper"])
    return scores | {
        "coverage": float(is_covered.mean()),
        "width": float(np.mean(columns["upper"] - columns["lower"])),
        "unusual_and_covered": float(np.mean(is_covered & table.is_unusual)),
    }


def score_reference(
    posterior: ExactPosterior, table: SimulatedTable, level: float
) -> dict[str, float]:
    """Score the `posterior` under the true prior, with its central intervals."""
    is_covered = abs(posterior.cdf_at_true_rate - 0.5) <= level / 2
    return {
        "reference_rmse": _compute_rmse(posterior.mean, table),
        "reference_unusual_and_covered": float(np.mean(table.is_unusual & is_covered)),
        "unusual": float(table.is_unusual.mean()),
    }


def _compute_rmse(estimates: Floats, table: SimulatedTable) -> float:
    return float(np.sqrt(np.mean((estimates - table.rates) ** 2)))


def score_selection(
    columns: Mapping[str, Floats], true_rates: Floats, strata: Ints
) -> dict[str, float]:
    """Sum the predictions about each stratum's winner, its group with the highest estimate.

    The gain is the winner's rate minus the stratum's mean, and the loss is the highest true rate
    minus the winner's. Each bin of `p_best` predicts how many of its groups are the best.
    """
    estimates = columns["estimate"]
    winners = find_stratum_argmax(estimates, strata)
    best_rows = find_stratum_argmax(true_rates, strata)

    def sum_gains(rates: Floats) -> float:
        return float(np.sum(rates[winners] - np.bincount(strata, rates) / np.bincount(strata)))

    totals = np.zeros((len(PREDICTIONS), 3))
    totals[0] = winners.size, sum_gains(estimates), sum_gains(true_rates)
    if "p_best" in columns:
        true_losses = true_rates[best_rows] - true_rates[winners]
        totals[1] = winners.size, columns["expected_loss"][winners].sum(), true_losses.sum()
        bins = np.digitize(100 * columns["p_best"], P_BEST_BIN_STARTS[1:])
        is_best = np.bincount(best_rows, minlength=true_rates.size)
        for index, weights in enumerate([None, columns["p_best"], is_best]):
            totals[2:, index] = np.bincount(bins, weights, len(P_BEST_BIN_STARTS))
    scores: dict[str, float] = {}
    for prediction, (case_count, predicted, true) in zip(PREDICTIONS, totals, strict=True):
        sums = {
            "cases": case_count,
            "predicted": predicted,
            "true": true,
            "error": true - predicted,
        }
        scores |= {f"{prediction}_{name}": float(value) for name, value in sums.items()}
    return scores
