"""Compare the extra losses and their risks with direct sums and known results."""

import numpy as np
import pytest
from scipy import integrate, special, stats

import smallsample as ss


def make_study(estimator="laplace", method=None, **keys):
    entry = {"name": "a", "estimator": estimator, **(method or {})}
    return {"probabilities": [0.3], "sizes": [7], "trials": 0, "methods": [entry]} | keys


def compute_divergence(estimate, p):
    return special.rel_entr(p, estimate) + special.rel_entr(1 - p, 1 - estimate)


def compute_expected_loss(loss, p, prior=0.5, source=None):
    s = np.arange(8)
    return stats.binom.pmf(s, 7, source or p) @ loss((s + 2 * prior) / 9, p)


def compute_risk_row(keys, loss):
    return ss.risks(keys).set_index("loss").loc[loss]


def test_exact_and_simulated_losses_match_direct_sums():
    row = ss.evaluate(
        make_study(losses=["kl", "bias", "relative", compute_divergence], trials=50_000)
    ).iloc[0]
    expected = dict.fromkeys(
        ["kl", "compute_divergence"], compute_expected_loss(compute_divergence, 0.3)
    )
    expected |= {"bias": 0.4 / 9, "variance": 7 * 0.21 / 81, "relative": row["exact_mae"] / 0.3}
    for name, value in expected.items():
        assert row[f"exact_{name}"] == pytest.approx(value, abs=1e-12)
        assert 0 < abs(row[name] - value) < 4 * row[f"{name}_se"] < value / 4


def test_loss_with_both_distortions_matches_quadrature():
    keys = make_study("m_estimate", {"p_d": 0.1, "d_s": 1}, losses="kl", probabilities=[0.3, 0.6])
    integral = integrate.quad(
        lambda prior: sum(
            compute_expected_loss(compute_divergence, 0.3, prior, q) for q in (0.3, 0.6)
        ),
        0.2,
        0.4,
    )
    assert ss.evaluate(keys)["exact_kl"][0] == pytest.approx(integral[0] / 0.4, abs=1e-10)


def test_improbable_infinite_loss_gives_infinite_mean():
    grid = {"from": 0, "to": 1, "count": 3}
    keys = make_study("relative_frequency", losses="kl", sizes=[0, 5000], probabilities=grid)
    assert list(ss.evaluate(keys)["exact_kl"]) == pytest.approx(
        [np.log(2), 0, 0, np.inf, np.log(2), 0]
    )


def test_minimax_has_constant_rmse():
    row = compute_risk_row(make_study("minimax", weights={"beta": [0.5, 3]}), "rmse")
    assert [row.bayes_risk, row.worst_case] == pytest.approx([0.5 / (1 + 7**0.5)] * 2, abs=1e-10)


def test_laplace_minimizes_kl_under_uniform_p():
    assert ss.optimal_m(6, loss="kl", prior=0.5).m == pytest.approx(2, abs=1e-4)


@pytest.mark.parametrize(
    ("name", "loss"), [("kl", compute_divergence), ("mae", lambda estimate, p: abs(estimate - p))]
)
def test_risks_over_continuous_p_match_quadrature(name, loss):
    row = compute_risk_row(make_study(losses="kl", weights={"beta": [2, 5]}), name)
    integral = integrate.quad(
        lambda p: compute_expected_loss(loss, p) * 30 * p * (1 - p) ** 4,
        0,
        1,
        points=np.arange(1, 9) / 9,
        epsabs=1e-13,
    )
    assert row.bayes_risk == pytest.approx(integral[0], abs=1e-10)
    assert row.worst_case == pytest.approx(compute_expected_loss(loss, row.worst_p), abs=1e-12)
    assert (
        row.worst_case
        >= max(compute_expected_loss(loss, p) for p in np.linspace(0, 1, 501)) - 1e-13
    )


def test_divergent_bayes_risk_is_infinite():
    assert (
        compute_risk_row(
            make_study(losses="relative", weights={"beta": [1, 1]}), "relative"
        ).bayes_risk
        == np.inf
    )


def test_weights_follow_input_order_of_probabilities():
    row = compute_risk_row(make_study(losses="kl", probabilities=[0.6, 0.1], weights=[3, 1]), "kl")
    assert row.bayes_risk == pytest.approx(
        (
            3 * compute_expected_loss(compute_divergence, 0.6)
            + compute_expected_loss(compute_divergence, 0.1)
        )
        / 4
    )


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"losses": ["k1"]}, "unknown loss"),
        ({"rank_by": "kl"}, "`losses` adds"),
        ({"weights": [1, 2]}, "2 weights for 1"),
        ({"probabilities": [0], "sizes": ["4s4f"]}, "never ends"),
    ],
)
def test_rejects_invalid_study(keys, message):
    with pytest.raises(ss.InputError, match=message):
        ss.evaluate(make_study(**keys))
