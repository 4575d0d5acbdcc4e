"""Designs: how the counts of groups with given true rates are collected.

Each takes a table from the fixed design, keeps its rates, and draws its counts anew.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from smallsample.rates.effective_counts import compute_effective_counts
from smallsample.studies.calibration.distributions import SimulatedTable
from smallsample.utils.arrays import Floats, Ints
from smallsample.utils.random import draw_beta, draw_binomial, draw_normal, draw_uniform

_STOPPING_COUNT = 4  # of successes, and of failures
_MIN_PROBABILITY = 1e-9  # keeps the waiting time for an outcome finite
_ARMS_PER_BANDIT = 4
_BANDIT_ROUNDS = 10
_LOG_WEIGHT_STD = 0.8
_CLUSTER_SIZE = 5
_CLUSTER_WEIGHT = 3  # the m of a cluster's Beta, so that the intraclass correlation is 1/4


def draw_stopped_counts(rng: np.random.Generator, table: SimulatedTable) -> SimulatedTable:
    """Sample each group until it has 4 successes and 4 failures."""
    successes = draw_binomial(rng, 2 * _STOPPING_COUNT, table.rates)
    lacks_successes = successes < _STOPPING_COUNT
    missing_count = np.abs(successes - _STOPPING_COUNT)
    probability = np.where(lacks_successes, table.rates, 1 - table.rates)
    probability = probability.clip(_MIN_PROBABILITY, 1 - _MIN_PROBABILITY)
    uniforms = draw_uniform(rng, (_STOPPING_COUNT, successes.size))
    waiting_times = 1 + np.floor(np.log(uniforms) / np.log1p(-probability))
    is_needed = np.arange(_STOPPING_COUNT)[:, None] < missing_count
    trials = 2 * _STOPPING_COUNT + (waiting_times * is_needed).sum(axis=0)
    return _replace_counts(
        table, np.where(lacks_successes, _STOPPING_COUNT, trials - _STOPPING_COUNT), trials
    )


def draw_adaptive_counts(rng: np.random.Generator, table: SimulatedTable) -> SimulatedTable:
    """Allocate the planned trials of each 4 consecutive groups by batched Thompson sampling.

    The first round is shared evenly. Each later one goes to the arm with the highest draw from its
    posterior under a uniform prior.
    """
    bandits = np.arange(table.rates.size) // _ARMS_PER_BANDIT
    arm_counts = np.bincount(bandits)
    round_sizes = np.ceil(np.bincount(bandits, table.trials) / _BANDIT_ROUNDS).astype(np.int64)
    trials = np.ceil(round_sizes / arm_counts)[bandits]
    successes = draw_binomial(rng, trials, table.rates).astype(float)
    for _ in range(_BANDIT_ROUNDS - 1):
        draws = draw_beta(rng, 1 + successes, 1 + trials - successes)
        chosen = find_stratum_argmax(draws, bandits)
        successes[chosen] += draw_binomial(rng, round_sizes, table.rates[chosen])
        trials[chosen] += round_sizes
    return _replace_counts(table, successes, trials)


def draw_weighted_counts(rng: np.random.Generator, table: SimulatedTable) -> SimulatedTable:
    """Give each planned trial a lognormal sampling weight, and return the effective counts."""
    groups = np.repeat(np.arange(table.rates.size), table.trials.astype(np.int64))
    is_success = draw_uniform(rng, groups.size) < table.rates[groups]
    outcomes = np.column_stack([is_success, ~is_success]).astype(float)
    weights = np.exp(_LOG_WEIGHT_STD * draw_normal(rng, groups.size))[:, None]
    effective = compute_effective_counts(
        groups, weights * outcomes, outcomes, weights**2 * outcomes
    )
    return _replace_with_effective(table, effective.counts, groups, weights * outcomes)


def draw_clustered_counts(rng: np.random.Generator, table: SimulatedTable) -> SimulatedTable:
    """Collect the planned trials in clusters of 5, and return the effective counts.

    A cluster's rate follows a Beta about its group's, so its outcomes follow Polya's urn.
    """
    cluster_counts = np.ceil(table.trials / _CLUSTER_SIZE).astype(np.int64)
    groups = np.repeat(np.arange(table.rates.size), cluster_counts)
    prior_successes, successes = _CLUSTER_WEIGHT * table.rates[groups], np.zeros(groups.size)
    for index in range(_CLUSTER_SIZE):
        probability = (prior_successes + successes) / (_CLUSTER_WEIGHT + index)
        successes += draw_uniform(rng, groups.size) < probability
    outcomes = np.column_stack([successes, _CLUSTER_SIZE - successes])
    effective = compute_effective_counts(groups, outcomes, outcomes, None, np.arange(groups.size))
    return _replace_with_effective(table, effective.counts, groups, outcomes)


def find_stratum_argmax(values: Floats, strata: Ints) -> Ints:
    """Return the row of each stratum's highest value. The last row wins a tie."""
    return np.lexsort((values, strata))[np.cumsum(np.bincount(strata)) - 1]


def _replace_counts(table: SimulatedTable, successes: Floats, trials: Floats) -> SimulatedTable:
    return replace(table, successes=successes, trials=trials, planned_trials=table.trials)


def _replace_with_effective(
    table: SimulatedTable, effective_counts: Floats, groups: Ints, outcomes: Floats
) -> SimulatedTable:
    """Use `effective_counts`, and keep the plain sums of `outcomes` as the unadjusted counts."""
    successes, failures = (np.bincount(groups, column) for column in outcomes.T)
    table = _replace_counts(table, effective_counts[:, 0], effective_counts.sum(axis=1))
    return replace(table, unadjusted_counts=(successes, successes + failures))


DESIGNS: dict[str, Callable[[np.random.Generator, SimulatedTable], SimulatedTable]] = {
    "fixed": lambda rng, table: table,
    "stopped": draw_stopped_counts,
    "adaptive": draw_adaptive_counts,
    "weighted": draw_weighted_counts,
    "clustered": draw_clustered_counts,
}
