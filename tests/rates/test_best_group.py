"""The best group and the differences, against posterior draws and simulated true rates."""

import numpy as np
import pandas as pd
import pytest
from scipy import special

from smallsample import estimate
from smallsample.cli.estimate.best_group import BestGroupSummary
from smallsample.errors import InputError
from smallsample.rates import best_group, posterior
from smallsample.rates.model import RateModel, build_class_models, compute_class_columns
from smallsample.rates.options import EstimateOptions
from smallsample.rates.prior.predictors import NO_PREDICTORS, Predictors, encode_factor

DIFFERENCE_COLUMNS = ["difference", "difference_lower", "difference_upper"]


def build_model(successes, trials, parents=None, **options):
    predictors = (
        NO_PREDICTORS
        if parents is None
        else Predictors((encode_factor(pd.Series(parents, name="test")),))
    )
    successes, trials = np.broadcast_arrays(np.asarray(successes, float), np.asarray(trials, float))
    return RateModel(successes, trials, EstimateOptions(**options), None, predictors)


def compute_table(*counts, **options):
    return pd.DataFrame(build_model(*counts, **options).compute_columns())


def simulate_ab_tests(rng, test_count, base_logit=-4.2, m=8000, typical_trials=3000):
    """Return successes, trials, test indices and true rates for tests of 2 to 6 similar arms."""
    test = np.repeat(np.arange(test_count), rng.integers(2, 7, test_count))
    mean = special.expit(base_logit + rng.normal(0, 0.6, test_count))[test]
    p = rng.beta(m * mean, m * (1 - mean))
    trials = rng.integers(typical_trials // 2, 2 * typical_trials, test.size)
    return rng.binomial(trials, p), trials, test, p


def assert_matches_draws(table, draws, best, level=0.95):
    """`draws` has shape (n_draws, n_groups), and the first group is the reference."""
    signed = draws if best == "highest" else -draws
    expected_p_best = np.bincount(signed.argmax(axis=1), minlength=len(table)) / len(draws)
    np.testing.assert_allclose(table["p_best"], expected_p_best, atol=0.012)
    loss = (signed.max(axis=1, keepdims=True) - signed).mean(axis=0)
    np.testing.assert_allclose(table["expected_loss"], loss, 0.06, 0.005 * draws.std(axis=0).max())
    limits = np.quantile(draws[:, 1:] - draws[:, :1], [(1 - level) / 2, (1 + level) / 2], axis=0)
    relative_errors = np.abs(table[DIFFERENCE_COLUMNS[1:]].to_numpy()[1:].T - limits) / (
        limits[1] - limits[0]
    )
    assert relative_errors.max() < 0.04
    log_draws = np.log(np.maximum(draws, 1e-300))
    limits = np.quantile(log_draws[:, 1:] - log_draws[:, :1], [(1 - level) / 2, (1 + level) / 2], 0)
    lifts = table[["lift_lower", "lift_upper"]].to_numpy()[1:].T
    is_representable = limits > -30  # below this, the lift rounds to -1
    errors = np.log1p(np.where(is_representable, lifts, 0)) - limits
    assert (np.abs(errors) / (limits[1] - limits[0]))[is_representable].max() < 0.04


@pytest.mark.parametrize("best", ["highest", "lowest"])
@pytest.mark.parametrize(
    ("successes", "trials", "prior", "m"),
    [
        ([3, 5, 0, 1], [10, 12, 2, 1], 0.5, 2),
        ([300_000, 1, 29], [10**6, 5, 100], 0.3, 2),
        ([0, 1, 4, 0], [10**7, 10**6, 10**7, 10**5], 1e-6, 5e5),
        ([0, 0, 1, 0], [5, 40, 30, 1], 0.05, 1),
        ([10**12, 10**12 + 10**6], [10**13, 10**13], 0.5, 2),
        (np.arange(300) % 7, 9 + np.arange(300) % 53, 0.1, 8),
    ],
)
def test_fixed_prior_matches_monte_carlo(successes, trials, prior, m, best):
    successes, trials = np.array(successes), np.array(trials)
    table = compute_table(successes, trials, prior=prior, m=m, best=best, versus=0)
    size = (min(200_000, 6_000_000 // successes.size), successes.size)
    draws = np.random.default_rng(1).beta(
        successes + m * prior, trials - successes + m * (1 - prior), size
    )
    assert_matches_draws(table, draws, best)


@pytest.mark.parametrize("best", ["highest", "lowest"])
@pytest.mark.parametrize("nested", [False, True])
def test_learnt_prior_matches_monte_carlo_with_shared_prior_error(nested, best):
    rng, size = np.random.default_rng(2), 100_000
    successes, trials, test, _ = simulate_ab_tests(rng, 60 if nested else 2)
    rows = (
        np.flatnonzero(test == np.bincount(test).argmax()) if nested else np.arange(successes.size)
    )
    model = build_model(successes, trials, test if nested else None, best=best, versus=int(rows[0]))
    posterior = model.build_posterior(rows)
    prior, draws = posterior.prior, np.empty((size, rows.size))
    mixture, error = (
        rng.choice(prior.mixture_weights.size, size, p=prior.mixture_weights),
        rng.normal(size=size),
    )
    for column, row in enumerate(rows):
        cumulative_weights = (posterior.weights[column] / prior.mixture_weights[:, None]).cumsum(
            axis=1
        )[mixture]
        component = (rng.random((size, 1)) > cumulative_weights[:, :-1]).sum(axis=1)
        mean, m, variance = (
            x[column % len(x), mixture, component] for x in (prior.mean, prior.m, prior.variance)
        )
        mean = np.clip(mean + (component == 0) * error * np.sqrt(variance), 1e-9, 1)
        draws[:, column] = rng.beta(
            successes[row] + m * mean, trials[row] - successes[row] + m * (1 - mean)
        )
    assert_matches_draws(pd.DataFrame(model.compute_columns()).iloc[rows], draws, best)


def assert_calibrated(table, is_best, true_differences):
    for _, rows in table.groupby(np.digitize(table["p_best"], [0.05, 0.2, 0.4, 0.6, 0.8])):
        p = rows["p_best"]
        assert abs(is_best[rows.index].sum() - p.sum()) < 3 * (
            p * (1 - p)
        ).sum() ** 0.5 + 0.02 * len(p)
    is_compared = table["difference"].notna()
    covered = (table["difference_lower"] <= true_differences) & (
        true_differences <= table["difference_upper"]
    )
    assert 0.925 < covered[is_compared].mean() < 0.98


@pytest.mark.parametrize(
    "population",
    [
        {},
        {"base_logit": -13, "m": 5e6, "typical_trials": 10**6},
        {"base_logit": -2, "m": 4, "typical_trials": 8},
    ],
    ids=["headlines", "rare", "tiny shapes"],
)
def test_arms_within_tests_are_calibrated(population):
    successes, trials, test, p = simulate_ab_tests(np.random.default_rng(3), 1500, **population)
    control = np.searchsorted(test, test)
    table = compute_table(successes, trials, test, best="highest", versus=control)
    best_rate = pd.Series(p).groupby(test).transform("max").to_numpy()
    assert_calibrated(table, p == best_rate, p - p[control])
    np.testing.assert_allclose(table["p_best"].groupby(test).sum(), 1)
    chosen = table["expected_loss"].groupby(test).idxmin()
    assert table["expected_loss"][chosen].mean() == pytest.approx(
        (best_rate - p)[chosen].mean(), 0.2
    )
    assert table["difference"].isna().tolist() == (control == np.arange(successes.size)).tolist()


def test_groups_without_parents_are_calibrated():
    rng = np.random.default_rng(4)
    p, trials = rng.beta(6, 24, (60, 12)), rng.integers(5, 200, (60, 12))
    tables = [
        compute_table(rng.binomial(k, q), k, best="lowest", versus=0)
        for k, q in zip(trials, p, strict=True)
    ]
    is_best = p == p.min(axis=1, keepdims=True)
    assert_calibrated(pd.concat(tables, ignore_index=True), is_best.ravel(), (p - p[:, :1]).ravel())


def test_large_table_approximation_matches_separate_strata():
    successes, trials, test, _ = simulate_ab_tests(
        np.random.default_rng(5), 5000, base_logit=-2, m=50, typical_trials=60
    )
    options = {"best": "highest", "m": 10, "prior": 0.1}
    large = compute_table(
        successes, trials, test, versus=np.searchsorted(test, test), **options
    ).tail(80)
    rows = large.index[test[large.index] > test[large.index[0]]]
    parents = test[rows]
    small = compute_table(
        successes[rows], trials[rows], parents, versus=np.searchsorted(parents, parents), **options
    )
    for name, error in (("p_best", 0.01), ("expected_loss", 0.001), ("difference_lower", 0.005)):
        np.testing.assert_allclose(large.loc[rows, name], small[name], atol=error)


@pytest.mark.parametrize("seed", range(30))
def test_random_tables_give_consistent_columns(seed):
    rng = np.random.default_rng(seed)
    trials = rng.integers(0, 10 ** rng.integers(1, 10), rng.integers(1, 9))
    successes = rng.binomial(trials, rng.beta(*10 ** rng.uniform(-2, 2, 2), trials.size))
    successes, trials = np.append(successes, successes[-1]), np.append(trials, trials[-1])
    options = [{}, {"m": 1e-3, "prior": 0.5}, {"requested_method": "relative_frequency"}][seed % 3]
    table = compute_table(successes, trials, best="highest", versus=0, **options)
    assert list(table)[-9:-3] == ["rate", *DIFFERENCE_COLUMNS, "p_best", "expected_loss"]
    choice = table[["p_best", "expected_loss"]]
    assert table["p_best"].sum() == pytest.approx(1)
    assert ((choice >= 0) & (choice <= 1)).all(axis=None)
    assert choice.iloc[-1].tolist() == choice.iloc[-2].tolist()
    if seed % 3 < 2:
        reflected = compute_table(trials - successes, trials, best="lowest", **options)
        np.testing.assert_allclose(reflected["p_best"], table["p_best"], atol=0.01)
    compared = table[1:]
    np.testing.assert_allclose(compared["difference"], compared["estimate"] - table["estimate"][0])
    assert (
        compared["difference"]
        .between(compared["difference_lower"], compared["difference_upper"])
        .all()
    )
    assert (compared["p_better"][compared["difference_lower"] > 0] >= 0.975).all()
    assert (compared["p_best"] <= compared["p_better"] + 0.02).all()


def test_classes_match_dirichlet_draws():
    counts = np.array([[5.0, 2, 1], [3, 3, 9], [0, 1, 1]])
    options = EstimateOptions("laplace", best="highest", versus=0)
    table = pd.DataFrame(compute_class_columns(build_class_models(counts, options)))
    rng = np.random.default_rng(6)
    draws = np.stack([rng.dirichlet(row + 1, 100_000) for row in counts], axis=1)
    for index in range(3):
        assert_matches_draws(table[index::3], draws[:, :, index], "highest")


def test_rejects_unknown_best_value():
    with pytest.raises(InputError, match="highest"):
        EstimateOptions(best="top")


def format_summary(successes, trials, parents=None):
    model = build_model(successes, trials, parents, best="highest", m=2, prior=0.5)
    columns = model.compute_columns()
    summary = BestGroupSummary(model, columns["p_best"], columns["expected_loss"], "g{}".format)
    return " ".join(summary.describe())


def test_summary_names_best_group_or_reports_inconclusive_result():
    assert "choose g1, which has the highest rate" in format_summary([10, 60], 100)
    assert "cannot yet tell. If you must choose, take g0" in format_summary([11, 10], 100)
    assert "nothing to choose" in format_summary([3], 10)
    assert "Best in b: choose g2" in format_summary([11, 10, 60, 10], 100, list("aabb"))
    summary = format_summary([10, 11] * 9 + [10, 60], 100, np.arange(20) // 2)
    assert "In 1 of the 10 parents" in summary
    assert "The clearest is 9: choose g19" in summary


@pytest.mark.parametrize("parents", [None, np.arange(60) % 4])
def test_results_do_not_depend_on_block_size(parents, monkeypatch):
    rng = np.random.default_rng(5)
    trials = rng.integers(5, 200, 60)
    successes = rng.binomial(trials, rng.beta(2, 20, 60))
    expected = estimate(successes, trials, best="highest", within=parents)
    for module in (best_group, posterior):
        monkeypatch.setattr(module, "_BLOCK_SIZE", 13)
    actual = estimate(successes, trials, best="highest", within=parents)
    pd.testing.assert_frame_equal(actual, expected, rtol=1e-10)
