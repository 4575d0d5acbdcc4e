"""The learnt prior, on tables whose rates do not follow a single Beta."""

import json
import pickle

import mpmath
import numpy as np
import pandas as pd
import pytest
from helpers import ROOT
from scipy import special, stats

import smallsample as ss
from smallsample.rates.likelihood import compute_likelihood_derivatives
from smallsample.rates.prior.basis import fit_size_scale
from smallsample.rates.prior.model import MixtureModel
from smallsample.rates.prior.sample import build_weighted_sample

SMALL_TABLE = np.array([1, 0, 14, 2, 31, 6]), np.array([1, 3, 210, 9, 180, 48])
INTERVAL_COLUMNS = ["estimate", "lower", "upper"]


def make_trend_table(seed, group_count=400, scale=1):
    rng = np.random.default_rng(seed)
    sizes = np.exp(rng.uniform(3, 8, group_count))
    mean = special.expit(-3 + 0.3 * np.log(sizes))
    rates, trials = rng.beta(200 * mean, 200 * (1 - mean)), np.rint(sizes * scale).astype(int)
    return rng.binomial(trials, rates), trials, rates


def make_random_table(seed):
    rng = np.random.default_rng(seed)
    group_count = rng.choice([2, 3, 8, 40, 150])
    trials = np.rint(10 ** rng.uniform(-0.5, rng.uniform(0.5, 10), group_count)).astype(np.int64)
    logits = rng.uniform(-16, 0) + rng.standard_t(2, group_count) * 10 ** rng.uniform(-3, 0.5)
    return rng.binomial(
        trials, special.expit(logits + rng.choice([0, 0.3]) * np.log1p(trials))
    ), trials


@pytest.mark.parametrize(
    ("successes", "failures"), [(0, 5), (3, 9), (2, 10**7), (3 * 10**11, 10**12)]
)
@pytest.mark.parametrize(("logit", "log_precision"), [(-1.2, -3), (-15, 1), (-1.204, 25)])
def test_likelihood_derivatives_match_mpmath(successes, failures, logit, log_precision):
    def compute_log_likelihood(x, t):
        alpha, beta = mpmath.exp(t) * (1 + mpmath.exp(x)), mpmath.exp(t) * (1 + mpmath.exp(-x))
        saturated = sum(
            count * mpmath.log(mpmath.mpf(count) / (successes + failures))
            for count in (successes, failures)
            if count
        )
        return (
            mpmath.log(mpmath.beta(alpha + successes, beta + failures) / mpmath.beta(alpha, beta))
            - saturated
        )

    with mpmath.workdps(60):
        orders = (0, 0), (1, 0), (0, 1), (2, 0), (1, 1), (0, 2)
        expected = [
            float(mpmath.diff(compute_log_likelihood, (logit, log_precision), order))
            for order in orders
        ]
    result = compute_likelihood_derivatives(
        *np.array([[successes], [failures], [logit], [log_precision]], dtype=float)
    )
    assert np.ravel(result) == pytest.approx(expected, rel=1e-4, abs=1e-4)


def test_log_posterior_derivatives_match_finite_differences():
    successes, trials, _ = make_trend_table(0, 60)
    model = MixtureModel(
        build_weighted_sample(1.0 * successes, 1.0 * trials),
        2,
        fit_size_scale(trials),
        has_nonlinear_term=True,
    )
    point = np.random.default_rng(0).normal(0, 0.3, (1, model.coefficient_count))
    steps = 1e-5 * np.eye(point.size)
    expansion, forward, backward = map(
        model.expand_log_posterior, (point, point + steps, point - steps)
    )
    np.testing.assert_allclose(
        (forward.log_density - backward.log_density) / 2e-5, expansion.gradient[0], atol=1e-3
    )
    np.testing.assert_allclose(
        (backward.gradient - forward.gradient) / 2e-5, expansion.negative_hessian[0], atol=1e-3
    )


