"""The `rank` function and its result, which computes each test on first use."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from smallsample.errors import InputError, build_unknown_name_error
from smallsample.ranking import exact, pairwise, wilcoxon
from smallsample.ranking.columns import Repeats
from smallsample.ranking.corrections import adjust_pvalues, check_correction
from smallsample.ranking.ranks import (
    MIN_PVALUE,
    OmnibusTest,
    RankedLosses,
    compute_differences,
    run_chi_square_test,
    run_f_test,
)
from smallsample.ranking.scores import LongColumns, ScoreMatrix, TableLayout, build_score_matrix
from smallsample.utils.arrays import Floats, Ints
from smallsample.utils.random import create_generator
from smallsample.utils.validation import check_level, check_values

TESTS = ("nemenyi", "bonferroni-dunn", "friedman", "aligned", "quade", "wilcoxon", "conover")
FOLD_TEST = "corrected-t"
FORMAT_VERSION = 1  # of `Ranking.to_dict`
MAX_BAYESIAN_SIZE = 500_000  # pairs times problems
_POSTERIOR_DRAW_COUNT = 10_000
_DRAW_BATCH_SIZE = 2**20  # draws times problems
_DEPENDENT_FOLDS_MESSAGE = (
    "the rows are folds of one data set, and {} needs independent problems; leave it out, or "
    "take each row as a problem with --repeat none (repeats=False)"
)


@dataclass(frozen=True, repr=False)
class Ranking:
    """Mean ranks and significance tests, as returned by `rank`. Rank 1 is best.

    Each test is computed when it is first accessed.

    Attributes
    ----------
    methods : sequence of str
        The names of the methods, in the order of the table.
    scores : RankedLosses
        The scores after averaging repeats, negated if `higher_is_better`, and their ranks.
    higher_is_better : bool
        The direction of the original scores.
    alpha : float
        The significance level.
    test, adjust : str
        The post-hoc test and the multiple-comparison correction that are used.
    control : str or None
        The method that all others are compared with, or None for all pairs.
    df : float
        Degrees of freedom of Nemenyi's test.
    rope : float or None
        The region of practical equivalence for the Bayesian columns of `pairs`.
    asymptotic : bool
        Whether small tables get asymptotic p-values too.
    repeats : Repeats or None
        How repeated scores were handled, if there were any.
    test_share : float or None
        For the folds of one data set, the proportion of it in each test set.
    dropped : int
        The number of problems that were dropped for a missing score.

    Examples
    --------
    >>> ranking = rank({"a": [1] * 6, "b": [2] * 6, "c": [3] * 6}, higher_is_better=False)
    >>> ranking.mean_ranks.to_dict()
    {'a': 1.0, 'b': 2.0, 'c': 3.0}
    >>> ranking.pvalues["significant"].tolist()  # a-b, a-c, b-c
    [False, True, False]
    """

    methods: Sequence[str]
    scores: RankedLosses
    higher_is_better: bool
    alpha: float
    test: str
    adjust: str
    control: str | None
    df: float
    rope: float | None
    asymptotic: bool = False
    repeats: Repeats | None = None
    test_share: float | None = None
    dropped: int = 0

    def __repr__(self) -> str:
        """Show the mean ranks and the omnibus p-value."""
        ranks = ", ".join(f"{name}: {value:.3g}" for name, value in self.mean_ranks.items())
        test = FOLD_TEST if self.test_share else "Friedman"
        return f"Ranking({ranks}; {test} p = {self.pvalue:.3g})"

    def _repr_html_(self) -> str:
        ranks = self.mean_ranks.sort_values(kind="stable").to_frame()
        tables = [ranks.to_html(max_rows=40), self.pvalues.to_html(index=False, max_rows=45)]
        averaged = "; repeats averaged" if self.repeats and not self.test_share else ""
        rows = f"{len(self.scores.losses):,} {'folds' if self.test_share else 'problems'}"
        test = "Corrected resampled t-test" if self.test_share else "Friedman's test"
        return (
            f"<p>{test} over {rows}{averaged}: p = {self.pvalue:.3g}. "
            f"Pairs by the {self.test} test, alpha = {self.alpha:g}.</p>{''.join(tables)}"
        )

    @property
    def exact(self) -> bool:
        """Whether Friedman's test and the rank-based post-hoc tests have exact p-values."""
        return not self.asymptotic and exact.is_tractable(*self.scores.losses.shape)

    @property
    def pvalue(self) -> float:
        """The omnibus p-value: Friedman's or, for folds, the smallest Bonferroni-adjusted one."""
        if self.test_share:
            return min(1.0, float(self.pvalues["pvalue"].min()) * len(self._pair_indices))
        return self.friedman.pvalue

    @cached_property
    def mean_ranks(self) -> pd.Series:
        """The mean rank of each method, in the order of the table."""
        means = pairwise.compute_column_means(self.scores.ranks)
        return pd.Series(means, index=list(self.methods), name="mean_rank")

    @cached_property
    def friedman(self) -> OmnibusTest:
        """Friedman's test, corrected for ties. A small table's p-value is exact."""
        test = run_chi_square_test(self.scores.ranks)
        if self.exact:
            return replace(test, pvalue=exact.compute_friedman_pvalue(self.scores.ranks))
        return test

    @cached_property
    def iman_davenport(self) -> OmnibusTest:
        """Iman and Davenport's F form of Friedman's test."""
        return run_f_test(self.scores.ranks)

    @cached_property
    def aligned_ranks(self) -> OmnibusTest:
        """Friedman's aligned-ranks test."""
        return run_chi_square_test(self.scores.aligned)

    @cached_property
    def quade(self) -> OmnibusTest:
        """Quade's test."""
        return run_f_test(self.scores.quade)

    @cached_property
    def critical_difference(self) -> float:
        """The smallest significant difference of mean ranks.

        It is Bonferroni-Dunn's with that test or with a control, and otherwise Nemenyi's. The other
        tests do not use it.
        """
        if self.control is not None or self.test == "bonferroni-dunn":
            z = -special.ndtri(self.alpha / (2 * len(self._pair_indices)))
            return float(z * self._standard_error)
        critical_range = pairwise.compute_critical_range(self.alpha, len(self.methods), self.df)
        return float(critical_range / 2**0.5 * self._standard_error)

    @cached_property
    def pvalues(self) -> pd.DataFrame:
        """The post-hoc test, with a row per pair: `a`, `b`, `pvalue`, `adjusted`, `significant`.

        Nemenyi's p-value already accounts for all pairs. For aligned ranks, `pvalue` is the
        published one, which is too small; `adjusted` uses the exact variance and holds its level.
        """
        reported = unadjusted = self._compute_unadjusted_pvalues()
        if self.test == "aligned":
            ranks = self.scores.aligned
            standard_error = pairwise.compute_published_aligned_standard_error(*ranks.shape)
            reported = self._compute_z_test_pvalues(ranks, standard_error)
        adjusted = self._adjust_pvalues(unadjusted, self.adjust)
        if self.test == "conover" and self.exact and self.friedman.pvalue > self.alpha:
            # Conover's test is valid only after Friedman's has rejected.
            adjusted = np.maximum(adjusted, self.friedman.pvalue)
        a, b = np.array(self.methods, dtype=object)[self._pair_indices.T]
        columns = {"pvalue": np.maximum(reported, MIN_PVALUE), "adjusted": adjusted}
        return pd.DataFrame({"a": a, "b": b, **columns, "significant": adjusted <= self.alpha})

    @property
    def pvalue_matrix(self) -> pd.DataFrame:
        """The adjusted p-values as a square frame, for scikit-posthocs. Untested pairs have 1."""
        matrix, (a, b) = np.ones((len(self.methods),) * 2), self._pair_indices.T
        matrix[a, b] = matrix[b, a] = self.pvalues["adjusted"]
        return pd.DataFrame(matrix, list(self.methods), list(self.methods))

    @cached_property
    def pairs(self) -> pd.DataFrame:
        """`pvalues`, with statistics that do not depend on the other methods in the table.

        They are the `wins`, `ties` and `losses` of a, the `mean_difference` a - b, the
        `wilcoxon_holm` p-value, and whether that test `disagrees` with the test on ranks.
        """
        statistics = self._pair_statistics
        wilcoxon_holm = self._adjust_pvalues(statistics.wilcoxon_pvalue, "holm")
        mean = statistics.mean_difference
        table = self.pvalues.assign(
            wins=statistics.wins,
            ties=len(self.scores.losses) - statistics.wins - statistics.losses,
            losses=statistics.losses,
            mean_difference=(-mean if self.higher_is_better else mean) + 0.0,  # avoids -0.0
            wilcoxon_holm=wilcoxon_holm,
            disagrees=self._test_pairs_by_ranks() != (wilcoxon_holm <= self.alpha),
        )
        if self.test_share:  # Wilcoxon's test would treat the folds as independent
            table = table.drop(columns=["wilcoxon_holm", "disagrees"])
        return table if self.rope is None else table.join(self.bayesian(self.rope).iloc[:, 2:])

    @property
    def groups(self) -> list[list[str]]:
        """Runs of two or more methods, best first, in which no pair differs significantly."""
        return self._groups_and_links[0]

    @property
    def links(self) -> list[list[str]]:
        """Pairs that do not differ significantly, but that no group contains."""
        return self._groups_and_links[1]

    def bayesian(self, rope: float, seed: int = 0) -> pd.DataFrame:
        """Run the Bayesian signed-rank test on each pair.

        Parameters
        ----------
        rope : float
            Region of practical equivalence: scores within `rope` of each other are equivalent.
        seed : int, default=0
            Seed of the 10,000 posterior draws.

        Returns
        -------
        DataFrame
            A row per pair: `a`, `b`, and the probabilities `a_better`, `equivalent`, `b_better`.

        References
        ----------
        Benavoli, A., Corani, G., Demšar, J. and Zaffalon, M. (2017). Time for a change: a tutorial
        for comparing multiple classifiers through Bayesian analysis. Journal of Machine Learning
        Research, 18.

        Examples
        --------
        >>> ranking = rank({"a": [1] * 20, "b": [2] * 20}, higher_is_better=False)
        >>> ranking.bayesian(rope=0.1)["a_better"].round(2).tolist()
        [1.0]
        """
        check_values(0 <= rope < np.inf, "rope", rope, "must be 0 or more")
        if self.test_share:
            raise InputError(_DEPENDENT_FOLDS_MESSAGE.format("the Bayesian signed-rank test"))
        losses = self.scores.losses
        if (size := len(self._pair_indices) * len(losses)) > MAX_BAYESIAN_SIZE:
            raise InputError(
                f"the Bayesian test takes {MAX_BAYESIAN_SIZE:,} pairs x problems, not {size:,}; "
                "name a control"
            )
        batch_count = -(-_POSTERIOR_DRAW_COUNT * len(losses) // _DRAW_BATCH_SIZE)
        draw_count = -(-_POSTERIOR_DRAW_COUNT // batch_count)
        rows = []
        for a, b in self._pair_indices:
            difference, _ = compute_differences(losses[:, a], losses[:, b])
            rng = create_generator(seed)
            batches = [
                pairwise.run_bayesian_signed_rank_test(-difference, rope, rng, draw_count)
                for _ in range(batch_count)
            ]
            rows.append(np.mean(batches, axis=0))
        probabilities = pd.DataFrame(rows, columns=["a_better", "equivalent", "b_better"])
        return self.pvalues[["a", "b"]].join(probabilities)

    def to_dict(self, *, all_tests: bool = True) -> dict[str, Any]:
        """Convert the ranking to built-in types, from which summaries and figures are made.

        Parameters
        ----------
        all_tests : bool, default=True
            If False, Friedman's is the only omnibus test, which saves time on large tables.

        Returns
        -------
        dict
            The options, mean ranks, omnibus tests, groups and pairs.
        """
        omnibus = ["friedman", *(["iman_davenport", "aligned_ranks", "quade"] if all_tests else [])]
        return {
            "format_version": FORMAT_VERSION,
            "problems": 1 if self.test_share else len(self.scores.losses),
            "repeats": asdict(self.repeats) if self.repeats else None,
            "test_share": self.test_share,
            "exact": self.exact and not self.test_share,
            "pvalue": self.pvalue,
            "higher_is_better": self.higher_is_better,
            "alpha": self.alpha,
            "test": self.test,
            "adjust": self.adjust,
            "control": self.control,
            "rope": self.rope,
            "mean_ranks": self.mean_ranks.sort_values(kind="stable").to_dict(),
            **{name: None if self.test_share else asdict(getattr(self, name)) for name in omnibus},
            "critical_difference": self.critical_difference,
            "groups": self.groups,
            "links": self.links,
            "pairs": self.pairs.assign(a_leads=self._compute_effects() < 0).to_dict("records"),
        }

    @property
    def _standard_error(self) -> float:
        return pairwise.compute_rank_standard_error(*self.scores.losses.shape)

    @cached_property
    def _pair_indices(self) -> Ints:
        """The method indices of the compared pairs, with shape (pairs, 2)."""
        method_count = len(self.methods)
        if self.control is None:
            return np.column_stack(np.triu_indices(method_count, 1))
        control = self.methods.index(self.control)
        return np.array([(control, other) for other in range(method_count) if other != control])

    @cached_property
    def _z_scores(self) -> Floats:
        return pairwise.compute_z_scores(
            self.scores.ranks, self._pair_indices, self._standard_error
        )

    @cached_property
    def _pair_statistics(self) -> wilcoxon.PairStatistics:
        is_small = len(self.scores.losses) <= wilcoxon.MAX_EXACT_PROBLEMS
        is_exact = is_small and not self.asymptotic and not self.test_share
        return wilcoxon.compare_pairs(self.scores.losses, self._pair_indices, is_exact)

    @property
    def _test_ranks(self) -> Floats:
        """The ranks that `test` compares."""
        if self.test == "aligned":
            return self.scores.aligned
        return self.scores.quade if self.test == "quade" else self.scores.ranks

    @cached_property
    def _groups_and_links(self) -> tuple[list[list[str]], list[list[str]]]:
        nonsignificant = np.zeros((len(self.methods),) * 2, dtype=bool)
        nonsignificant[tuple(self._pair_indices.T)] = ~self.pvalues["significant"].to_numpy()
        order = np.argsort(self.mean_ranks.to_numpy(), kind="stable")
        symmetric = (nonsignificant | nonsignificant.T)[np.ix_(order, order)]
        runs, links = pairwise.find_nonsignificant_groups(symmetric)
        names = [self.methods[index] for index in order]
        return [[names[i] for i in run] for run in runs], [[names[i], names[j]] for i, j in links]

    def _adjust_pvalues(self, pvalues: Floats, correction: str) -> Floats:
        return np.asarray(adjust_pvalues(np.maximum(pvalues, MIN_PVALUE), correction, self.alpha))

    def _compute_unadjusted_pvalues(self) -> Floats:
        """Compute the p-value of `test` for each pair."""
        ranks, pairs = self._test_ranks, self._pair_indices
        if self.test_share:
            return pairwise.compute_corrected_t_pvalues(self.scores.losses, pairs, self.test_share)
        match self.test:
            case "nemenyi" if self.exact and self.df == np.inf:
                return exact.compute_range_pvalues(ranks, pairs)
            case "nemenyi":
                ranges = self._z_scores * 2**0.5
                return pairwise.compute_studentized_range_tail(ranges, len(self.methods), self.df)
            case "wilcoxon":
                return self._pair_statistics.wilcoxon_pvalue
            case "conover":
                return pairwise.compute_conover_pvalues(ranks, pairs)
            case _ if self.exact:
                return exact.compute_pair_pvalues(ranks, pairs)
            case "aligned" | "quade":
                standard_error = pairwise.compute_permutation_standard_error(ranks)
                return self._compute_z_test_pvalues(ranks, standard_error)
            case _:
                return self._compute_z_test_pvalues(ranks, self._standard_error)

    def _compute_z_test_pvalues(self, ranks: Floats, standard_error: float) -> Floats:
        z_scores = pairwise.compute_z_scores(ranks, self._pair_indices, standard_error)
        return pairwise.compute_normal_pvalues(z_scores)

    def _test_pairs_by_ranks(self) -> Any:
        """Mark the significant pairs by `test`, or by the default test if that is Wilcoxon's."""
        if self.test != "wilcoxon":
            return self.pvalues["significant"]
        if self.exact:
            test, adjust = _resolve_test(None, None, self.control)
            return replace(self, test=test, adjust=adjust).pvalues["significant"]
        return self._z_scores * self._standard_error >= self.critical_difference

    def _compute_effects(self) -> Floats:
        """Compute the signed statistic of `test` for each pair. It is negative if a is better."""
        if self.test == "wilcoxon":
            return self._pair_statistics.signed_rank_sum
        values = self.scores.losses if self.test_share else self._test_ranks
        means = pairwise.compute_column_means(values)
        return np.asarray(means[self._pair_indices[:, 0]] - means[self._pair_indices[:, 1]])


def rank(
    table: Any,
    *,
    higher_is_better: bool,
    alpha: float = 0.05,
    test: str | None = None,
    adjust: str | None = None,
    control: str | None = None,
    df: str = "infinite",
    rope: float | None = None,
    long: LongColumns | None = None,
    methods: Sequence[str] | None = None,
    drop_missing: bool = False,
    repeats: str | Sequence[str] | bool | None = None,
    test_share: float | None = None,
    asymptotic: bool = False,
    summary_rows: str | None = None,
) -> Ranking:
    """Rank methods over problems, and test which of them differ.

    Rows of the same problem are averaged. If the rows are the folds of one data set, pairs get the
    corrected resampled t-test.

    Parameters
    ----------
    table : DataFrame, mapping or array_like
        Scores, with a row per problem and a column per method, unless `long` is given.
    higher_is_better : bool
        True for a score such as accuracy, and False for a loss.
    alpha : float, default=0.05
        Significance level.
    test : str, optional
        Post-hoc test: 'nemenyi', 'bonferroni-dunn', 'friedman', 'aligned', 'quade', 'wilcoxon',
        'conover', or 'corrected-t' for folds. The default is 'friedman' if `adjust` is given, else
        'bonferroni-dunn' if `control` is given, else 'nemenyi'.
    adjust : str, optional
        Multiple-comparison correction, as in `adjust_pvalues`. The default is 'holm' for tests that
        have no correction of their own.
    control : str, optional
        The method to compare all others with. By default, all pairs are compared.
    df : {'infinite', 'scmamp'}, default='infinite'
        Degrees of freedom of Nemenyi's test. 'scmamp' is k(N - 1), for k methods and N problems.
    rope : float, optional
        Region of practical equivalence. It adds the Bayesian signed-rank test to `Ranking.pairs`.
    long : tuple of (str or sequence of str, str, str), optional
        The problem, method and score columns of a table with one row per score.
    methods : sequence of str, optional
        The methods to rank. By default, all are ranked.
    drop_missing : bool, default=False
        Whether to drop the problems that lack a score, in place of raising `InputError`.
    repeats : str, sequence of str or False, optional
        Columns that number the repeats of a problem, in addition to those with a name such as
        ``fold`` or ``seed``. With False, each row is a separate problem.
    test_share : float, optional
        For folds, the proportion of the data in each test set. The default is 1 / number of folds.
    asymptotic : bool, default=False
        Whether to use asymptotic p-values for small tables too, which otherwise get exact ones.
    summary_rows : {'drop', 'keep'}, optional
        What to do with rows that may be totals, means or footers. By default, a row whose label and
        scores both say so is dropped with a warning, and any other raises `InputError`.

    Returns
    -------
    Ranking
        The mean ranks, omnibus tests and pairwise comparisons.

    References
    ----------
    Demšar, J. (2006). Statistical comparisons of classifiers over multiple data sets. Journal of
    Machine Learning Research, 7.

    Nadeau, C. and Bengio, Y. (2003). Inference for the generalization error. Machine Learning, 52.

    Examples
    --------
    >>> rank({"a": [1] * 6, "b": [2] * 6, "c": [3] * 6}, higher_is_better=False).groups
    [['a', 'b'], ['b', 'c']]
    """
    check_level(alpha, "alpha")
    if higher_is_better not in (True, False):
        raise InputError(f"higher_is_better must be True or False, not {higher_is_better!r}")
    if df not in ("infinite", "scmamp"):
        raise build_unknown_name_error("df", df, ["infinite", "scmamp"])
    if summary_rows not in (None, "drop", "keep"):
        raise build_unknown_name_error("choice for summary_rows", summary_rows, ["drop", "keep"])
    layout = TableLayout(long, methods, _parse_repeats(repeats), drop_missing, summary_rows)
    matrix = build_score_matrix(table, layout)
    row_count, method_count = matrix.values.shape
    if control is not None and control not in matrix.methods:
        raise build_unknown_name_error("control", control, matrix.methods)
    test_share = _resolve_test_share(matrix, test, test_share)
    if test_share is None:
        test, adjust = _resolve_test(test, adjust, control)
    else:
        test, adjust = FOLD_TEST, adjust or "holm"
    check_correction(adjust, method_count if control is None else None)
    return Ranking(
        methods=matrix.methods,
        scores=RankedLosses(-matrix.values if higher_is_better else matrix.values),
        higher_is_better=bool(higher_is_better),
        alpha=alpha,
        test=test,
        adjust=adjust,
        control=control,
        df=method_count * (row_count - 1) if df == "scmamp" and row_count > 1 else np.inf,
        rope=rope,
        asymptotic=asymptotic,
        repeats=matrix.repeats,
        test_share=test_share,
        dropped=matrix.dropped,
    )


def _parse_repeats(repeats: str | Sequence[str] | bool | None) -> list[str] | None:
    """Convert `repeats` to column names: [] for False, and None to detect them by name."""
    if repeats is None or isinstance(repeats, bool):
        return [] if repeats is False else None
    return [repeats] if isinstance(repeats, str) else list(repeats)


def _resolve_test_share(
    matrix: ScoreMatrix, test: str | None, test_share: float | None
) -> float | None:
    """Return the test proportion if `matrix` holds folds, else None. Check that `test` suits it."""
    if not (matrix.repeats and matrix.repeats.folds):
        if test == FOLD_TEST or test_share is not None:
            raise InputError(
                "the corrected t-test is for the folds of one data set; name their column with "
                "--repeat (repeats=)"
            )
        return None
    if test not in (None, FOLD_TEST):
        raise InputError(_DEPENDENT_FOLDS_MESSAGE.format(f"the {test} test"))
    if len(matrix.values) < 2:
        raise InputError("the corrected t-test needs two folds with every method's score; got 1")
    test_share = 1 / matrix.repeats.folds if test_share is None else test_share
    check_level(test_share, "test_share")
    return test_share


def _resolve_test(test: str | None, adjust: str | None, control: str | None) -> tuple[str, str]:
    """Apply the defaults of `test` and `adjust` for independent problems, and validate them."""
    test = test or ("friedman" if adjust else "nemenyi" if control is None else "bonferroni-dunn")
    if test not in TESTS:
        raise build_unknown_name_error("test", test, [*TESTS, FOLD_TEST])
    built_in_correction = {"nemenyi": "none", "bonferroni-dunn": "bonferroni"}.get(test)
    if built_in_correction and adjust not in (None, built_in_correction):
        raise InputError(
            f"the {test} test has its own correction; for {adjust}, use the friedman test"
        )
    if test == "nemenyi" and control is not None:
        raise InputError("the nemenyi test is for all pairs; with a control, use bonferroni-dunn")
    return test, adjust or built_in_correction or "holm"
