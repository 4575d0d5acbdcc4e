"""The basis of a numeric covariate's nonlinear effect.

The basis is a function of the covariate's normal scores, so it is unchanged by a monotone
transformation, and a mistyped value is merely the largest. Its columns are scaled so that
independent normal coefficients with one variance give a smooth curve.
"""

from dataclasses import dataclass

import numpy as np
from scipy import special

from smallsample.utils.arrays import Floats

_MAX_KNOT_COUNT = 65
_MAX_NORMAL_SCORE = 3.0  # of an interior knot
_FREQUENCIES = np.arange(1, 11)  # of the cosines, in half periods
_COSINE_SCALES = 0.7 * _FREQUENCIES**-1.25
_QUADRATIC_SCALE = 0.5


@dataclass(frozen=True)
class CurveBasis:
    """Piecewise linear functions, with `values` of shape (knots, columns) at ascending `knots`.

    `levels` has the proportion of the training rows below each knot.
    """

    knots: Floats
    levels: Floats
    values: Floats

    def evaluate(self, covariate: Floats) -> Floats:
        """Return the basis, of shape (rows, columns). It is constant beyond the outer knots."""
        position = np.interp(covariate, self.knots, np.arange(self.knots.size))
        index = np.minimum(position.astype(np.intp), self.knots.size - 2)
        basis: Floats = np.diff(self.values, axis=0).take(index, axis=0)
        basis *= (position - index)[:, None]
        basis += self.values.take(index, axis=0)
        return basis


def build_curve_basis(covariate: Floats) -> CurveBasis | None:
    """Build a basis that is 0 at the mean of `covariate`; None for fewer than three knots."""
    ordered = np.sort(covariate)
    knot_scores = np.linspace(-_MAX_NORMAL_SCORE, _MAX_NORMAL_SCORE, _MAX_KNOT_COUNT - 2)
    ranks = np.rint(special.ndtr(knot_scores) * (ordered.size - 1)).astype(np.intp)
    knots = np.unique(ordered[[0, *ranks, -1]])
    if knots.size < 3:
        return None
    below, up_to = np.searchsorted(ordered, knots), np.searchsorted(ordered, knots, side="right")
    levels = (below + up_to) / (2.0 * ordered.size)
    scores = special.ndtri(levels)
    # Halfway between the ranks and the normal scores, to resolve both the centre and the tails.
    position = (levels + (scores - scores[0]) / np.ptp(scores)) / 2
    cosines = _COSINE_SCALES * np.cos(np.pi * position[:, None] * _FREQUENCIES)
    values = np.column_stack([scores, _QUADRATIC_SCALE * scores**2, cosines])
    at_mean = CurveBasis(knots, levels, values).evaluate(ordered.mean(keepdims=True))
    return CurveBasis(knots, levels, values - at_mean)
