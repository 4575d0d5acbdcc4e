"""A learnt prior, specialized to the rows of one table."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from smallsample.rates.posterior import RowPriors
from smallsample.rates.prior.basis import SizeScale, build_basis
from smallsample.rates.prior.design import Design
from smallsample.rates.prior.effects import EffectPosterior
from smallsample.rates.prior.mixture import ZERO_OFFSET, LogitOffset, MixtureEnsemble
from smallsample.utils.arrays import Floats, Ints

# A row with this much binomial information has a nearly normal likelihood.
_NORMAL_INFORMATION = 3.0
_MAX_SITE_POWER = 30.0


@dataclass(frozen=True, eq=False)
class AppliedPrior:
    """The prior of each row of a table. It implements `TablePrior`.

    Attributes
    ----------
    mixtures : MixtureEnsemble
        The mixtures.
    trials : ndarray of shape (n_groups,)
        The trials of each row.
    size_scale : SizeScale or None
        The scale of the sizes, if a size trend applies.
    offset : LogitOffset
        The posterior of each row's effects. Without `effects`, it is the shift of all rows.
    design, effects : Design and EffectPosterior, or None
        The rows' predictors and their effects, if the prior has parents or covariates.
    cavity : LogitOffset or None
        The posterior of each row's effects given only the other rows, if it is known.
    new_group_offset : LogitOffset
        The offset of a group with new labels and average numeric covariates.
    """

    mixtures: MixtureEnsemble
    trials: Floats
    size_scale: SizeScale | None
    offset: LogitOffset = ZERO_OFFSET
    design: Design | None = None
    effects: EffectPosterior | None = None
    cavity: LogitOffset | None = None
    new_group_offset: LogitOffset = ZERO_OFFSET

    @property
    def shift(self) -> float:
        """The log odds ratio of this table to the training table, or 0 without clear evidence."""
        if self.effects:
            return float(self.effects.coefficients[-1]) if self.effects.layout.has_shift else 0.0
        return float(self.offset.mean[0])

    @property
    def row_keys(self) -> list[Floats]:
        """The columns that must be equal, besides the counts, for two rows to share a prior."""
        if not self.design:
            return []
        return [self.offset.mean, self.offset.variance, 1.0 * self.design.leaf_indices]

    def select_rows(self, rows: Ints) -> RowPriors:
        """Return the priors at the indices `rows`."""
        priors = self.compute_priors(self.trials[rows], self.offset.select_rows(rows))
        if not self.cavity:
            return priors
        cavity = self.cavity.select_rows(rows).match_moments(self.mixtures.mean_logit)
        basis = self._build_basis(self.trials[rows], cavity)
        change, variance_ratio = self._rescale_sites(rows, priors)
        return replace(
            priors,
            mean=special.expit(special.logit(priors.mean) + change),
            variance=priors.variance * variance_ratio,
            leverage=self._compute_leverage(rows),
            leave_one_out=self.mixtures.compute_predictive_priors(basis, cavity),
        )

    def compute_priors(self, trials: Floats, offset: LogitOffset) -> RowPriors:
        """Return the priors of groups with these `trials` and this `offset`."""
        if self.cavity:  # otherwise `offset` is a mode, which is used as it is
            offset = offset.match_moments(self.mixtures.mean_logit)
        return self.mixtures.compute_row_priors(self._build_basis(trials, offset), offset)

    def compute_correlation(self, rows: Ints, other_rows: Ints) -> Floats:
        """Return the correlation of the dominant component's logit mean between pairs of rows.

        The result has shape (rows, mixtures).
        """
        rows, other_rows = np.broadcast_arrays(rows, other_rows)
        offset_covariance = self.offset.variance
        if self.design and self.effects:
            offset_covariance = self.effects.predict_covariance(self.design, rows, other_rows)
        covariance = self._compute_logit_covariance(rows, other_rows, offset_covariance)
        variance, other_variance = (
            self._compute_logit_covariance(
                indices, indices, self.offset.select_rows(indices).variance
            )
            for indices in (rows, other_rows)
        )
        correlation: Floats = covariance / np.sqrt(np.maximum(variance * other_variance, 1e-300))
        for indices in (rows, other_rows) if self.cavity else ():
            # The change in a row's mean is its own, so it must not make a difference look certain.
            offset = self.offset.select_rows(indices)
            priors = self.compute_priors(self.trials[indices], offset)
            change, variance_ratio = (
                array[..., 0] for array in self._rescale_sites(indices, priors)
            )
            row_variance = offset.variance[:, None] * variance_ratio + 1e-300
            correlation = correlation * np.sqrt(row_variance / (row_variance + change**2))
        return correlation.clip(-1, 1)

    def _compute_leverage(self, rows: Ints) -> Floats:
        """Return the proportion of the information on each row's offset that is the row's own."""
        assert self.cavity
        ratio = self.offset.variance[rows] / np.maximum(self.cavity.variance[rows], 1e-300)
        leverage: Floats = np.clip(1 - ratio, 1e-6, 1)
        return leverage

    def _rescale_sites(self, rows: Ints, priors: RowPriors) -> tuple[Floats, Floats]:
        """Give each row's site the weight that it has under each component of `priors`.

        The effects were fitted under one mixture. A narrower component makes a row more informative
        about its own offset. Return the change in the offset's mean, and the ratio of its variance.
        """
        assert self.cavity
        mean, variance, cavity_mean, trials = (
            values[rows, None, None] for values in (*self.offset[:2], self.cavity.mean, self.trials)
        )
        leverage = self._compute_leverage(rows)[:, None, None]
        binomial_information = trials * priors.mean * (1 - priors.mean)
        information = binomial_information * (priors.m + 1) / (priors.m + np.maximum(trials, 1))
        power = np.minimum(information * variance / leverage, _MAX_SITE_POWER)
        power **= binomial_information / (binomial_information + _NORMAL_INFORMATION)
        variance_ratio = 1 / (1 + leverage * (power - 1) + 1e-12)
        change = (power - 1) * variance_ratio * (1 - leverage) * (mean - cavity_mean)
        return change, variance_ratio

    def _build_basis(self, trials: Floats, offset: LogitOffset) -> Floats:
        means = offset.mean if self.effects else None
        return build_basis(self.size_scale, trials, self.mixtures.pooled_logit, means)

    def _compute_logit_covariance(
        self, rows: Ints, other_rows: Ints, offset_covariance: Floats
    ) -> Floats:
        """Add the covariance of the dominant component's logit mean to `offset_covariance`."""
        bases = (
            self._build_basis(self.trials[indices], self.offset.select_rows(indices))
            for indices in (rows, other_rows)
        )
        return self.mixtures.compute_logit_covariance(*bases)[:, :, 0] + offset_covariance[:, None]