def test_posterior_matches_importance_sampling():
    rng, (successes, trials), draw_count = np.random.default_rng(1), SMALL_TABLE, 400_000
    pooled_logit = build_weighted_sample(1.0 * successes, 1.0 * trials).pooled_logit
    pooled_variance, max_logit = (
        special.expit(pooled_logit) * special.expit(-pooled_logit),
        np.log1p(trials.sum() / 8),
    )
    logit_mean = rng.uniform(-7, 3, draw_count)
    log_prior = (
        special.log_expit(logit_mean - max(-max_logit, pooled_logit - 2))
        + special.log_expit(pooled_logit + 2 - logit_mean)
    ) / 2
    logit_precision = [
        pooled_variance * (1 / rng.beta(2 / 3, 1, draw_count) - 1),
        0.5,
        pooled_variance,
    ]
    logit_precision = np.stack(np.broadcast_arrays(*logit_precision), axis=1)[:, None]
    logits = np.stack(np.broadcast_arrays(logit_mean, pooled_logit, pooled_logit), axis=1)[:, None]
    odds = np.column_stack(
        [np.ones(draw_count), stats.betaprime(0.15, 20).rvs((draw_count, 2), rng)]
    )
    alpha, beta = logit_precision * (1 + np.exp(logits)), logit_precision * (1 + np.exp(-logits))
    posterior_shapes = alpha + successes[:, None], beta + (trials - successes)[:, None]
    joint = np.exp(special.betaln(*posterior_shapes) - special.betaln(alpha, beta))
    joint *= (odds / odds.sum(axis=1, keepdims=True))[:, None]
    weights = special.softmax(log_prior + np.log(joint.sum(axis=2) + 1e-300).sum(axis=1))
    resampled = rng.choice(draw_count, 100_000, p=weights)
    components = (
        joint[resampled] / rng.exponential(size=(resampled.size, successes.size, 3))
    ).argmax(axis=2)
    rates = rng.beta(
        *(
            shape[resampled[:, None], np.arange(successes.size), components]
            for shape in posterior_shapes
        )
    )

    table = ss.estimate(successes, trials, above=0.15, versus=5)
    assert (abs(table["estimate"] - rates.mean(axis=0)) < 0.1 * rates.std(axis=0)).all()
    np.testing.assert_allclose((rates < table["upper"].to_numpy()).mean(axis=0), 0.975, atol=0.007)
    lower_tail = (rates < table["lower"].to_numpy()).mean(axis=0)
    np.testing.assert_allclose(lower_tail[successes > 0], 0.025, atol=0.007)
    np.testing.assert_allclose(table["p_above"], (rates > 0.15).mean(axis=0), atol=0.035)
    p_better = (rates > rates[:, [5]]).mean(axis=0)
    np.testing.assert_allclose(table["p_better"][:5], p_better[:5], atol=0.02)


@pytest.mark.parametrize(
    ("group_count", "trials", "rate", "outlier", "low", "high"),
    [
        (50, 200, 0.02, (5, 5), 0.5, 1),
        (4, 200, 0.02, (5, 5), 0.5, 1),
        (2000, 1000, 0.02, (30, 100), 0.27, 0.31),
        (300, 400, 0.6, (2, 40), 0.04, 0.09),
        (40, 10**7, 1e-6, (6, 1000), 0.004, 0.007),
    ],
)
def test_outlier_is_not_shrunk_to_pooled_rate(group_count, trials, rate, outlier, low, high):
    successes = np.random.default_rng(0).binomial(trials, rate, group_count)
    table = ss.estimate([*successes, outlier[0]], [trials] * group_count + [outlier[1]])
    assert low < table["estimate"].iloc[-1] < high
    assert table["estimate"][:-1].mean() == pytest.approx(successes.mean() / trials, rel=0.08)


def test_prior_learnt_without_outliers_allows_new_outlier():
    prior = ss.learn_prior(np.random.default_rng(0).binomial(500, 0.02, 20_000), 500)
    assert ss.estimate(6, 6, prior=prior)["estimate"].item() > 0.5


@pytest.mark.parametrize("group_count", [2, 5, 200])
def test_upper_bound_without_events_is_at_least_pooled_bound(group_count):
    table = ss.estimate([0] * (group_count + 1), [10**6] * group_count + [0])
    bound = stats.binomtest(0, group_count * 10**6, alternative="less").proportion_ci().high
    assert table["upper"].between(bound, 2 * bound).all()
    assert (table["lower"] == 0).all()


