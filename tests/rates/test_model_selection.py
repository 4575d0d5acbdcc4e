"""`compare_methods`."""

import numpy as np
import pytest
from scipy import stats

import smallsample as ss


def test_held_out_scores_rank_true_model_first():
    rng = np.random.default_rng(0)
    true_rates, trials = rng.beta(1.5, 13.5, 3000), rng.integers(1, 20, 3000)
    table = ss.compare_methods(rng.binomial(trials, true_rates), trials, splits=5).set_index(
        "method"
    )
    assert table.index[0] == "learnt"
    assert table.loc["relative_frequency", "log_loss"] == np.inf
    assert table.loc["learnt", "brier"] == pytest.approx(0.1 * 0.9, abs=0.006)
    assert table.loc["learnt", "log_loss"] == pytest.approx(stats.bernoulli.entropy(0.1), abs=0.02)


def test_custom_estimator_is_scored_and_validated():
    estimators = {
        "same": lambda successes, trials, prior: (successes + 2 * prior) / (trials + 2),
        "raw": lambda successes, trials: successes / trials,
    }
    result = ss.compare_methods([1, 5, 0], [9, 9, 0], splits=2, method=estimators).set_index(
        "method"
    )
    assert result.loc["same", "brier"] == pytest.approx(result.loc["m_estimate", "brier"])
    assert result.loc["raw", "brier"] == pytest.approx(result.loc["relative_frequency", "brier"])
    with pytest.raises(ss.InputError, match=r"must be in \[0, 1\]"):
        ss.compare_methods([1, 5], 9, splits=1, method=lambda successes, trials: successes + 2)
