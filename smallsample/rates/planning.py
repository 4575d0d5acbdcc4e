"""The number of trials for an interval's width, for a bound on a rate, or to detect a lift."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Literal

import numpy as np
lazy import pandas as pd

from smallsample.errors import InputError, build_unknown_name_error, format_list
from smallsample.experiment.outcomes import SampleSize, enumerate_outcomes
from smallsample.rates.intervals import INTERVALS, compute_confidence_interval
from smallsample.rates.power import (
    BinomialTest,
    TwoSampleScoreTest,
    check_trial_count,
    find_stable_trials,
    find_sufficient_trials,
)
from smallsample.utils.arrays import Floats, Ints
from smallsample.utils.display import format_html_attributes
from smallsample.utils.validation import as_finite, check_level, check_values

type Goal = Literal["width", "below", "above", "lift"]

DEFAULT_POWER = 0.8
DEFAULT_INTERVAL = "wilson"
# Wald's interval has no width without successes, so a single trial could meet any target.
PLANNING_INTERVALS = tuple(name for name in INTERVALS if name != "wald")

_MAX_PROBABILITY = 1 - 1e-9  # of `level` and `power`; sums omit tails of 1e-15
_CURVE_POINTS = {"width": 200, "lift": 400, "below": 4000, "above": 4000}
_MIN_STRIDED_DEVIATION = 20


@dataclass(frozen=True, kw_only=True)
class SampleSizePlan:
    """The result of `plan_sample_size`.

    Attributes
    ----------
    trials : int
        The number of trials, per arm, from which every sample size meets the goal.
    goal : {"width", "below", "above", "lift"}
        The argument that set the goal.
    target : float
        The value of that argument.
    rate, level : float
        The assumed true rate, and the confidence level.
    target_power, power : float or None
        The requested power, and the exact power at `trials`. None for a width.
    interval : str or None
        For a width, the name of the interval.
    expected_width : float or None
        For a width, the exact expected width at `trials`.
    critical_count : int or None
        The most successes in `trials` that show a rate below the bound, or the fewest that show a
        rate above it.
    """

    trials: int
    goal: Goal
    target: float
    rate: float
    level: float
    target_power: float | None = None
    power: float | None = None
    interval: str | None = None
    expected_width: float | None = None
    critical_count: int | None = None
    _evaluate_sizes: Callable[[Ints], Floats] = field(repr=False, compare=False)

    @property
    def total_trials(self) -> int:
        """The number of trials in all arms."""
        return self.trials * (2 if self.goal == "lift" else 1)

    def compute_curve(self) -> pd.DataFrame:
        """Tabulate the exact `power` or `expected_width` against `trials`, around the plan's."""
        first = max(self.trials // 10, 1) if self.goal == "width" else 1
        sizes = np.linspace(first, 2 * self.trials + 4, _CURVE_POINTS[self.goal]).astype(np.int64)
        sizes = np.union1d(sizes, [max(self.trials - 1, 1), self.trials])
        column = "expected_width" if self.goal == "width" else "power"
        return pd.DataFrame({"trials": sizes, column: self._evaluate_sizes(sizes)})

    def _repr_html_(self) -> str:
        names = "trials", "goal", "target", "rate", "level", "power", "expected_width"
        return format_html_attributes("Sample size", self, *names, "critical_count")


def plan_sample_size(
    rate: float,
    *,
    width: float | None = None,
    below: float | None = None,
    above: float | None = None,
    lift: float | None = None,
    power: float | None = None,
    level: float = 0.95,
    interval: str | None = None,
) -> SampleSizePlan:
    """Compute the number of trials that an experiment needs, by exact sums over its outcomes.

    Give exactly one of `width`, `below`, `above` and `lift`. Power is a saw-tooth function of the
    sample size, so the result is the smallest size from which *every* size has the power.

    Parameters
    ----------
    rate : float
        The assumed true rate; with `lift`, that of the control arm.
    width : float, optional
        The expected width (upper minus lower limit) of a two-sided confidence interval.
    below, above : float, optional
        A bound that the one-sided exact binomial test must show the rate to be below, or above.
    lift : float, optional
        The relative change of the rate in a second arm of equal size; 0.2 is 20% more. It must be
        detected by the two-sided score test, which is Pearson's chi-squared test.
    power : float, default 0.8
        The probability of showing the bound or detecting the lift. Not accepted with `width`.
    level : float, default 0.95
        The confidence level, which is one minus the significance level.
    interval : str, default "wilson"
        With `width`, the confidence interval: any of `estimate`'s except "wald".

    Returns
    -------
    SampleSizePlan
        Its attribute `trials` is the number of trials per arm.

    Raises
    ------
    InputError
        If an argument is invalid, or the plan needs more than 100 million trials per arm.

    References
    ----------
    M. R. Chernick and C. Y. Liu, "The saw-toothed behavior of power versus sample size and
    software solutions", The American Statistician 56(2), 2002.

    Examples
    --------
    >>> plan_sample_size(0, below=0.01).trials
    299
    >>> plan_sample_size(0.2, width=0.1).trials
    243
    >>> plan_sample_size(0.05, lift=0.2, power=0.8).trials
    8149
    """
    arguments: dict[Goal, float | None] = {
        "width": width,
        "below": below,
        "above": above,
        "lift": lift,
    }
    goals = [name for name, value in arguments.items() if value is not None]
    if len(goals) != 1:
        raise InputError(
            f"give exactly one of width, below, above and lift; got {format_list(goals) or 'none'}"
        )
    (goal,) = goals
    rate, target = _as_number(rate, "rate"), _as_number(arguments[goal], goal)
    check_values(0 <= rate <= 1, "rate", rate, "must be between 0 and 1; write 5% as 0.05")
    level = _as_target_probability(level, "level", 0.5)
    if goal != "lift":
        check_level(target, goal)
    if goal == "width":
        if power is not None:
            raise InputError(f"width plans the expected width and has no power; omit power={power}")
        return _plan_width(rate, target, level, interval or DEFAULT_INTERVAL)
    if interval is not None:
        raise InputError(f"interval applies only to width, not {goal}; omit interval={interval!r}")
    power = _as_target_probability(DEFAULT_POWER if power is None else power, "power", 1 - level)
    test = _build_test(goal, rate, target, 1 - level)
    trials = find_stable_trials(test, power)
    check_trial_count(trials)
    critical_count = None
    if isinstance(test, BinomialTest):
        count = int(test.compute_critical_counts(np.array([trials]))[0])
        critical_count = count if goal == "below" else trials - count
    return SampleSizePlan(
        trials=trials,
        goal=goal,
        target=target,
        rate=rate,
        level=level,
        target_power=power,
        power=min(float(test.compute_power(np.array([trials]))[0]), 1.0),
        critical_count=critical_count,
        _evaluate_sizes=test.compute_power,
    )


def _as_number(value: float | None, name: str) -> float:
    array = as_finite(np.nan if value is None else value, name)
    if array.ndim:
        raise InputError(f"{name} must be one number; got an array of shape {array.shape}")
    return float(array)


def _as_target_probability(value: float, name: str, minimum: float) -> float:
    number = _as_number(value, name)
    rule = f"must be above {minimum:g} and at most {_MAX_PROBABILITY!r}"
    check_values(minimum < number <= _MAX_PROBABILITY, name, number, rule)
    return number


def _build_test(
    goal: Goal, rate: float, target: float, alpha: float
) -> BinomialTest | TwoSampleScoreTest:
    """Build the test for `goal`, after checking that the true rates are in its alternative."""
    if goal == "below":
        check_values(rate < target, "rate", rate, f"must be less than below={target:g}")
        return BinomialTest(rate, target, alpha)
    if goal == "above":
        check_values(rate > target, "rate", rate, f"must be greater than above={target:g}")
        return BinomialTest(1 - rate, 1 - target, alpha)
    check_values(rate > 0, "rate", rate, "a relative lift needs a rate above 0")
    check_values(target != 0, "lift", target, "no sample size detects a lift of 0")
    lifted_rate = float(f"{rate * (1 + target):.15g}")
    rule = f"it makes the rate {lifted_rate:g}, which is outside [0, 1]; write 20% more as 0.2"
    check_values(0 <= lifted_rate <= 1, "lift", target, rule)
    return TwoSampleScoreTest(min(rate, lifted_rate), max(rate, lifted_rate), alpha)


def _plan_width(rate: float, width: float, level: float, interval: str) -> SampleSizePlan:
    if interval not in PLANNING_INTERVALS:
        raise build_unknown_name_error("interval to plan with,", interval, PLANNING_INTERVALS)
    compute_widths = partial(_compute_expected_widths, rate, interval, level)
    trials = find_sufficient_trials(lambda n: bool(compute_widths(np.array([n]))[0] <= width))
    check_trial_count(trials)
    return SampleSizePlan(
        trials=trials,
        goal="width",
        target=width,
        rate=rate,
        level=level,
        interval=interval,
        expected_width=float(compute_widths(np.array([trials]))[0]),
        _evaluate_sizes=compute_widths,
    )


def _compute_expected_widths(rate: float, interval: str, level: float, sizes: Ints) -> Floats:
    """Compute the expected width at each of `sizes`.

    If the count's standard deviation is large, its terms are so smooth that a sum with a stride of
    half that deviation equals the full sum to rounding error (by Poisson's summation formula).
    """
    widths = []
    for n in sizes.tolist():
        deviation = (n * rate * (1 - rate)) ** 0.5
        stride = int(deviation / 2) if deviation >= _MIN_STRIDED_DEVIATION else 1
        outcomes = enumerate_outcomes(SampleSize(length=n), rate)
        successes, trials, weights = (array[::stride].astype(float) for array in outcomes)
        lower, upper = compute_confidence_interval(successes, trials, interval, level)
        widths.append(np.average(upper - lower, weights=weights))
    return np.array(widths)
