import itertools
import json

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats
from statsmodels.stats.multitest import multipletests

import smallsample as ss
from smallsample.ranking.corrections import CORRECTIONS
from smallsample.ranking.pairwise import compute_critical_range, compute_studentized_range_tail


def rank_losses(table, **options):
    return ss.rank(table, higher_is_better=False, **options)


def build_ordered_table(rows):
    return pd.DataFrame([[1, 2, 3]] * rows, columns=list("abc"))


@pytest.fixture(params=["gh_2008", "gh_2010", "author_mae"])
def reference_case(request, reference):
    answer = json.loads((reference / "ranking" / "answers.json").read_text())[request.param]
    if request.param == "author_mae":
        table = pd.read_csv(reference / "paper" / "author_mae.csv", sep=";", decimal=",")
    else:
        table = pd.read_csv(reference / "ranking" / f"{request.param}.csv")
    return lambda **options: ss.rank(
        table, higher_is_better=answer["higher_is_better"], asymptotic=True, **options
    ), answer


def test_omnibus_tests_match_r(reference_case):
    rank, answer = reference_case
    result = rank()
    assert list(result.mean_ranks) == pytest.approx(answer["mean_ranks"])
    friedman = answer["base_r"]["friedman_test"]
    assert [result.friedman.statistic, result.friedman.pvalue] == pytest.approx(
        [friedman["statistic"], friedman["p"]], rel=1e-9, abs=0
    )
    n, k, chi = answer["n"], answer["k"], friedman["statistic"]
    assert result.iman_davenport.statistic == pytest.approx((n - 1) * chi / (n * (k - 1) - chi))
    # R breaks ties among ranges and aligned scores by rounding noise.
    assert result.quade.statistic == pytest.approx(
        answer["base_r"]["quade_test"]["statistic"], rel=5e-3
    )
    assert result.aligned_ranks.statistic == pytest.approx(
        answer["aligned_ranks"]["statistic"], rel=2e-3
    )
    for alpha in ("0.05", "0.01"):
        assert rank(alpha=float(alpha)).critical_difference == pytest.approx(
            answer["base_r"]["nemenyi_cd_df_inf"][alpha], rel=1e-7
        )
        assert rank(alpha=float(alpha), df="scmamp").critical_difference == pytest.approx(
            answer["nemenyi_cd"][alpha], rel=1e-7
        )


def test_pairwise_tests_match_scmamp(reference_case):
    rank, answer = reference_case
    raw = {name: np.array(values) for name, values in answer["raw_p"].items()}
    for test, expected, scale, tolerance in (
        ("friedman", raw["friedman"], 1, 1e-5),
        ("aligned", raw["aligned_ranks"], 1, 0.03),
        ("wilcoxon", 2 * raw["wilcoxon_one_sided"], 1, 0.03),
        ("quade", raw["quade"], np.sqrt((answer["k"] - 1) / 2), 0.04),  # its variance is too large
    ):
        is_representable = expected > 1e-10
        z = stats.norm.isf(rank(test=test).pvalues["pvalue"] / 2)
        np.testing.assert_allclose(
            z[is_representable],
            scale * stats.norm.isf(expected[is_representable] / 2),
            atol=tolerance,
        )


@pytest.mark.parametrize("adjust", ["holm", "shaffer", "bergmann", "finner", "holland", "li"])
def test_corrections_match_scmamp(reference_case, adjust):
    rank, answer = reference_case
    result = rank(adjust=adjust).pvalues["adjusted"]
    assert list(result) == pytest.approx(answer["friedman_adjusted_p"][adjust], rel=1e-6, abs=1e-14)
    assert (result > 0).all()
    if expected := answer["friedman_vs_first_method"].get(adjust):
        result = rank(adjust=adjust, control=answer["methods"][0]).pvalues["adjusted"]
        assert list(result) == pytest.approx(expected, rel=1e-6, abs=1e-14)


@pytest.mark.parametrize("seed", range(3))
def test_tied_tables_match_scipy_and_scikit_posthocs(seed):
    import scikit_posthocs

    table = np.random.default_rng(seed).integers(0, 9, (60, 5)) + np.arange(5) // 2
    result = rank_losses(table, asymptotic=True)
    assert [result.friedman.statistic, result.friedman.pvalue] == pytest.approx(
        list(stats.friedmanchisquare(*table.T))
    )
    nemenyi = scikit_posthocs.posthoc_nemenyi_friedman(table).to_numpy()[np.triu_indices(5, 1)]
    np.testing.assert_allclose(result.pvalues["adjusted"], nemenyi, atol=1e-9)
    expected = [
        stats.wilcoxon(a, b, zero_method="pratt", method="asymptotic").pvalue
        for a, b in itertools.combinations(table.T, 2)
    ]
    np.testing.assert_allclose(
        rank_losses(table, test="wilcoxon", asymptotic=True).pvalues["pvalue"], expected
    )
    np.testing.assert_allclose(
        result.pairs["wilcoxon_holm"], multipletests(expected, method="holm")[1]
    )


