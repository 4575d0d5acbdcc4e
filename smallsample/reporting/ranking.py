"""Sentences and tables that describe a serialized ranking."""

from functools import partial

lazy import pandas as pd

from smallsample.errors import format_list
from smallsample.plotting.charts import CRITICAL_DIFFERENCE_TESTS, RankingData, describe_test
from smallsample.reporting.formatting import format_probability, format_pvalue, format_table

_OMNIBUS_TEST_NAMES = {
    "friedman": "Friedman",
    "iman_davenport": "Iman-Davenport",
    "aligned_ranks": "Aligned ranks",
    "quade": "Quade",
}


def _format_pvalue_clause(pvalue: float, is_exact: bool) -> str:
    return f"{'exact ' if is_exact else ''}p = {format_pvalue(pvalue)}".replace("= >", "> ")


def describe_omnibus_test(ranking: RankingData) -> str:
    """State whether any methods differ. The folds of one data set have no Friedman test."""
    pvalue = (ranking["friedman"] or ranking)["pvalue"]
    differ = "differ" if pvalue <= ranking["alpha"] else "are not shown to differ"
    verdict = f"the {len(ranking['mean_ranks'])} methods {differ}"
    pvalue_text = _format_pvalue_clause(pvalue, ranking.get("exact", False))
    if ranking.get("test_share"):
        return (
            f"Over {ranking['repeats']['most']:,} folds of one data set, {verdict} "
            f"(Nadeau and Bengio's corrected t-test, {pvalue_text})."
        )
    return (
        f"Over {ranking['problems']:,} problem{'s' * (ranking['problems'] > 1)}, {verdict} "
        f"(Friedman's statistic {ranking['friedman']['statistic']:.4g}, {pvalue_text})."
    )


def describe_repeats(ranking: RankingData) -> str | None:
    """Describe how folds, seeds and other repeats were handled, if there are any."""
    if not (repeats := ranking.get("repeats")):
        return None
    if ranking["test_share"]:
        return (
            f"Each fold is taken to test on {100 * ranking['test_share']:.3g}% of the data; "
            "for other splits, give --test-share."
        )
    count_range = " to ".join(
        f"{count:,}" for count in sorted({repeats["fewest"], repeats["most"]})
    )
    column_list = f" ({format_list(repeats['columns'])})" if repeats["columns"] else ""
    problem_list = format_list(repeats["problems"])
    return f"The {count_range} repeats{column_list} of each problem ({problem_list}) are averaged."


def summarize_ranking(ranking: RankingData) -> list[str]:
    """Return the summary: the omnibus test, the best method, the pairwise tests, and caveats."""
    ranks = ranking["mean_ranks"]
    best_rank = min(ranks.values())
    best_methods = [name for name, rank in ranks.items() if rank == best_rank]
    lines = [
        " ".join(filter(None, [describe_omnibus_test(ranking), describe_repeats(ranking)])),
        f"{format_list(best_methods)} {'share' if len(best_methods) > 1 else 'has'} the best mean "
        f"rank, {best_rank:.2f}.",
        f"{_count_separated_pairs(ranking)}.",
    ]
    if ranking["test"] in CRITICAL_DIFFERENCE_TESTS:
        lines[-1] += f" The critical difference is {ranking['critical_difference']:.4f}."
        if _departs_from_critical_difference(ranking):
            lines.append("The verdicts follow the exact p-values, not that approximation.")
    if group_texts := [
        f"{{{format_list(group, 8)}}}" for group in ranking["groups"] + ranking["links"]
    ]:
        lines.append(f"Not separated: {format_list(group_texts, 6)}.")
    lines += _describe_disagreements(ranking)
    if ranking["test"] == "aligned":
        lines.append(
            "The published aligned-ranks p-value is too small; the adjusted one uses the exact "
            "variance."
        )
    return lines