def test_small_groups_shrink_to_rare_pooled_rate():
    table = ss.estimate([4, 0, 1, 2, 3, 0, 0], [10**6] * 5 + [10, 0])
    assert table["estimate"][5:].between(1.5e-6, 3e-6).all()


@pytest.mark.parametrize("seed", range(40))
def test_results_are_valid_symmetric_and_order_invariant(seed):
    successes, trials = make_random_table(seed)
    table, complement = (
        ss.estimate(successes, trials, versus=0),
        ss.estimate(trials - successes, trials, versus=0),
    )
    assert ((table["lower"] >= 0) & (table["lower"] < table["upper"]) & (table["upper"] <= 1)).all()
    differences = np.abs(
        table[INTERVAL_COLUMNS].to_numpy() - (1 - complement[["estimate", "upper", "lower"]])
    )
    assert (differences.max(axis=1) < 0.02 * (table["upper"] - table["lower"])).all()
    np.testing.assert_allclose((table["p_better"] + complement["p_better"])[1:], 1, atol=0.01)
    pd.testing.assert_frame_equal(
        ss.estimate(successes[::-1], trials[::-1])[::-1].set_axis(table.index),
        table.loc[:, :"rate"].drop(columns="p_better"),
    )


@pytest.mark.parametrize(("successes", "trials"), [(20, 20), (0, 10**6), (3, 7), (0, 0)])
def test_identical_groups_have_p_better_of_one_half(successes, trials):
    assert ss.estimate([successes] * 3, trials, versus=0)["p_better"][1:].tolist() == pytest.approx(
        [0.5, 0.5]
    )


def test_size_trend_removes_bias_of_small_groups():
    successes, trials, rates = make_trend_table(1, scale=0.1)
    is_small = trials < np.quantile(trials, 0.3)
    with_trend, without_trend = (
        ss.estimate(successes, trials, size_trend=size_trend)["estimate"]
        for size_trend in (True, False)
    )
    assert abs((with_trend - rates)[is_small].mean()) < 0.02
    assert (without_trend - rates)[is_small].mean() > 0.06


def test_saved_trend_transfers_to_smaller_sizes_and_single_row(tmp_path):
    successes, trials, rates = make_trend_table(2)
    ss.save_prior(ss.learn_prior(successes, trials), tmp_path / "year.json")
    yearly_prior = ss.load_prior(tmp_path / "year.json")
    pd.testing.assert_frame_equal(
        ss.estimate(successes, trials, prior=yearly_prior), ss.estimate(successes, trials)
    )
    successes, trials, _ = make_trend_table(2, scale=1 / 12)
    errors = ss.estimate(successes, trials, prior=yearly_prior)["estimate"] - rates
    assert errors.groupby(trials > np.median(trials)).mean().abs().max() < 0.012
    single_row = ss.estimate(0, 0, prior=yearly_prior).iloc[0]
    assert rates.mean() - 0.02 < single_row["estimate"] == pytest.approx(yearly_prior.rate)


def test_binned_sample_preserves_coverage():
    rng = np.random.default_rng(3)
    trials, is_outlier = rng.integers(1, 3000, 60_000), rng.random(60_000) < 0.002
    rates = np.where(is_outlier, rng.uniform(0.3, 0.6, trials.size), rng.beta(40, 760, trials.size))
    table = ss.estimate(rng.binomial(trials, rates), trials)
    is_covered = (table["lower"] < rates) & (rates < table["upper"])
    assert is_covered.mean() == pytest.approx(0.95, abs=0.004)
    assert is_covered[is_outlier].mean() > 0.88


