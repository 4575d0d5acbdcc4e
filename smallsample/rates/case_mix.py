"""A logistic model of each case's risk, from which the units' expected counts follow.

Each unit has a random intercept, whose mean depends on the unit's average covariates (Mundlak,
1978). The covariates' coefficients therefore come from comparisons within units, and cannot absorb
the units' effects, even if the worst units treat the highest risks. The fit is by penalized Newton
steps, with the intercepts eliminated by a Schur complement.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import optimize, sparse, special

from smallsample.errors import InputError
from smallsample.rates.arguments import align_single_column, build_predictors
from smallsample.rates.prior.curves import build_curve_basis
from smallsample.rates.prior.predictors import Factor, NumericCovariate, encode_factor
from smallsample.utils.arrays import Floats, Ints
from smallsample.utils.labels import align_counts

MAX_COLUMNS = 1000  # of the design matrix
MAX_CELLS = 10**8  # units times columns, and rows times numeric columns
_CURVE_COLUMN_COUNT = 5  # the smoothest columns of the curve basis
_COEFFICIENT_VARIANCE = 2.5**2  # of a level, or of a standardized slope
_INTERCEPT_VARIANCE = 1e4
_INITIAL_VARIANCE = 0.1  # of the curves and of the intercepts; also the mode of their hyperprior
_HYPERPRIOR_WEIGHT = 0.5  # in effective parameters
_MAX_ITERATIONS = 50
_TOLERANCE = 2e-3  # of the root mean square change in the log odds
_MAX_STEP = 3.0  # of any row's log odds
_MAX_ABS_LOGIT = 30.0


@dataclass(frozen=True)
class CaseMix:
    """Each row's `risks` at an average unit, and each unit's variance from the coefficients' error.

    `constant_names` are the covariates that do not vary within any unit.
    """

    risks: Floats
    expected_variance: Floats
    constant_names: list[str]


def estimate_risks(outcomes: ArrayLike, adjust_for: Any, *, by: Any) -> pd.Series:
    """Estimate each case's probability of the outcome at an average unit.

    This is the model of `smallsample estimate --adjust-for`. A unit's sum of these risks is its
    expected count, for ``estimate(..., expected=)``. The coefficients of the logistic regression
    come from comparisons within units [1]_, so they do not absorb the units' effects.

    Parameters
    ----------
    outcomes : array-like of shape (n_cases,)
        1 or True for each case that had the outcome, and otherwise 0 or False.
    adjust_for : array-like, DataFrame or mapping of columns
        Numeric or categorical risk factors. The effect of a number may be curved.
    by : array-like of shape (n_cases,)
        The label of each case's unit.

    Returns
    -------
    Series
        The risks, with the labels of `outcomes`. Their sum is the total of `outcomes`.

    References
    ----------
    .. [1] Mundlak, Y. (1978). On the pooling of time series and cross section data. Econometrica,
       46(1), 69-85.

    Examples
    --------
    >>> risks = estimate_risks([0, 1, 0, 1], {"age": [50, 80, 55, 85]}, by=["a", "a", "b", "b"])
    >>> (risks > 0.5).tolist()
    [False, True, False, True]
    """
    with align_counts(outcomes, 1) as (successes, trials, alignment):
        index = alignment.index
        if successes.ndim != 1 or not successes.size:
            raise InputError(f"outcomes must have one value per case; got shape {successes.shape}")
    covariates = build_predictors(None, adjust_for, index, successes.size).covariates
    units = encode_factor(align_single_column(by, "by", index, successes.size))
    return pd.Series(fit_case_mix(successes, trials, units.codes, covariates).risks, index)


def fit_case_mix(
    successes: Floats,
    trials: Floats,
    units: Ints,
    covariates: Sequence[Factor | NumericCovariate],
) -> CaseMix:
    """Fit the risks of rows with these counts and `covariates`. `units` has their unit indices."""
    if not 0 < successes.sum() < trials.sum():
        raise InputError(
            f"risks cannot be fitted to {successes.sum():,.10g} successes in {trials.sum():,.10g} "
            "trials; both outcomes must occur"
        )
    design = _CaseDesign(covariates, units)
    coefficients, covariance = _fit_coefficients(design, successes, trials)
    logits = np.clip(design.multiply(coefficients), -_MAX_ABS_LOGIT, _MAX_ABS_LOGIT)
    intercept = optimize.brentq(
        lambda x: trials @ special.expit(logits + x) - successes.sum(), -100, 100, xtol=1e-10
    )
    risks = special.expit(logits + intercept)

    # The delta method, with the total of the expected counts held fixed by the intercept.
    weights = trials * risks * (1 - risks)
    gradients, totals = design.sum_by_unit(weights), np.bincount(units, weights)
    gradients -= np.outer(totals / totals.sum(), gradients.sum(axis=0))
    variance = np.einsum("ij,ij->i", gradients @ covariance, gradients)
    return CaseMix(risks, variance, design.constant_names)


class _CaseDesign:
    """The design matrix, as dense numeric columns followed by sparse indicators.

    `curves` has the column indices of each nonlinear term. `varies` marks the columns whose
    covariate varies within a unit.
    """

    def __init__(self, covariates: Sequence[Factor | NumericCovariate], units: Ints) -> None:
        self.units, row_count = units, units.size
        numeric = [x for x in covariates if isinstance(x, NumericCovariate)]
        factors = [x for x in covariates if isinstance(x, Factor)]
        self._validate_size(len(numeric) * (1 + _CURVE_COLUMN_COUNT), factors)
        blocks = [_build_numeric_columns(covariate.values) for covariate in numeric]
        self._dense = np.hstack([np.empty((row_count, 0)), *blocks])
        indicators = [_build_indicators(x.codes, len(x.labels)) for x in factors]
        self._sparse = sparse.hstack([sparse.csr_array((row_count, 0)), *indicators], format="csr")
        self._unit_indicators = _build_indicators(units, int(units.max()) + 1)

        widths = [block.shape[1] for block in (*blocks, *indicators)]
        ends = np.cumsum(widths)
        self.curves = [
            np.arange(end - width + 1, end)
            for end, width in zip(ends[: len(blocks)], widths, strict=False)
            if width > 1
        ]
        values = [*(x.values for x in numeric), *(x.codes for x in factors)]
        unit_rows = np.zeros(units.max() + 1, np.intp)
        unit_rows[units] = np.arange(row_count)
        varies = np.array([(x != x[unit_rows[units]]).any() for x in values], bool)
        self.varies = np.repeat(varies, widths) if widths else varies
        names = [covariate.name for covariate in numeric] + [factor.name for factor in factors]
        self.constant_names = [name for name, flag in zip(names, varies, strict=True) if not flag]

    def _validate_size(self, numeric_count: int, factors: list[Factor]) -> None:
        column_count = numeric_count + sum(len(factor.labels) for factor in factors)
        cell_count = max((self.units.max() + 1) * column_count, self.units.size * numeric_count)
        if column_count > MAX_COLUMNS or cell_count > MAX_CELLS:
            raise InputError(
                f"the risk factors need {column_count:,} coefficients and {cell_count:,} matrix "
                f"cells; the limits are {MAX_COLUMNS:,} and {MAX_CELLS:,}. Omit a column, or merge "
                "its rare values"
            )

    def multiply(self, coefficients: Floats) -> Floats:
        """Compute X @ `coefficients`."""
        numeric, categorical = np.split(coefficients, [self._dense.shape[1]])
        product: Floats = self._dense @ numeric + self._sparse @ categorical
        return product

    def multiply_transposed(self, values: Floats) -> Floats:
        """Compute X.T @ `values`."""
        return np.append(values @ self._dense, self._sparse.T @ values)

    def sum_by_unit(self, weights: Floats) -> Floats:
        """Compute each unit's weighted sum of rows, with shape (n_units, n_columns)."""
        summation = (sparse.diags_array(weights) @ self._unit_indicators).T
        return np.hstack([summation @ self._dense, (summation @ self._sparse).toarray()])

    def compute_gram_matrix(self, weights: Floats) -> Floats:
        """Compute X.T @ diag(`weights`) @ X."""
        dense = self._dense * np.sqrt(weights)[:, None]
        indicators = (sparse.diags_array(weights) @ self._sparse).T
        cross = indicators @ self._dense
        return np.block(
            [[dense.T @ dense, cross.T], [cross, (indicators @ self._sparse).toarray()]]
        )


