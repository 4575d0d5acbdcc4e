"""Effective sample sizes of clustered visits, against statsmodels' cluster-robust variance."""

import numpy as np
import pandas as pd
lazy from statsmodels.regression.linear_model import OLS

import smallsample as ss

_VISITS_PER_VISITOR = 5
_ARM_COUNT = 2


def make_visits(row_count: int) -> pd.DataFrame:
    """Simulate an A/A test with a row per visit, in which each visitor has their own rate."""
    rng = np.random.default_rng(0)
    visitors = np.arange(row_count) // _VISITS_PER_VISITOR
    rates = rng.beta(0.6, 2.4, visitors[-1] + 1)
    bought = (rng.random(row_count) < rates[visitors]).astype(int)
    return pd.DataFrame({"visitor": visitors, "arm": visitors % _ARM_COUNT, "bought": bought})


def compute_effective_sizes(visits: pd.DataFrame) -> np.ndarray:
    """Compute each arm's effective number of trials."""
    return ss.count_outcomes(visits, "bought", "arm", cluster="visitor").sum(axis=1).to_numpy()


def compute_sizes_with_statsmodels(visits: pd.DataFrame) -> np.ndarray:
    """Compute the same from a linear probability model with cluster-robust standard errors."""
    design = np.eye(_ARM_COUNT)[visits["arm"]]
    fit = OLS(visits["bought"].to_numpy(), design).fit(
        cov_type="cluster", cov_kwds={"groups": visits["visitor"].to_numpy()}
    )
    return np.asarray(fit.params * (1 - fit.params) / fit.bse**2)
