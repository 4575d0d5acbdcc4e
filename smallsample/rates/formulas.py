"""The closed-form estimators applied to a table of groups, and the Beta prior that each implies."""

import inspect
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from smallsample.errors import InputError
from smallsample.estimators import ESTIMATORS
from smallsample.rates.grouping import find_unique_rows
from smallsample.rates.posterior import FixedBetaPrior
from smallsample.utils.arrays import Floats
from smallsample.utils.validation import as_floats


def compute_pooled_rate(successes: Floats, trials: Floats) -> float:
    """Compute the rate of all groups together, which is the m-estimate's default prior mean.

    If that rate is 0, 1 or undefined, return Laplace's estimate from the totals instead.
    """
    total_successes, total_trials = successes.sum(), trials.sum()
    if 0 < total_successes < total_trials:
        return float(total_successes / total_trials)
    return float(ESTIMATORS["laplace"](total_successes, total_trials))


@dataclass(frozen=True)
class Formula:
    """The estimator `ESTIMATORS[name]` with its `parameters`, each a scalar or one per row."""

    name: str
    parameters: dict[str, Floats]

    def __call__(self, successes: Floats, trials: Floats) -> Floats:
        """Evaluate the estimator on every row."""
        return ESTIMATORS[self.name](successes, trials, **self.parameters)

    def compute_estimates(self, successes: Floats, trials: Floats) -> Floats:
        """Evaluate the estimator, only once for rows with the same counts and parameters."""
        if any(value.ndim for value in self.parameters.values()):
            return self(successes, trials)
        rows, inverse = find_unique_rows(successes, trials)
        return self(successes[rows], trials[rows])[inverse]

    def derive_prior(self, trials: Floats) -> FixedBetaPrior:
        """Derive the Beta prior that the estimator implies. Where m is 0, use Jeffreys' prior."""
        parameters = self.parameters
        if "m" in parameters:
            mean, m = parameters["prior"], parameters["m"]
        elif "p_d" in parameters:
            mean, m = _match_uniform_prior(parameters["prior"], parameters["p_d"])
        else:
            mean, m = self._infer_m_estimate(trials)
        mean, m = np.where(m > 0, mean, 0.5), np.where(m > 0, m, 1.0)
        return FixedBetaPrior(np.broadcast_to(mean, trials.shape), np.broadcast_to(m, trials.shape))

    def _infer_m_estimate(self, trials: Floats) -> tuple[Floats, Floats]:
        """Find the mean and m of the m-estimate that agrees at 0 and at `trials` successes."""
        trials = np.clip(trials, 1, 1e12)
        lower_gap, upper_gap = self(np.zeros(trials.shape), trials), 1 - self(trials, trials)
        mean = lower_gap / np.maximum(lower_gap + upper_gap, 1e-300)
        m = trials * (lower_gap + upper_gap) / np.maximum(1 - lower_gap - upper_gap, 1e-18)
        return mean, m


def _match_uniform_prior(centre: Floats, half_width: Floats) -> tuple[Floats, Floats]:
    """Find the mean and m of the Beta with the moments of a uniform prior, truncated to [0, 1]."""
    lower, upper = (np.clip(centre + sign * half_width, 0, 1) for sign in (-1, 1))
    mean = (lower + upper) / 2
    return mean, 12 * mean * (1 - mean) / np.maximum(upper - lower, 1e-9) ** 2 - 1


def build_formula(
    name: str, successes: Floats, trials: Floats, **arguments: ArrayLike | None
) -> Formula:
    """Bind the estimator `name` to the `arguments` that are not None, and to its defaults.

    The default of `prior` is the pooled rate.
    """
    signature = list(inspect.signature(ESTIMATORS[name]).parameters.values())[2:]
    parameters = {parameter.name: parameter.default for parameter in signature}
    if "prior" in parameters:
        parameters["prior"] = compute_pooled_rate(successes, trials)
    for key, value in arguments.items():
        if value is None:
            continue
        if key not in parameters:
            raise InputError(
                f"the method {name} takes no {key}; got {key}={value!s:.60}. "
                f"Omit {key}, or choose a method that accepts it"
            )
        if np.ndim(value) and np.shape(value) not in ((1,), successes.shape):
            raise InputError(
                f"{key} has shape {np.shape(value)}, but there are {successes.size} rows; "
                "pass one number, or one per row"
            )
        parameters[key] = value
    return Formula(name, {key: as_floats(value, key) for key, value in parameters.items()})
