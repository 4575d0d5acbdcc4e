"""Aggregation of observations into counts."""

import numpy as np
import pandas as pd

import smallsample as ss


def test_count_outcomes_matches_pandas_groupby():
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"a": rng.choice(["x", "y", None], 200), "b": rng.integers(0, 3, 200)})
    rows = rows.assign(y=rng.choice(list("pqr"), 200), w=rng.random(200))
    expected = rows.groupby(["a", "b", "y"], dropna=False)["w"].sum().unstack(fill_value=0)
    actual = ss.count_outcomes(rows, "y", ["a", "b"], "w")
    np.testing.assert_allclose(actual.reset_index().sort_values(["a", "b"])[list("pqr")], expected)
