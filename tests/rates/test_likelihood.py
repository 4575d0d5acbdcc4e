"""The beta-binomial likelihood, against mpmath."""

import mpmath
import numpy as np
import pytest

from smallsample.rates.likelihood import BetaBinomialLikelihood

MIXED_COUNTS = np.array([1, 0, 14, 2, 31, 6]), np.array([1, 3, 210, 9, 180, 48])


@pytest.mark.parametrize("m", [1e-3, 3, 170, 1e7, 1e14])
def test_log_likelihood_matches_mpmath(m):
    with mpmath.workdps(50):
        a, b = mpmath.mpf(m) / 4, 3 * mpmath.mpf(m) / 4
        expected = sum(
            mpmath.log(mpmath.beta(a + successes, b + trials - successes) / mpmath.beta(a, b))
            for successes, trials in np.transpose(MIXED_COUNTS).tolist()
        )
    actual = BetaBinomialLikelihood(*np.array(MIXED_COUNTS, dtype=float)).evaluate(
        np.log([1 / 3]), np.array([m])
    )
    assert actual[0] == pytest.approx(float(expected), rel=1e-12)
