"""A method: an estimator together with its parameters, prior and distortions."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from smallsample.errors import InputError, error_context
from smallsample.estimators import ESTIMATORS
from smallsample.experiment.losses import BUILT_IN_LOSSES, DEFAULT_LOSSES, Losses
from smallsample.experiment.quadrature import average_losses_over_prior
from smallsample.utils.arrays import Floats, Ints
from smallsample.utils.distortion import compute_prior_range
from smallsample.utils.user_functions import (
    RESULT_TOLERANCE,
    check_unit_interval,
    convert_user_exceptions,
    format_counts,
    validate_numbers,
)

type Estimator = Callable[..., Any]

_MAX_PROBED_OUTCOMES = 256
_USER_FUNCTION_PANELS = 16  # initial quadrature panels, since a user's function may not be smooth


def find_prior_parameter(estimator: Estimator, params: Mapping[str, Any]) -> str | None:
    """Return the name of the parameter of `estimator` that receives the prior, if any.

    It is `prior`, or else a required third parameter that `params` does not supply.
    """
    parameters = list(inspect.signature(estimator).parameters.values())
    if any(parameter.name == "prior" for parameter in parameters):
        return "prior"
    for third in parameters[2:3]:
        if third.kind is third.VAR_KEYWORD:
            return "prior"
        if third.default is third.empty and third.name not in {*params, "p_d"}:
            return third.name
    return None


@dataclass(frozen=True)
class Method:
    """An estimator as a study applies it.

    `params` are passed to `estimator` by keyword. A `prior` of None means the true probability.
    `p_d` and `d_s` distort the prior and the sample, uniformly or, if extreme, at their bounds.
    """

    name: str
    estimator: Estimator
    params: Mapping[str, Any] = field(default_factory=dict)
    prior: float | None = 0.5
    p_d: float = 0.0
    p_d_extreme: bool = False
    d_s: int = 0
    d_s_extreme: bool = False

    @cached_property
    def prior_parameter(self) -> str | None:
        """The name of the estimator's parameter that receives the prior, if any."""
        return find_prior_parameter(self.estimator, self.params)

    def compute_losses(
        self, successes: Ints, trials: Ints, p: Floats | float, losses: Losses = DEFAULT_LOSSES
    ) -> dict[str, Floats]:
        """Compute each loss of each outcome at the true probability `p`, averaged over priors."""
        p_d = self.p_d if self.prior_parameter else 0.0
        bounds = compute_prior_range(p if self.prior is None else self.prior, p_d)
        low, high = (np.full(successes.size, bound) for bound in bounds)
        s, n = successes.astype(float), trials.astype(float)
        is_built_in = self.estimator in ESTIMATORS.values()
        is_smooth = is_built_in and set(losses.values()) <= set(BUILT_IN_LOSSES.values())
        with error_context(f"method {self.name!r}"):
            if not is_built_in:
                self._check_elementwise(s, n, low, high)
            return average_losses_over_prior(
                lambda rows, priors: self._compute_estimates(s, n, rows, priors),
                np.full(s.size, p),
                low,
                high,
                self.p_d_extreme,
                initial_panels=1 if is_smooth else _USER_FUNCTION_PANELS,
                losses=losses,
            )

    def _check_elementwise(self, s: Floats, n: Floats, low: Floats, high: Floats) -> None:
        """Check that an estimate is deterministic and independent of the other outcomes.

        Exact errors require both. Some outcomes are estimated again, then in two other batches.
        """
        rows = np.linspace(0, s.size - 1, min(s.size, _MAX_PROBED_OUTCOMES)).astype(np.int64)
        indices = np.arange(rows.size)
        priors = np.where(indices % 2, high[rows], low[rows])
        estimates = self._compute_estimates(s, n, rows, priors)
        for probe in (indices, np.append(indices[rows.size // 2 :: -1], 0), indices[[-1, -1]]):
            expected = estimates[probe]
            actual = self._compute_estimates(s, n, rows[probe], priors[probe])
            index = int(np.argmax(np.abs(actual - expected)))
            if abs(actual[index] - expected[index]) <= RESULT_TOLERANCE:
                continue
            reason = (
                "on a second call: it is random, or keeps state between calls"
                if probe is indices
                else "in another batch of counts: it pools over its array, or is random"
            )
            raise InputError(
                f"returned {expected[index]:.7g} at {format_counts(s, n, rows[probe[index]])}, but "
                f"{actual[index]:.7g} {reason}; an estimate must depend on its own counts and "
                "prior alone"
            )

    def _compute_estimates(self, s: Floats, n: Floats, rows: Ints, priors: Floats) -> Floats:
        """Call the estimator on copies of the counts at `rows`, and validate its result."""

        def describe_element(index: int) -> str:
            counts = format_counts(s, n, rows[index])
            return f"{counts}, prior={priors[index]:.6g}" if self.prior_parameter else counts

        def describe_failure() -> str:
            index = self._find_failing_index(s[rows], n[rows], priors)
            hint = "; its arguments are arrays, so use np.where for `if`" if index is None else ""
            return f" (at {describe_element(index or 0)}){hint}"

        with convert_user_exceptions(describe_failure):
            result = self._call_estimator(s[rows], n[rows], priors)
        estimates = validate_numbers(result, rows.size, "outcomes")
        check_unit_interval(estimates, describe_element, "an estimate")
        return estimates

    def _call_estimator(self, s: Floats, n: Floats, priors: Floats) -> Any:
        prior_argument = {self.prior_parameter: priors.copy()} if self.prior_parameter else {}
        return self.estimator(s, n, **prior_argument, **self.params)

    def _find_failing_index(self, s: Floats, n: Floats, priors: Floats) -> int | None:
        """Find by bisection an outcome on which the estimator raises when called on it alone."""

        def raises_on(start: int, stop: int) -> bool:
            rows = slice(start, stop)
            try:
                with convert_user_exceptions():
                    self._call_estimator(s[rows].copy(), n[rows].copy(), priors[rows])
            except InputError:
                return True
            return False

        start, stop = 0, s.size
        while stop - start > 1:
            middle = (start + stop) // 2
            start, stop = (start, middle) if raises_on(start, middle) else (middle, stop)
        return start if raises_on(start, stop) else None
