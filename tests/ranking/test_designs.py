import itertools

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from matplotlib.figure import Figure
from scipy import stats

import smallsample as ss
from smallsample.plotting.ranking import plot_critical_difference, plot_pair_matrix


def rank_losses(table, **options):
    return ss.rank(table, higher_is_better=False, **options)


def build_fold_table(seed=0, dataset_count=6):
    rows = pd.DataFrame(
        itertools.product("pqrstu"[:dataset_count], range(4)), columns=["data", "fold"]
    )
    scores = np.random.default_rng(seed).normal([0.3, 0.33, 0.4], 0.03, (len(rows), 3))
    return rows.join(pd.DataFrame(scores, columns=list("abc")))


@pytest.mark.parametrize("seed", range(3))
def test_exact_pvalues_match_enumeration(seed):
    table = np.random.default_rng(seed).integers(0, 3, (5, 3)) + np.arange(3)
    ranks = stats.rankdata(table, axis=1)
    sums = np.array(list(itertools.product(*map(itertools.permutations, ranks)))).sum(axis=1)
    observed = ranks.sum(axis=0)
    differences = [abs(a - b) for a, b in itertools.combinations(observed, 2)]
    assert rank_losses(table).pvalue == pytest.approx(
        ((sums**2).sum(axis=1) >= observed @ observed).mean()
    )
    for test, null in ("nemenyi", np.ptp(sums, axis=1)), ("friedman", abs(sums @ [1, -1, 0])):
        expected = [(null >= difference).mean() for difference in differences]
        assert list(rank_losses(table, test=test).pvalues["pvalue"]) == pytest.approx(expected)


@pytest.mark.parametrize("test", ["nemenyi", "friedman", "aligned", "quade", "wilcoxon", "conover"])
def test_four_wins_of_four_are_not_significant(test):
    result = rank_losses({"a": [1.2, 3.3, 2.1, 7.4], "b": [1.9, 3.5, 2.4, 7.5]}, test=test)
    assert [result.pvalue, result.pvalues["adjusted"][0]] == pytest.approx([0.125, 0.125])


def test_wilcoxon_is_exact_on_sixty_problems():
    table = np.random.default_rng(0).normal([0, 1], 1, (60, 2))
    expected = stats.wilcoxon(*table.T, method="exact").pvalue
    assert rank_losses(table, test="wilcoxon").pvalues["pvalue"][0] == pytest.approx(expected)


def test_folds_of_one_dataset_use_corrected_t_test():
    table = build_fold_table(dataset_count=1)
    t = stats.ttest_rel(table.a, table.b).statistic / np.sqrt(1 + 4 / 3)
    long = table.melt(["data", "fold"])
    for result in rank_losses(table), rank_losses(long, long=("data", "variable", "value")):
        assert result.pvalues["pvalue"][0] == pytest.approx(2 * stats.t.sf(abs(t), 3))


@pytest.mark.parametrize("seed", range(8))
def test_equivalent_layouts_agree_and_total_is_dropped(seed):
    table = build_fold_table(seed).sample(frac=1, random_state=seed)
    means = table.groupby("data")[list("abc")].mean()
    with_total_row = pd.concat([means, means.sum().to_frame("Total").T])
    for result in (
        rank_losses(table),
        rank_losses(table.drop(columns="fold")),
        rank_losses(table.set_index(["data", "fold"])),
        rank_losses(table.rename(columns={"fold": "go"}), repeats="go"),
        rank_losses(table.melt(["data", "fold"]), long=("data", "variable", "value")),
        rank_losses(pl.from_pandas(table)),
        rank_losses(pa.Table.from_pandas(table, preserve_index=False)),
        rank_losses(with_total_row, summary_rows="drop"),
    ):
        pd.testing.assert_frame_equal(result.pairs, rank_losses(means).pairs)
    with pytest.warns(UserWarning, match="row Total sums up"):
        rank_losses(with_total_row)


@pytest.mark.parametrize(
    "values", [np.repeat([0.2, 0.3, 0.45], 8), np.repeat([7, 2, 5], 8), 40 + np.sin(range(24))]
)
def test_rejects_design_and_off_scale_columns(values):
    with pytest.raises(ss.InputError, match=r"'x'.*--id"):
        rank_losses(build_fold_table().assign(x=values))


def test_conover_matches_scikit_posthocs_and_plots_draw_on_ax_argument():
    import scikit_posthocs

    table = build_fold_table()[list("abc")]
    result = rank_losses(table, test="conover")
    expected = scikit_posthocs.posthoc_conover_friedman(table, p_adjust="holm")
    np.testing.assert_allclose(result.pvalue_matrix, expected)
    first, second, third = Figure().subplots(3)
    scikit_posthocs.critical_difference_diagram(result.mean_ranks, result.pvalue_matrix, ax=first)
    assert plot_critical_difference(result, second) is second
    cells = plot_pair_matrix(result, third).collections[0].get_array()
    assert (cells[0, 2], cells[2, 0]) == (1, 2)
    assert "&lt;b&gt;" in rank_losses(table.rename(columns={"b": "<b>"}))._repr_html_()
    assert ss.adjust_pvalues(pd.Series({"x": 0.5, "y": 0.01})).to_dict() == {"x": 0.5, "y": 0.02}
