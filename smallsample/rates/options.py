"""The validated options of `estimate`."""

from collections.abc import Sequence
from dataclasses import dataclass

from numpy.typing import ArrayLike

from smallsample.errors import InputError, build_unknown_name_error, format_list
from smallsample.estimators import ESTIMATORS
from smallsample.rates.intervals import INTERVALS
from smallsample.rates.sequential import SEQUENTIAL
from smallsample.utils.arrays import Ints
from smallsample.utils.validation import as_probabilities, check_level
lazy from smallsample.rates.prior.learning import Prior
lazy from smallsample.rates.prior.predictors import Predictors

LEARNT = "learnt"  # the method that learns its prior from the groups
METHODS = (LEARNT, *ESTIMATORS)
POSTERIOR = "posterior"  # the credible interval
HIGHEST, LOWEST = "highest", "lowest"  # the values of `best`
LOWER, UPPER = "lower", "upper"  # the values of `bound`
_INTERVAL_NAMES = (POSTERIOR, *INTERVALS)


@dataclass(frozen=True)
class EstimateOptions:
    """The options of `estimate`, which documents them. `prior` is the mean of a fixed prior.

    `versus` is the index of the reference row, or an array with one such index per row. A row that
    is its own reference is not compared.
    """

    requested_method: str | None = None
    prior: ArrayLike | None = None
    m: ArrayLike | None = None
    p_d: ArrayLike | None = None
    requested_interval: str | None = None
    level: float = 0.95
    above: float | None = None
    versus: int | Ints | None = None
    size_trend: bool | None = None
    best: str | None = None
    bound: str | None = None

    def __post_init__(self) -> None:
        check_level(self.level, "level")
        if self.method not in METHODS:
            raise build_unknown_name_error("method", self.method, METHODS)
        if self.interval not in _INTERVAL_NAMES:
            raise build_unknown_name_error("interval", self.interval, _INTERVAL_NAMES)
        if self.method == LEARNT:
            self._reject_formula_parameters()
        if self.above is not None:
            as_probabilities(self.above, "above")
        if self.best is not None and self.best not in (HIGHEST, LOWEST):
            raise build_unknown_name_error("best", str(self.best), (HIGHEST, LOWEST))
        if self.bound is not None and self.bound not in (LOWER, UPPER):
            raise build_unknown_name_error("bound", str(self.bound), (LOWER, UPPER))
        if self.bound and self.level <= 0.5:
            raise InputError(f"a one-sided bound requires a level above 0.5; got {self.level}")

    def _reject_formula_parameters(self) -> None:
        for name, value in (("m", self.m), ("prior", self.prior), ("p_d", self.p_d)):
            if value is not None:
                raise InputError(
                    f"method 'learnt' does not accept m, prior or p_d; got {name}={value!s:.60}. "
                    f"Omit {name}, or choose a method that accepts it"
                )

    @property
    def method(self) -> str:
        """The requested method; by default the m-estimate for a fixed prior, otherwise 'learnt'."""
        return self.requested_method or ("m_estimate" if self.has_fixed_prior else LEARNT)

    @property
    def interval(self) -> str:
        """The requested interval; by default the posterior's, or Wilson's if there is no prior."""
        return self.requested_interval or (
            POSTERIOR if self.method == LEARNT or self.has_fixed_prior else "wilson"
        )

    @property
    def two_sided_level(self) -> float:
        """The level of the two-sided interval that has the requested limit as one of its ends.

        A confidence sequence does not divide its error probability equally between its ends.
        """
        return 2 * self.level - 1 if self.bound and self.interval != SEQUENTIAL else self.level

    @property
    def has_fixed_prior(self) -> bool:
        """Whether the user specified the prior's mean or its concentration."""
        return self.prior is not None or self.m is not None

    @property
    def needs_posterior(self) -> bool:
        """Whether a posterior probability is requested, which needs a prior for any interval."""
        return any(option is not None for option in (self.above, self.versus, self.best))


def validate_predictor_usage(
    predictors: Predictors, options: EstimateOptions, priors: Sequence[Prior]
) -> None:
    """Raise InputError if the method or the learnt `priors` would ignore `predictors`."""
    names = format_list([column.name for column in (*predictors.parents, *predictors.covariates)])
    if names and options.method != LEARNT:
        raise InputError(
            f"only the learnt method uses parents and covariates ({names}); got method "
            f"{options.method!r}. Omit those columns, or omit method, m and prior"
        )
    if names and priors and not any(prior.fitted_effects for prior in priors):
        raise InputError(
            f"the prior was learnt without parents or covariates, so it cannot use {names}; "
            "omit those columns, or learn the prior again with them"
        )
