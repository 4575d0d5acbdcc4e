"""Distributions of true rates, each with its exact posterior.

They are the reference against which the learnt prior is scored, so they share no numerical code
with it.
"""

from dataclasses import dataclass
from typing import Protocol

import numpy as np
from scipy import special

from smallsample.rates.prior.predictors import NO_PREDICTORS, Predictors
from smallsample.utils.arrays import Bools, Floats, Ints, split_rows
from smallsample.utils.random import draw_beta, draw_categorical

_BATCH_SIZE = 2**10


@dataclass(frozen=True)
class SimulatedTable:
    """One simulated data set. `offset` is the true effect of `predictors` on each logit mean.

    If a design changed the trials, `planned_trials` are those on which the rates may depend. If the
    counts are effective ones, `unadjusted_counts` are the plain successes and trials.
    """

    rates: Floats
    successes: Floats
    trials: Floats
    is_unusual: Bools
    predictors: Predictors = NO_PREDICTORS
    offset: Floats | float = 0.0
    planned_trials: Floats | None = None
    unadjusted_counts: tuple[Floats, Floats] | None = None


@dataclass(frozen=True)
class ExactPosterior:
    """Each group's posterior `mean`, and its posterior CDF at the true rate.

    `log_evidence` is the log probability of the group's counts, without the binomial coefficient.
    """

    mean: Floats
    cdf_at_true_rate: Floats
    log_evidence: Floats


class RateDistribution(Protocol):
    """A distribution of true rates, which may depend on a group's number of trials."""

    def draw_rates(self, rng: np.random.Generator, trials: Ints) -> Floats:
        """Draw a rate for each element of `trials`."""

    def compute_posterior(self, table: SimulatedTable) -> ExactPosterior:
        """Compute each group's posterior, with this distribution as the prior."""


@dataclass(frozen=True)
class BetaDistribution:
    """A Beta of weight `m`, whose logit mean is logit(`mean`) + `slope` * log(trials) + `offset`.

    `offset` may differ by group.
    """

    mean: float
    m: float
    slope: float = 0.0
    offset: Floats | float = 0.0

    def draw_rates(self, rng: np.random.Generator, trials: Ints) -> Floats:
        """Draw a rate for each element of `trials`."""
        return draw_beta(rng, *self._compute_shapes(trials))

    def compute_posterior(self, table: SimulatedTable) -> ExactPosterior:
        """Apply the conjugate update."""
        sizes = table.trials if table.planned_trials is None else table.planned_trials
        prior_alpha, prior_beta = self._compute_shapes(sizes)
        alpha = prior_alpha + table.successes
        beta = prior_beta + (table.trials - table.successes)
        return ExactPosterior(
            mean=alpha / (alpha + beta),
            cdf_at_true_rate=special.betainc(alpha, beta, table.rates),
            log_evidence=special.betaln(alpha, beta) - special.betaln(prior_alpha, prior_beta),
        )

    def _compute_shapes(self, trials: Floats | Ints) -> tuple[Floats, Floats]:
        mean: Floats = np.full(trials.shape, self.mean)
        if self.slope or np.any(self.offset):
            mean = special.expit(special.logit(mean) + self.slope * np.log(trials) + self.offset)
        return mean * self.m, (1 - mean) * self.m


@dataclass(frozen=True)
class GridDistribution:
    """A discrete distribution on `points`, with unnormalized `weights`.

    The grid is far finer than the counts can resolve, and makes the posterior a finite sum.
    """

    points: Floats
    weights: Floats

    def draw_rates(self, rng: np.random.Generator, trials: Ints) -> Floats:
        """Draw a rate for each element of `trials`."""
        return self.points[draw_categorical(rng, self.weights, trials.size)]

    def compute_posterior(self, table: SimulatedTable) -> ExactPosterior:
        """Apply Bayes' rule on the grid. The CDF includes half of the mass at the true rate."""
        mean, cdf, log_evidence = np.empty((3, table.rates.size))
        for rows in split_rows(table.rates.size, _BATCH_SIZE):
            successes = table.successes[rows, None]
            failures = table.trials[rows, None] - successes
            log_joint = successes * np.log(self.points) + failures * np.log1p(-self.points)
            log_joint += np.log(self.weights / self.weights.sum())
            log_evidence[rows] = special.logsumexp(log_joint, axis=1)
            posterior = np.exp(log_joint - log_evidence[rows, None])
            mean[rows] = (posterior * self.points).sum(axis=1)
            below_true_rate = np.heaviside(table.rates[rows, None] - self.points, 0.5)
            cdf[rows] = (posterior * below_true_rate).sum(axis=1)
        return ExactPosterior(mean, cdf, log_evidence)


def make_uniform(low: float, high: float) -> GridDistribution:
    """Discretize the uniform distribution from `low` to `high`."""
    edges = np.linspace(low, high, 401)
    return GridDistribution((edges[:-1] + edges[1:]) / 2, np.ones(edges.size - 1))


def make_logit_normal(median: float, scale: float) -> GridDistribution:
    """Discretize the logit-normal distribution, truncated at 6 standard deviations."""
    z = np.linspace(-6, 6, 801)
    return GridDistribution(special.expit(special.logit(median) + scale * z), np.exp(-z * z / 2))


def make_logit_t(median: float, scale: float, df: float) -> GridDistribution:
    """Discretize a distribution whose logit follows Student's t, truncated at 25 times `scale`."""
    z = np.linspace(-25, 25, 1001)
    density = (1 + z * z / df) ** (-(df + 1) / 2)
    return GridDistribution(special.expit(special.logit(median) + scale * z), density)
