"""Populations of groups with known true rates, from which data sets are simulated."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy import special

from smallsample.rates.prior.predictors import NumericCovariate, Predictors, encode_factor
from smallsample.studies.calibration.distributions import (
    BetaDistribution,
    ExactPosterior,
    RateDistribution,
    SimulatedTable,
    make_logit_normal,
    make_logit_t,
    make_uniform,
)
from smallsample.utils.arrays import Floats, Ints
from smallsample.utils.random import (
    draw_binomial,
    draw_categorical,
    draw_geometric,
    draw_integers,
    draw_normal,
    draw_uniform,
)


@dataclass(frozen=True)
class SizeDistribution:
    """A distribution of trials per group: its rounded `mean`, and `draw_trials(rng, count)`."""

    mean: int
    draw_trials: Callable[[np.random.Generator, int], Ints]


def make_uniform_sizes(mean: int) -> SizeDistribution:
    """Return the uniform distribution from 1 to 2 * `mean` - 1 trials."""
    return SizeDistribution(mean, lambda rng, count: draw_integers(rng, 1, 2 * mean, count))


def make_geometric_sizes(mean: int) -> SizeDistribution:
    """Return the geometric distribution: many small groups, and a few of several times `mean`."""
    return SizeDistribution(mean, lambda rng, count: draw_geometric(rng, 1 / mean, count))


def make_log_uniform_sizes(max_log: float) -> SizeDistribution:
    """Return the distribution under which log(trials) is uniform from 0 to `max_log`."""
    return SizeDistribution(
        round(np.expm1(max_log) / max_log),
        lambda rng, count: np.exp(max_log * draw_uniform(rng, count)).round().astype(np.int64),
    )


@dataclass(frozen=True)
class Minority:
    """A `proportion` of the groups whose rates follow another `distribution`."""

    proportion: float
    distribution: RateDistribution


@dataclass(frozen=True)
class MixturePopulation:
    """Groups whose rates follow the `majority` distribution, except for the `minorities`.

    A group counts as unusual if it is in a minority, or has at most `max_unusual_trials` trials.
    """

    majority: RateDistribution
    sizes: SizeDistribution
    minorities: tuple[Minority, ...] = ()
    max_unusual_trials: int = 0

    @property
    def _components(self) -> list[RateDistribution]:
        return [self.majority, *(minority.distribution for minority in self.minorities)]

    @property
    def _mixing_weights(self) -> list[float]:
        proportions = [minority.proportion for minority in self.minorities]
        return [1 - sum(proportions), *proportions]

    def draw_table(self, rng: np.random.Generator, group_count: int) -> SimulatedTable:
        """Simulate a data set of `group_count` groups."""
        trials = self.sizes.draw_trials(rng, group_count)
        assignments = draw_categorical(rng, self._mixing_weights, group_count)
        rates = np.choose(
            assignments, [component.draw_rates(rng, trials) for component in self._components]
        )
        successes = draw_binomial(rng, trials, rates)
        is_unusual = (assignments > 0) | (trials <= self.max_unusual_trials)
        return SimulatedTable(rates, successes.astype(float), trials.astype(float), is_unusual)

    def compute_posterior(self, table: SimulatedTable) -> ExactPosterior:
        """Compute the posterior under the true mixture, with the groups' components unknown."""
        posteriors = [component.compute_posterior(table) for component in self._components]
        log_evidences = [posterior.log_evidence for posterior in posteriors]
        log_joint = np.log(self._mixing_weights)[:, None] + log_evidences
        responsibilities = special.softmax(log_joint, axis=0)
        means = [posterior.mean for posterior in posteriors]
        cdfs = [posterior.cdf_at_true_rate for posterior in posteriors]
        return ExactPosterior(
            mean=np.sum(responsibilities * means, axis=0),
            cdf_at_true_rate=np.sum(responsibilities * cdfs, axis=0),
            log_evidence=special.logsumexp(log_joint, axis=0),
        )


@dataclass(frozen=True)
class BetaPopulation:
    """Groups whose rates follow one Beta, independently of their sizes. None is unusual."""

    distribution: BetaDistribution
    sizes: SizeDistribution

    def draw_table(self, rng: np.random.Generator, group_count: int) -> SimulatedTable:
        """Simulate a data set of `group_count` groups."""
        rates = self.distribution.draw_rates(rng, np.ones(group_count, dtype=np.int64))
        trials = self.sizes.draw_trials(rng, group_count)
        successes = draw_binomial(rng, trials, rates)
        is_unusual = np.zeros(group_count, bool)
        return SimulatedTable(rates, successes.astype(float), trials.astype(float), is_unusual)

    def compute_posterior(self, table: SimulatedTable) -> ExactPosterior:
        """Compute the posterior under the true Beta."""
        return self.distribution.compute_posterior(table)


@dataclass(frozen=True)
class ParentLevel:
    """Parents of `group_count` consecutive groups each, with normal random effects."""

    group_count: int
    effect_std: float