def test_small_wilcoxon_tests_are_exact_with_ties():
    table = np.random.default_rng(0).integers(0, 6, (10, 2))
    differences = table[:, 0] - table[:, 1]
    signed = np.sign(differences) * stats.rankdata(np.abs(differences))
    sums = np.array(list(itertools.product([-1, 1], repeat=10))) @ signed
    assert rank_losses(table, test="wilcoxon").pvalues["pvalue"][0] == pytest.approx(
        (np.abs(sums) >= abs(signed.sum())).mean()
    )


@pytest.mark.parametrize(
    ("k", "df"), [(2, np.inf), (7, np.inf), (200, np.inf), (2, 2), (3, 15), (50, 950)]
)
def test_studentized_range_matches_scipy(k, df):
    q = np.array([0, 0.5, 3, 5, 7])
    np.testing.assert_allclose(
        compute_studentized_range_tail(q, k, df), stats.studentized_range.sf(q, k, df), atol=1e-8
    )
    assert stats.studentized_range.sf(compute_critical_range(0.05, k, df), k, df) == pytest.approx(
        0.05
    )


def test_tiny_pvalues_are_positive_and_accurate():
    assert compute_studentized_range_tail(np.array([40.0]), 2, np.inf)[0] == pytest.approx(
        2 * special.ndtr(-40 / 2**0.5), rel=1e-9, abs=0
    )
    result = rank_losses(build_ordered_table(5000))
    assert result.friedman.pvalue > 0
    assert (result.pairs[["pvalue", "adjusted", "wilcoxon_holm"]] > 0).all(axis=None)


@pytest.mark.parametrize(("problems", "methods"), [(20, 3), (12, 6)])
def test_tests_control_type_one_error(problems, methods):
    rng, runs, rejected = np.random.default_rng(7), 1200, []
    for _ in range(runs):
        table = rng.normal(size=(problems, methods)) * rng.uniform(0.5, 2, (problems, 1))
        result = rank_losses(table)
        overall = [
            getattr(result, name).pvalue <= 0.05
            for name in ("friedman", "iman_davenport", "aligned_ranks", "quade")
        ]
        tests = [
            {"test": test} for test in ("nemenyi", "friedman", "aligned", "quade", "wilcoxon")
        ] + [{"control": "0"}]
        rejected.append(
            overall + [rank_losses(table, **test).pvalues["significant"].any() for test in tests]
        )
    rates = np.mean(rejected, axis=0)
    # The published tests are asymptotic, and ranks are discrete: true levels reach about 0.056.
    assert (rates < 0.056 + 2.5 * np.sqrt(0.05 * 0.95 / runs)).all(), rates
    assert (rates > 0.015).all(), rates


@pytest.mark.parametrize("method", CORRECTIONS[1:])
def test_corrections_control_familywise_error(method):
    draws = np.random.default_rng(3).random((1500, 6))
    assert 0.03 < np.mean([ss.adjust_pvalues(p, method).min() <= 0.05 for p in draws]) < 0.064


def iter_partitions(items):
    if not items:
        yield []
        return
    for rest in iter_partitions(items[1:]):
        yield [[items[0]], *rest]
        yield from ([*rest[:i], [items[0], *rest[i]], *rest[i + 1 :]] for i in range(len(rest)))


def test_shaffer_and_bergmann_hommel_match_enumeration():
    pairs = list(itertools.combinations(range(6), 2))
    p = np.random.default_rng(0).random(15) ** 4 / 10
    sets = [
        [pairs.index(pair) for block in partition for pair in itertools.combinations(block, 2)]
        for partition in iter_partitions(list(range(6)))
    ]
    order = np.argsort(p)
    bergmann = [
        max(len(partition) * p[partition].min() for partition in sets if i in partition)
        for i in order
    ]
    shaffer = [
        max(len(partition) for partition in sets if len(partition) <= 15 - step) * p[i]
        for step, i in enumerate(order)
    ]
    for method, expected in (("bergmann", bergmann), ("shaffer", shaffer)):
        np.testing.assert_allclose(
            ss.adjust_pvalues(p, method)[order], np.maximum.accumulate(expected)
        )


def test_rom_matches_published_levels():
    assert list(ss.adjust_pvalues([0.03, 0.04], "rom")) == pytest.approx([0.04, 0.04])
    for count, level in ((3, 0.0169), (5, 0.0102), (10, 0.00511)):
        assert ss.adjust_pvalues([level] + [0.9] * (count - 1), "rom")[0] == pytest.approx(
            0.05, rel=3e-3
        )