def _describe_disagreements(ranking: RankingData) -> list[str]:
    """Name the pairs on which the test of mean ranks and the Wilcoxon-Holm test disagree."""
    lines = []
    disputed_pairs = [pair for pair in ranking["pairs"] if pair.get("disagrees")]
    for separates, verdict in (
        (True, "separates pairs that mean ranks join"),
        (False, "joins pairs that mean ranks separate"),
    ):
        names = [
            f"{pair['a']} and {pair['b']} ({pair['wins']}/{pair['ties']}/{pair['losses']})"
            for pair in disputed_pairs
            if (pair["wilcoxon_holm"] <= ranking["alpha"]) == separates
        ]
        if names:
            lines.append(f"Wilcoxon-Holm {verdict} (wins/ties/losses): {format_list(names, 6)}.")
    if disputed_pairs:
        lines.append(
            "Mean ranks depend on which other methods take part; Wilcoxon's test looks at the "
            "pair alone."
        )
    return lines


def _count_separated_pairs(ranking: RankingData) -> str:
    pairs = ranking["pairs"]
    significant_count = sum(pair["significant"] for pair in pairs)
    control = "" if ranking["control"] is None else f" with the control {ranking['control']}"
    test = describe_test(ranking)
    return f"Pairs{control} separated by {test}: {significant_count} of {len(pairs)}"


def describe_pair_tests(ranking: RankingData) -> str:
    """Return a clause that counts the pairs which the post-hoc test separates."""
    text = _count_separated_pairs(ranking)
    if ranking["test"] in CRITICAL_DIFFERENCE_TESTS:
        text += f" (the critical difference is {ranking['critical_difference']:.4f})"
    return text


def _departs_from_critical_difference(ranking: RankingData) -> bool:
    ranks, gap = ranking["mean_ranks"], ranking["critical_difference"]
    return ranking.get("exact", False) and any(
        (abs(ranks[pair["a"]] - ranks[pair["b"]]) >= gap) != pair["significant"]
        for pair in ranking["pairs"]
    )


def build_rank_table(ranking: RankingData) -> pd.DataFrame:
    """Tabulate each method's mean rank and the groups that it belongs to."""
    rows = [
        (
            name,
            rank,
            ", ".join(
                str(index + 1) for index, group in enumerate(ranking["groups"]) if name in group
            ),
        )
        for name, rank in ranking["mean_ranks"].items()
    ]
    return format_table(
        pd.DataFrame(rows, columns=["method", "mean_rank", "groups"]), mean_rank=".3f"
    )


def build_omnibus_table(ranking: RankingData) -> pd.DataFrame:
    """Tabulate the four omnibus tests."""
    rows = [
        (
            f"{name} (exact)" if key == "friedman" and ranking.get("exact") else name,
            ranking[key]["statistic"],
            ", ".join(map(str, ranking[key]["df"])),
            ranking[key]["pvalue"],
        )
        for key, name in _OMNIBUS_TEST_NAMES.items()
    ]
    return format_table(
        pd.DataFrame(rows, columns=["test", "statistic", "df", "pvalue"]), pvalue=format_pvalue
    )


def build_pair_table(ranking: RankingData, compact: bool = False) -> pd.DataFrame:
    """Tabulate the pairwise tests. A `compact` table fits a page or a terminal."""
    pairs = pd.DataFrame(ranking["pairs"]).drop(columns="a_leads", errors="ignore")
    if compact:
        counts = pairs[["wins", "ties", "losses"]].astype(str)
        pairs["wins"] = counts["wins"].str.cat(counts[["ties", "losses"]], sep="/")
        pairs = pairs.drop(
            columns=["pvalue", "ties", "losses", "disagrees", "significant"], errors="ignore"
        )
    pvalue_formats = dict.fromkeys(["pvalue", "adjusted", "wilcoxon_holm"], format_pvalue)
    probability_formats = dict.fromkeys(
        ["a_better", "equivalent", "b_better"], partial(format_probability, decimals=3)
    )
    table = format_table(pairs, **pvalue_formats, **probability_formats)
    compact_headers = {
        "adjusted": "adjusted p",
        "wins": "won/tied/lost",
        "mean_difference": "mean a - b",
        "wilcoxon_holm": "Wilcoxon-Holm",
    }
    return table.rename(columns=compact_headers) if compact else table