@dataclass(frozen=True)
class PredictorPopulation:
    """Groups whose parents and covariates add effects to the logit mean of `majority`.

    `levels` are outermost first. Each of `slopes` is the effect of a standard normal covariate. The
    effects do not apply to the `minorities`. With `selects_best`, the simulation also scores the
    selection of each parent's best group.
    """

    majority: BetaDistribution
    sizes: SizeDistribution
    levels: tuple[ParentLevel, ...] = ()
    slopes: tuple[float, ...] = ()
    minorities: tuple[Minority, ...] = ()
    selects_best: bool = False

    def draw_table(self, rng: np.random.Generator, group_count: int) -> SimulatedTable:
        """Simulate a data set of `group_count` groups, with newly drawn effects."""
        offset, parents, covariates = np.zeros(group_count), [], []
        for number, level in enumerate(self.levels, start=1):
            codes = np.arange(group_count) // level.group_count
            offset += level.effect_std * draw_normal(rng, int(codes[-1]) + 1)[codes]
            parents.append(encode_factor(pd.Series(codes, name=f"parent {number}")))
        for number, slope in enumerate(self.slopes, start=1):
            values = draw_normal(rng, group_count)
            offset += slope * values
            covariates.append(NumericCovariate(f"covariate {number}", values))
        table = self._condition_on_offset(offset).draw_table(rng, group_count)
        predictors = Predictors(tuple(parents), tuple(covariates))
        return replace(table, predictors=predictors, offset=offset)

    def compute_posterior(self, table: SimulatedTable) -> ExactPosterior:
        """Compute the posterior given the true effects, with the groups' components unknown."""
        return self._condition_on_offset(table.offset).compute_posterior(table)

    def _condition_on_offset(self, offset: Floats | float) -> MixturePopulation:
        return MixturePopulation(replace(self.majority, offset=offset), self.sizes, self.minorities)


type Population = MixturePopulation | BetaPopulation | PredictorPopulation

_GEOMETRIC_SIZES = make_geometric_sizes(100)
_LOG_UNIFORM_SIZES = make_log_uniform_sizes(6)
_RISING_TREND = BetaDistribution(float(special.expit(-2.2)), 150, slope=0.25)


def _make_mixture(majority: RateDistribution, *minorities: Minority) -> MixturePopulation:
    """Build a population with geometric sizes."""
    return MixturePopulation(majority, _GEOMETRIC_SIZES, minorities)


POPULATIONS = {
    "one_beta": _make_mixture(BetaDistribution(0.2, 30)),
    "high_outliers": _make_mixture(
        BetaDistribution(0.02, 1000), Minority(0.02, make_uniform(0.15, 0.5))
    ),
    "low_outliers": _make_mixture(
        BetaDistribution(0.6, 300), Minority(0.03, make_uniform(0.02, 0.25))
    ),
    "outliers_both_ends": _make_mixture(
        BetaDistribution(0.45, 400),
        Minority(0.02, make_uniform(0.01, 0.15)),
        Minority(0.02, make_uniform(0.8, 0.99)),
    ),
    "near_one": _make_mixture(BetaDistribution(0.995, 600), Minority(0.03, make_uniform(0.6, 0.9))),
    "two_kinds": _make_mixture(
        BetaDistribution(0.1, 300), Minority(0.25, BetaDistribution(0.4, 300))
    ),
    "three_kinds": _make_mixture(
        BetaDistribution(0.35, 200),
        Minority(0.25, BetaDistribution(0.08, 200)),
        Minority(0.15, BetaDistribution(0.7, 200)),
    ),
    "logit_normal": _make_mixture(make_logit_normal(0.08, 1.0)),
    "heavy_tails": _make_mixture(make_logit_t(0.15, 0.3, df=3)),
    "rising_trend": MixturePopulation(_RISING_TREND, _LOG_UNIFORM_SIZES, max_unusual_trials=7),
    "falling_trend": MixturePopulation(
        BetaDistribution(0.5, 80, slope=-0.35), _LOG_UNIFORM_SIZES, max_unusual_trials=7
    ),
    "trend_and_outliers": MixturePopulation(
        _RISING_TREND, _LOG_UNIFORM_SIZES, (Minority(0.04, make_uniform(0.65, 0.95)),)
    ),
}

_NO_EFFECTS = PredictorPopulation(BetaDistribution(0.2, 60), make_geometric_sizes(40))
_ALL_EFFECTS = replace(_NO_EFFECTS, levels=(ParentLevel(20, 0.6),), slopes=(0.5, -0.3))

PREDICTOR_POPULATIONS = {
    "parents": replace(_ALL_EFFECTS, slopes=()),
    "two_levels": replace(_NO_EFFECTS, levels=(ParentLevel(60, 0.6), ParentLevel(15, 0.3))),
    "covariates": replace(_ALL_EFFECTS, levels=()),
    "parents_covariates": _ALL_EFFECTS,
    "parents_covariates_outliers": replace(
        _ALL_EFFECTS, minorities=(Minority(0.03, make_uniform(0.6, 0.95)),)
    ),
    "useless_covariates": replace(_NO_EFFECTS, slopes=(0.0,) * 5),
    "ab_tests": PredictorPopulation(
        BetaDistribution(0.015, 2000),
        make_uniform_sizes(3000),
        levels=(ParentLevel(4, 0.7),),
        selects_best=True,
    ),
}