def test_corrections_scale_to_many_methods():
    table = np.random.default_rng(0).normal(size=(20, 50)) + np.arange(50) / 10
    holm = rank_losses(table, adjust="holm").pvalues["adjusted"]
    for adjust in ("shaffer", "rom"):
        assert (rank_losses(table, adjust=adjust).pvalues["adjusted"] <= holm + 1e-15).all()
    adjusted = [
        rank_losses(table[:, :11], adjust=adjust).pvalues["adjusted"]
        for adjust in ("bergmann", "shaffer")
    ]
    assert (adjusted[0] <= adjusted[1]).all()
    with pytest.raises(ss.InputError, match="at most 11 methods"):
        rank_losses(table[:, :12], adjust="bergmann")


def test_perfectly_ordered_table_matches_closed_forms():
    assert rank_losses(build_ordered_table(20)).critical_difference == pytest.approx(
        0.7411, abs=5e-5
    )
    assert rank_losses(build_ordered_table(20)).groups == []
    assert rank_losses(build_ordered_table(6)).groups == [["a", "b"], ["b", "c"]]
    assert rank_losses(build_ordered_table(6)).iman_davenport.pvalue == pytest.approx(6.0**-5)
    with_control = rank_losses(build_ordered_table(6), control="a", adjust="holm", asymptotic=True)
    assert list(with_control.pvalues["adjusted"]) == pytest.approx([0.0833, 0.00106], rel=5e-3)
    assert with_control.groups + with_control.links == [["a", "b"]]


def test_rounding_error_is_tie():
    result = rank_losses({"a": [0.1 + 0.2] * 30, "b": [0.3] * 30})
    assert list(result.mean_ranks) == [1.5, 1.5]
    assert {
        result.friedman.pvalue,
        result.quade.pvalue,
        result.aligned_ranks.pvalue,
        result.iman_davenport.pvalue,
    } == {1}
    assert result.pairs.loc[0, ["ties", "wilcoxon_holm"]].tolist() == [30, 1]
    assert list(rank_losses({"a": [1e-30], "b": [1e-20], "c": [1]}).mean_ranks) == [1, 2, 3]


def test_groups_and_links_cover_exactly_nonsignificant_pairs():
    rng, links = np.random.default_rng(0), 0
    for _ in range(150):
        table = rng.normal(size=(15, 6)) * rng.uniform(0.05, 2, 6) + rng.normal(size=6)
        result = rank_losses(table, test="wilcoxon")
        joined = {
            frozenset(pair)
            for group in result.groups + result.links
            for pair in itertools.combinations(group, 2)
        }
        assert joined == {
            frozenset((row.a, row.b)) for row in result.pvalues.itertuples() if not row.significant
        }
        links += len(result.links)
    assert links


def test_shuffled_long_table_matches_wide_table():
    wide = pd.DataFrame(np.random.default_rng(0).normal(size=(12, 3)), columns=list("abc"))
    long = wide.reset_index().melt("index").sample(frac=1, random_state=1)
    assert (
        rank_losses(long, long=("index", "variable", "value")).to_dict()
        == rank_losses(wide).to_dict()
    )
    with pytest.raises(ss.InputError, match="a second score"):
        rank_losses(pd.concat([long, long[:1]]), long=("index", "variable", "value"), repeats=False)


def test_rejects_missing_scores_and_id_columns():
    incomplete = build_ordered_table(5).astype(float)
    incomplete.loc[3, "b"] = np.nan
    with pytest.raises(ss.InputError, match="row 3, method 'b'"):
        rank_losses(incomplete)
    assert (
        rank_losses(incomplete, drop_missing=True).to_dict()
        == rank_losses(build_ordered_table(4)).to_dict()
    )
    for extra in ({"id": [7, 3, 9, 1, 4]}, {"x": range(5)}):
        with pytest.raises(ss.InputError, match="looks like an id"):
            rank_losses(build_ordered_table(5).assign(**extra))


def test_bayesian_test_matches_definition():
    rng = np.random.default_rng(0)
    gains = rng.normal(0.01, 0.03, 12)
    z = np.append(0, gains)
    means, weights = (z[:, None] + z) / 2, rng.dirichlet([0.5] + [1] * 12, 40_000)
    regions = [
        np.einsum("ni,ij,nj->n", weights, 1.0 * mask, weights)
        for mask in (means > 0.01, abs(means) <= 0.01, means < -0.01)
    ]
    expected = np.bincount(np.argmax(regions, axis=0), minlength=3) / 40_000
    result = ss.rank({"a": gains, "b": np.zeros(12)}, higher_is_better=True).bayesian(0.01)
    np.testing.assert_allclose(result.iloc[0, 2:].astype(float), expected, atol=0.02)