def _build_numeric_columns(values: Floats) -> Floats:
    """Return the standardized `values`, followed by the basis of a curve if they allow one."""
    linear = (values - values.mean()) / (values.std() or 1)
    if not (basis := build_curve_basis(values)):
        return linear[:, None]
    basis = replace(basis, values=basis.values[:, :_CURVE_COLUMN_COUNT])
    return np.column_stack([linear, basis.evaluate(values)])


def _build_indicators(codes: Ints, level_count: int) -> sparse.csr_array:
    data = (np.ones(codes.size), codes, np.arange(codes.size + 1))
    return sparse.csr_array(data, shape=(codes.size, level_count))


class _Posterior(NamedTuple):
    """The normal approximation to the posterior of the covariates' coefficients."""

    mean: Floats
    covariance: Floats


def _fit_coefficients(design: _CaseDesign, successes: Floats, trials: Floats) -> _Posterior:
    """Alternate Newton steps with updates of the variances of the curves and of the intercepts."""
    units, column_count = design.units, design.varies.size
    means = design.sum_by_unit(trials) / np.maximum(np.bincount(units, trials), 1e-300)[:, None]
    unit_design = (means - means.mean(axis=0))[:, design.varies]
    unit_design = np.column_stack([unit_design, np.ones(len(means))])

    # The parameters are the covariates' coefficients, then those of `unit_design`.
    parameters = np.zeros(column_count + unit_design.shape[1])
    parameters[-1] = special.logit(successes.sum() / trials.sum())
    variances = np.full(parameters.size, _COEFFICIENT_VARIANCE)
    variances[-1] = _INTERCEPT_VARIANCE
    for columns in design.curves:
        variances[columns] = _INITIAL_VARIANCE
    intercepts, unit_variance = np.zeros(len(means)), _INITIAL_VARIANCE
    logits = np.full(units.size, parameters[-1])
    for _ in range(_MAX_ITERATIONS):
        risks = special.expit(logits)
        weights, residuals = trials * risks * (1 - risks), successes - trials * risks
        unit_weights, unit_residuals = np.bincount(units, weights), np.bincount(units, residuals)
        cross = np.hstack([design.sum_by_unit(weights), unit_weights[:, None] * unit_design])
        hessian = np.zeros((parameters.size, parameters.size))
        hessian[:column_count, :column_count] = design.compute_gram_matrix(weights)
        hessian[column_count:] = unit_design.T @ cross
        hessian[:, column_count:] = hessian[column_count:].T.copy()
        gradient = np.append(design.multiply_transposed(residuals), unit_residuals @ unit_design)

        unit_precisions = unit_weights + 1 / unit_variance
        unit_steps = (unit_residuals - intercepts / unit_variance) / unit_precisions
        loadings = cross / unit_precisions[:, None]
        covariance = np.linalg.inv(hessian + np.diag(1 / variances) - cross.T @ loadings)
        step = covariance @ (gradient - parameters / variances - unit_steps @ cross)
        unit_steps -= loadings @ step
        change = design.multiply(step[:column_count])
        change += (unit_design @ step[column_count:] + unit_steps)[units]
        damping = _MAX_STEP / max(np.abs(change).max(), _MAX_STEP)
        parameters += damping * step
        intercepts += damping * unit_steps
        logits += damping * change
        if weights @ change**2 < _TOLERANCE**2 * weights.sum():
            break

        errors = 1 / unit_precisions + np.einsum("ij,ij->i", loadings @ covariance, loadings)
        unit_variance = _update_variance(unit_variance, intercepts, errors)
        for columns in design.curves:
            variances[columns] = _update_variance(
                variances[columns[0]], parameters[columns], covariance[columns, columns]
            )
    return _Posterior(parameters[:column_count], covariance[:column_count, :column_count])


def _update_variance(variance: float, means: Floats, posterior_variances: Floats) -> float:
    """Update the prior `variance` of some coefficients by MacKay's rule, with a weak hyperprior."""
    effective_count = np.maximum(1 - posterior_variances / variance, 0).sum()
    sum_of_squares = means @ means + _HYPERPRIOR_WEIGHT * _INITIAL_VARIANCE
    return float(sum_of_squares / (effective_count + _HYPERPRIOR_WEIGHT))