def test_predicts_held_out_hits_of_shortest_careers(reference):
    careers, rng = pd.read_csv(reference / "rates" / "lahman_career.csv"), np.random.default_rng(0)
    hits, outs = (
        careers["successes"].to_numpy(),
        (careers["trials"] - careers["successes"]).to_numpy(),
    )
    successes, failures = rng.binomial(hits, 0.5), rng.binomial(outs, 0.5)
    smallest, held_out_trials = (
        np.argsort(successes + failures, kind="stable")[: successes.size // 3],
        hits + outs - successes - failures,
    )
    predicted = (
        ss.estimate(successes, successes + failures)["estimate"].to_numpy()[smallest]
        @ held_out_trials[smallest]
    )
    assert (
        abs(predicted - (hits - successes)[smallest].sum()) / held_out_trials[smallest].sum() < 0.01
    )


def test_version_1_prior_reproduces_recorded_results():
    prior = ss.load_prior(ROOT / "tests/fixtures/v1/prior.json")
    expected = pd.read_csv(ROOT / "tests/fixtures/results-of-v1-prior.csv")
    result = ss.estimate(
        expected["successes"], expected["trials"], prior=prior, above=0.1, versus=3
    )
    exact_columns = [*INTERVAL_COLUMNS, "p_above"]
    pd.testing.assert_frame_equal(result[exact_columns], expected[exact_columns], rtol=1e-6)
    np.testing.assert_allclose(result["p_better"], expected["p_better"], atol=1e-3)


@pytest.mark.parametrize(
    ("options", "alpha", "beta"),
    [
        ({"m": 100, "prior": 0.3}, 30, 80),
        ({"method": "laplace", "interval": "posterior"}, 1, 11),
        ({"method": "minimax", "interval": "posterior"}, 10**0.5 / 2, 10**0.5 / 2 + 10),
        ({"method": "zadrozny", "prior": 0.2}, 10, 50),
    ],
)
def test_fixed_prior_columns_match_beta_posterior(options, alpha, beta):
    row = ss.estimate([0, 4], 10, above=0.2, versus=1, **options).iloc[0]
    posterior, reference_posterior = stats.beta(alpha, beta), stats.beta(alpha + 4, beta - 4)
    expected = [
        posterior.mean(),
        *posterior.interval(0.95),
        posterior.sf(0.2),
        posterior.expect(reference_posterior.cdf),
    ]
    assert list(row[[*INTERVAL_COLUMNS, "p_above", "p_better"]]) == pytest.approx(
        expected, rel=2e-3
    )


def test_class_interval_matches_dirichlet_marginal():
    counts = np.array([7, 2, 0, 1, 30])
    table = ss.estimate_classes([counts], "laplace", interval="posterior", above=0.1)
    marginals = stats.beta(counts + 1, counts.sum() + 5 - counts - 1)
    expected = [marginals.mean(), *marginals.interval(0.95), marginals.sf(0.1)]
    np.testing.assert_allclose(table[[*INTERVAL_COLUMNS, "p_above"]].T, expected, rtol=1e-6)


def test_learnt_class_estimate_is_central_in_its_interval():
    rng = np.random.default_rng(0)
    counts = np.vstack([rng.multinomial(300, [0.7, 0.2, 0.05, 0.05], 60), [4, 3, 3, 60]])
    table = ss.estimate_classes(counts)
    relative_position = (table["estimate"] - table["lower"]) / (table["upper"] - table["lower"])
    assert relative_position.between(0.15, 0.85).all()


@pytest.mark.parametrize("options", [{}, {"m": 2, "prior": np.linspace(0.1, 0.6, 6)}])
def test_result_supports_pandas_operations_and_serialization(options, tmp_path):
    table = ss.estimate(*SMALL_TABLE, **options)
    assert list(table["rate"]) == list(SMALL_TABLE[0] / SMALL_TABLE[1])
    assert table.nlargest(2, "estimate")["estimate"].max() == table["estimate"].max()
    assert len(pd.concat([table, ss.estimate(*SMALL_TABLE)]).melt()) == 2 * table.size
    assert len(table.merge(table, on="estimate")) == 3 * len(table.agg(["min", "max"]))
    assert len(table.groupby("small_sample").apply(lambda rows: rows.head(1))) == 2
    table.to_parquet(tmp_path / "rates.parquet")
    pd.testing.assert_frame_equal(pd.read_parquet(tmp_path / "rates.parquet"), table)
    assert json.dumps(pickle.loads(pickle.dumps(table)).attrs) == json.dumps(table.attrs)


def test_class_counts_may_be_fractional_if_weighted():
    assert len(ss.estimate_classes([[1.5, 2], [0.5, 4]], weighted=True)) == 4
    with pytest.raises(ss.InputError, match="whole number"):
        ss.estimate_classes([[1.5, 2], [0.5, 4]])
