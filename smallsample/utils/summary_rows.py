"""The one rule for summary rows: totals, subtotals, statistics and footers among the data.

A row's label may name a statistic, and its values may equal that statistic of other rows. If both
clearly hold, the row is a summary. If only one does, the row is ambiguous, and the user decides.
The rule sees only labels and values, so every command, file format and Python function shares it.
"""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd

from smallsample.errors import InputError, format_list
from smallsample.utils.arrays import Bools, Floats, Ints
from smallsample.utils.column_types import quote_argument
from smallsample.utils.labels import as_text


class LabelRule(NamedTuple):
    """A type of label, and the statistics that a row with such a label may hold.

    An "explicit" label is evidence by itself. A "secondary" one, such as SD (also a state) or Max
    (also a name), is so beside an explicit one. A "weak" one often names data too.
    """

    pattern: str
    statistics: tuple[str, ...]
    strength: Literal["explicit", "secondary", "weak"] = "explicit"


_TOTAL = r"(?:grand |sub[ -]?)?(?:totals?|totale|totaal|sum|summe|gesamt|insgesamt|total général)"
_MEAN = r"(?:mean|average|avg|mittelwert|moyenne)"
_TOTAL_WORD = rf".*(?:total|\b{_TOTAL}\b).*"
_ALL_WORD = r"(?:overall|all)(?:\W.*)?|combined"
_MEAN_WORD = rf"(?:{_MEAN}|median)[\W_].*|.*[\W_](?:{_MEAN}|median)|geomean"
_TOTAL_RULE = LabelRule(rf"{_TOTAL}(?: *[:(].*)?", ("sum", "mean"))
_WEAK_RULE = LabelRule(f"{_TOTAL_WORD}|{_ALL_WORD}|{_MEAN_WORD}", ("sum", "mean"), "weak")
_BLANK_RULE = LabelRule("", ("sum", "mean"), "weak")
_RULES = (
    _TOTAL_RULE,
    LabelRule(_MEAN, ("mean",)),
    LabelRule(r"median", ("median",)),
    LabelRule(r"sd|std|st(?:d|andard)?\.? ?dev(?:iation)?", ("std", "population_std"), "secondary"),
    LabelRule(r"sem|stderr|st(?:d|andard)\.? error", ("sem",), "secondary"),
    LabelRule(r"min|minimum", ("min",), "secondary"),
    LabelRule(r"max|maximum", ("max",), "secondary"),
    _WEAK_RULE,
)

# Further labels that are evidence in one type of table. Their statistics need no other rows.
SCORE_FOOTERS = (
    LabelRule(rf"(?:(?:{_MEAN}|friedman|overall)[\W_]*)?rank(?:s|ing)?", ("ranks",)),
    LabelRule(r"all|overall", ("sum", "mean")),
    LabelRule(
        r"(?:(?:no|number)\W+(?:of )?)?(?:wins|losses|ties|best)|w(?:ins?)?/\w+(?:/\w+)?"
        r"|p\W?values?|count",
        (),
    ),
)
COST_FOOTERS = (
    LabelRule(r"prob(?:abilit(?:y|ies))?(?: of .*)?|priors?|likelihood|chance|p\(.*", ()),
)
# For the columns of a matrix of counts, which are checked as the rows of its transpose.
MARGIN_COLUMNS = (
    LabelRule(_TOTAL_WORD + "|all", ("sum",)),
    LabelRule(
        r"(?-i:num[A-Z]\w+|n[A-Z][A-Za-z]+s)|(?:num|number)[\W_].*|richness", ("size", "nonzero")
    ),
)

SUMMARY_LABEL_PATTERN = "|".join(rule.pattern for rule in _RULES)
# A quick test of raw text: without one of these words, it has no total, mean or median.
SUMMARY_WORD_PATTERN = rf"(?i)total|\b(?:{_TOTAL}|{_MEAN}|median|overall|all|combined)\b"
_MAX_CHANCE_FREE_ROWS = 10  # among more rows of a weak type, a few matches are due to chance
_SAMPLE_ROWS = 2000
_MAX_DECIMALS = 9


@dataclass(frozen=True)
class SummaryRows:
    """Disjoint masks of the `certain` and the `ambiguous` rows, with `labels` as COL=VALUE."""

    certain: Bools
    ambiguous: Bools
    labels: pd.Series

    def resolve_rows(
        self, cells: pd.DataFrame, choice: str | None, noun: str = "row"
    ) -> tuple[Bools, list[str]]:
        """Return the mask of the rows of `cells` to drop, and the notes that report them.

        Ambiguous rows raise `InputError` unless `choice` is "drop". `noun` is what a row is called.
        """
        if self.ambiguous.any() and choice != "drop":
            rows = cells[self.ambiguous]
            text = format_list([cell for cell in as_text(rows.iloc[0]) if cell], 6)[:100]
            others = f", as may {noun} {format_list(rows.index[1:], 6)}" if len(rows) > 1 else ""
            exclusion = self.labels[self.ambiguous].iloc[0] or "COL=VALUE"
            remedy = f"leave such rows out with --exclude {quote_argument(exclusion[:100])}, or "
            raise InputError(
                f"{noun} {rows.index[0]} ({text}) may sum up other {noun}s or be a footer{others}, "
                f"but its label and its numbers do not both say so; {remedy * (noun == 'row')}"
                "use --summary-rows drop or --summary-rows keep (in Python, summary_rows=)"
            )
        is_dropped = self.certain | self.ambiguous
        if not is_dropped.any():
            return is_dropped, []
        if is_dropped.all():
            raise InputError(f"every {noun} is named like a summary; use --summary-rows keep")
        names = format_list(cells.index[is_dropped])
        if is_dropped.sum() == 1:
            return is_dropped, [f"{noun} {names} sums up other {noun}s and is left out"]
        return is_dropped, [f"{noun}s {names} sum up other {noun}s and are left out"]


def match_labels(pattern: str, cells: pd.Series) -> Bools:
    """Match the text `cells` against `pattern`, ignoring case and surrounding punctuation."""
    return np.asarray(cells.str.fullmatch(rf"\W*(?:{pattern})\W*", case=False), bool)


@dataclass(frozen=True)
class _Candidates:
    """The classification of each row by its labels alone.

    `rule_indices` has each row's index into `rules`, or -1 for a data row. `column_indices` has the
    position in `labels` of the deciding label, and `names` its text.
    """

    labels: pd.DataFrame
    rules: tuple[LabelRule, ...]
    rule_indices: Ints
    column_indices: Ints
    names: pd.Series
    is_unlabelled: Bools
    follows_label: Bools

    @classmethod
    def from_labels(
        cls, labels: pd.DataFrame, footers: tuple[LabelRule, ...], categorical: bool
    ) -> _Candidates:
        """Classify the rows. The leftmost label that is not weak takes precedence."""
        rules, row_count = (*footers, *_RULES, _BLANK_RULE), len(labels)
        pattern = "|".join(rule.pattern for rule in rules[:-1])
        rule_indices, column_indices = np.full(row_count, -1), np.zeros(row_count, int)
        names = np.full(row_count, "", object)
        follows_label, has_label = np.zeros((2, row_count), bool)
        texts = {
            index: as_text(cells)
            for index, (_, cells) in enumerate(labels.items())
            if _has_words(cells)
        }
        for index, text in texts.items():
            rows = np.flatnonzero(match_labels(pattern, text))
            if rows.size:
                codes, values = text.iloc[rows].factorize()
                matches = [match_labels(rule.pattern, values) for rule in rules[:-1]]
                new_indices, old_indices = np.argmax(matches, axis=0)[codes], rule_indices[rows]
                weak = rules.index(_WEAK_RULE)
                is_stronger = (old_indices < 0) | ((old_indices == weak) & (new_indices < weak))
                rows = rows[is_stronger]
                rule_indices[rows], column_indices[rows] = new_indices[is_stronger], index
                names[rows] = text.iloc[rows]
                for earlier in (texts[other] for other in texts if other < index):
                    is_name = (earlier != "") & (categorical or ~earlier.duplicated(keep=False))
                    follows_label[rows] |= is_name.to_numpy()[rows]
        for index, (_, cells) in enumerate(labels.items()):
            if index in texts or not texts:
                is_empty = cells.isna().to_numpy() | cells.isin([""]).to_numpy(bool)
                has_label |= ~is_empty
                if 0 < 2 * is_empty.sum() <= row_count:
                    rows = np.flatnonzero(is_empty & (rule_indices < 0))
                    rule_indices[rows], column_indices[rows] = len(rules) - 1, index
        series = pd.Series(names, dtype=object, copy=False)
        is_unlabelled = ~has_label & (rule_indices >= 0)
        return cls(
            labels, rules, rule_indices, column_indices, series, is_unlabelled, follows_label
        )

    def select_rows(self, rules: Collection[LabelRule]) -> Bools:
        """Return the mask of the rows whose label follows one of `rules`."""
        return np.array([rule in rules for rule in self.rules] + [False])[self.rule_indices]

    def select_strength(self, strength: str) -> Bools:
        """Return the mask of the rows whose label has this `strength`."""
        return self.select_rows([rule for rule in self.rules if rule.strength == strength])

    def select_names(self, pattern: str) -> Bools:
        """Return the mask of the rows whose deciding label matches `pattern`."""
        rows = self.rule_indices >= 0
        rows[rows] = match_labels(pattern, self.names[rows].astype(str))
        return rows

    def build_result(self, certain: Bools, ambiguous: Bools) -> SummaryRows:
        """Return the masks, with the argument of --exclude for the first ambiguous row."""
        ambiguous, arguments = ambiguous & ~certain, self.names.copy()
        if ambiguous.any() and self.labels.shape[1]:
            row = int(ambiguous.argmax())
            cell = as_text(self.labels.iloc[[row], self.column_indices[row]])
            arguments.iloc[row] = f"{cell.name}={cell.iloc[0]}"
        return SummaryRows(certain, ambiguous, arguments)


def _has_words(cells: pd.Series) -> bool:
    """Return whether `cells` hold any text that is not a number."""
    if pd.api.types.infer_dtype(cells) not in ("string", "categorical", "mixed", "mixed-integer"):
        return False
    return any(as_text(part).str.contains(r"[^-+\d.,%eE]").any() for part in (cells[:100], cells))


def find_summary_rows(
    labels: pd.DataFrame,
    values: Floats,
    *,
    categorical: bool = False,
    footers: tuple[LabelRule, ...] = (),
    by: pd.DataFrame | None = None,
    word_list: bool = False,
) -> SummaryRows:
    """Find the rows that summarize other rows of a table of counts, scores or costs.

    Parameters
    ----------
    labels : DataFrame of shape (n_rows, n_label_columns)
        The columns that describe the rows.
    values : ndarray of shape (n_rows, n_columns)
        The numbers, with NaN for cells that hold none.
    categorical : bool, default=False
        Whether a label such as "average" may be a rating, as in a table of counts.
    footers : tuple of LabelRule, default=()
        Further labels that are evidence in this table.
    by : DataFrame, optional
        The columns by which the caller adds rows up. A label that contains "total" is ambiguous if
        its row would be added to rows with another label.
    word_list : bool, default=False
        Whether the labels are words or names, of which "total" may be one. A label is then evidence
        only if its row is as large as all others together, or is a capitalized total at either end.

    Returns
    -------
    SummaryRows
        The certain and the ambiguous rows.

    Examples
    --------
    >>> labels = pd.DataFrame({"shop": ["a", "b", "Total", "Mean"]})
    >>> rows = find_summary_rows(labels, np.array([[1.0], [2.0], [3.0], [9.0]]))
    >>> rows.certain.tolist(), rows.ambiguous.tolist()
    ([False, False, True, False], [False, False, False, True])
    """
    candidates = _Candidates.from_labels(labels, footers, categorical)
    if word_list and (candidates.rule_indices >= 0).any():
        is_evidence = candidates.select_names("(?-i:[A-Z]).*") & candidates.select_names(
            _TOTAL_WORD
        )
        is_evidence[1:-1] = False
        if values.size and len(values) > 3:
            is_evidence |= (2 * values >= np.nansum(values, axis=0)).all(axis=1)
        rule_indices = np.where(is_evidence, candidates.rule_indices, -1)
        candidates = replace(candidates, rule_indices=rule_indices)
    is_blank = candidates.select_rows([_BLANK_RULE])
    if len(values) > _SAMPLE_ROWS and is_blank[:_SAMPLE_ROWS].sum() > _MAX_CHANCE_FREE_ROWS:
        # If the leading empty labels are missing values, so are the others, except at either end.
        head = find_summary_rows(
            labels[:_SAMPLE_ROWS], values[:_SAMPLE_ROWS], categorical=categorical
        )
        if not ((head.certain | head.ambiguous) & is_blank[:_SAMPLE_ROWS]).any():
            candidates.rule_indices[1:-1][is_blank[1:-1]] = -1
    certain, ambiguous = np.zeros((2, len(values)), bool)
    if (candidates.rule_indices >= 0).any():
        certain, ambiguous = _classify_candidates(candidates, values, categorical, by)
    if values.shape[1] > 1:  # the numbers alone
        rows = np.flatnonzero(~certain & ~ambiguous)
        remaining = values[rows] if rows.size < len(values) else values
        ambiguous[rows] = _is_sum_of_others(remaining) | _is_subtotal(remaining)
        if footers in (SCORE_FOOTERS, COST_FOOTERS):
            ambiguous[rows] |= _is_footer_scale(remaining, ranks=footers == SCORE_FOOTERS)
    return candidates.build_result(certain, ambiguous)


def _classify_candidates(
    candidates: _Candidates, values: Floats, categorical: bool, by: pd.DataFrame | None
) -> tuple[Bools, Bools]:
    """Return the masks of the certain and the ambiguous rows among `candidates`."""
    is_candidate = candidates.rule_indices >= 0
    is_explicit = candidates.select_strength("explicit")
    has_total = candidates.select_names(_TOTAL_WORD)
    is_rating = is_explicit & candidates.follows_label & ~has_total  # "oak, average"
    is_explicit &= ~is_rating
    is_explicit |= candidates.select_strength("secondary") & is_explicit.any()
    is_weak = candidates.select_rows([_WEAK_RULE])
    group_codes = None if by is None else _encode_rows(by)

    evidence = _Evidence(candidates, values, group_codes)
    matches, exceeds = evidence.compare_rows(~is_candidate)
    if (is_candidate & ~is_explicit & ~matches).any():
        # These candidates are data, so a true summary includes them. Compare again with them.
        is_edge = is_candidate & ~is_rating & np.isin(np.arange(len(values)), [0, len(values) - 1])
        for excluded in (is_explicit | matches, is_explicit | matches | is_edge):
            if excluded.any():
                matches |= evidence.compare_rows(~excluded, excluded)[0]
    is_footer = np.logical_and.accumulate((is_candidate & ~candidates.follows_label)[::-1])[::-1]
    # Zeros match by chance, and so may a lone SD or Max inside the table.
    matches &= is_explicit | np.nan_to_num(values).any(axis=1) | (is_weak & has_total)
    matches &= is_explicit | is_footer | ~candidates.select_strength("secondary")
    is_blank = candidates.select_rows([_BLANK_RULE]) & ~candidates.is_unlabelled
    for rows in (is_weak, is_blank, candidates.is_unlabelled, is_rating):
        if rows.sum() > _MAX_CHANCE_FREE_ROWS and 2 * matches[rows].sum() < rows.sum():
            matches &= ~rows | _is_sum_of_others(values)

    has_all = has_total | candidates.select_names(_ALL_WORD)
    is_clear = is_weak & has_all & (matches | ~(is_weak & has_all)).all()
    certain = matches & (is_explicit | is_clear | candidates.is_unlabelled)
    ambiguous = is_explicit | matches
    # A weak total needs a further sign: another one matches, most are the largest of their block,
    # it stands at the foot of the table, or it would be added to other rows.
    ambiguous |= has_total & (matches & is_weak).any()
    for rows in (is_weak & has_total, is_weak & has_all & ~has_total):
        ambiguous |= rows & (2 * exceeds[rows].sum() > rows.sum())
    ambiguous |= is_footer & is_weak & (has_total | (not categorical))
    if group_codes is not None and has_total.any():
        names = candidates.names.where(has_total, "")
        ambiguous |= has_total & (names.groupby(group_codes).transform("nunique") > 1).to_numpy()
    return certain, ambiguous


def find_summary_observations(
    labels: pd.DataFrame, outcomes: pd.Series, successes: Collection[str], frequencies: Ints | None
) -> SummaryRows:
    """Find the summaries among observations: rows with a number or nothing as their outcome.

    `successes` holds the lower-case `outcomes` that count as 1, and `frequencies`
    counts the observations that each row stands for.
    """
    candidates = _Candidates.from_labels(labels, (), categorical=True)
    is_candidate = candidates.rule_indices >= 0
    if not is_candidate.any():
        return candidates.build_result(is_candidate, is_candidate)
    codes, uniques = as_text(outcomes).factorize()
    is_numeric = uniques.str.fullmatch(r"[\d.,/% ]*")[codes]
    is_usual = (np.bincount(codes[~is_candidate], minlength=len(uniques)) > 0)[codes]
    is_candidate &= is_numeric
    is_anomalous = is_candidate & ~is_usual
    numbers = pd.to_numeric(uniques.str.replace(",", "."), errors="coerce").to_numpy(float)
    numbers = np.where(uniques.str.lower().isin(successes), 1, numbers)[codes]
    row_counts = np.ones(codes.size) if frequencies is None else frequencies
    sums = np.where(is_candidate, numbers, np.nan_to_num(numbers)) * row_counts

    matches, is_total = np.zeros(codes.size, bool), candidates.select_rows([_TOTAL_RULE])
    for rows in (is_candidate, is_anomalous | (is_candidate & is_total)):
        # A total may count the rows instead of adding their outcomes.
        for summands, eligible in ((sums, rows), (row_counts, is_anomalous)):
            if eligible.any():
                evidence = _Evidence(candidates, np.where(rows, sums, summands)[:, None], None)
                matches |= evidence.compare_rows(~rows, eligible)[0]
    certain = is_anomalous & matches & (row_counts == 1)
    is_blank = candidates.select_rows([_BLANK_RULE])
    ambiguous = is_anomalous & (matches | ~is_blank | candidates.is_unlabelled)
    # A sum of 0 or 1 looks like an outcome, so it is judged with the other rows of its type.
    for rule in (_TOTAL_RULE, _WEAK_RULE, _BLANK_RULE):
        rows = candidates.select_rows([rule]) & is_candidate
        is_trivial = rule is _BLANK_RULE and not sums[rows].any()
        if (certain & rows).any() or (matches[rows].all() and not is_trivial):
            ambiguous |= rows & (matches | is_total)
    return candidates.build_result(certain, ambiguous)


@dataclass(frozen=True)
class _Evidence:
    """The comparison of candidates' `values` with the statistics of blocks of data rows."""

    candidates: _Candidates
    values: Floats
    group_codes: Ints | None

    def _iter_partitions(self, is_data: Bools, rows: Ints) -> Iterator[tuple[Ints, Ints, bool]]:
        """Yield each row's block, the block that it would summarize, and whether that is broad."""
        labels, single_block = self.candidates.labels, np.zeros(is_data.size, int)
        yield single_block, single_block, True
        runs = np.cumsum(is_data & ~np.r_[False, is_data[:-1]])
        yield runs, runs, False  # the data rows above
        yield runs, runs + 1, False  # the data rows below
        if self.group_codes is not None:
            yield self.group_codes, self.group_codes, True
        for index in range(labels.shape[1]):
            codes = _encode_rows(labels.iloc[:, [index]])  # the rows that share this label
            yield codes, codes, labels.shape[1] == 2
            if labels.shape[1] > 2 and index in self.candidates.column_indices[rows]:
                codes = _encode_rows(labels.drop(columns=labels.columns[index]))  # all the others
                yield codes, codes, True

    def compare_rows(self, is_data: Bools, eligible: Bools | None = None) -> tuple[Bools, Bools]:
        """Compare the `eligible` rows, by default all but `is_data`, with the rows `is_data`.

        Returns the mask of those that equal a statistic that their label names, and the mask of
        those that are at least as large as every row of a broad block of three or more.
        """
        candidates, rows = (
            self.candidates,
            np.flatnonzero(~is_data if eligible is None else eligible),
        )
        values, rule_indices = self.values[rows], candidates.rule_indices[rows]
        tolerance = _compute_rounding_tolerance(values)
        is_blank = candidates.select_rows([_BLANK_RULE])[rows]
        allowed = {
            name: np.isin(rule_indices, [i for i, x in enumerate(candidates.rules) if name in x[1]])
            for name in {name for index in set(rule_indices) for name in candidates.rules[index][1]}
        }
        if "mean" in allowed:  # a mean that is rounded to an integer often matches by chance
            allowed["mean"] &= (tolerance < 0.5) | ~allowed.get("sum", np.False_)
            allowed["mean"] &= ~is_blank | candidates.is_unlabelled[rows]
        support, exceeds = np.zeros(rows.size), np.zeros(rows.size, bool)
        if "ranks" in allowed:
            support[allowed.pop("ranks") & _are_mean_ranks(values)] = 2

        data = pd.DataFrame(self.values[is_data])
        for index, (blocks, targets, is_broad) in enumerate(self._iter_partitions(is_data, rows)):
            grouped = data.groupby(blocks[is_data])
            sizes = grouped.size().reindex(targets[rows], fill_value=0).to_numpy()
            if is_broad:
                largest = grouped.max().reindex(targets[rows]).to_numpy()
                exceeds |= (sizes > 2) & (values >= largest).all(axis=1)
            for statistic, is_allowed in allowed.items():
                if statistic == "mean" and index:
                    is_allowed = is_allowed & ~is_blank
                if not is_allowed.any():
                    continue
                if statistic in ("size", "nonzero"):
                    is_counted = (data != 0) | (statistic == "size")
                    expected = is_counted.groupby(blocks[is_data]).sum()
                elif statistic == "population_std":
                    expected = grouped.std(ddof=0)
                else:
                    expected = grouped.agg(statistic)
                error = np.abs(values - expected.reindex(targets[rows]).to_numpy())
                is_close = (error <= tolerance[:, None] + 1e-9 * np.abs(values)) | np.isnan(values)
                is_match = is_allowed & is_close.all(axis=1) & ~np.isnan(values).all(axis=1)
                support = np.maximum(support, is_match * sizes * (1 if index else 2))

        # Equalling a single row counts only if another row of the type matches a larger block.
        is_confirmed = np.isin(rule_indices, rule_indices[support > 1]) & ~is_blank
        masks = np.zeros((2, is_data.size), bool)
        masks[:, rows] = (support > 1) | ((support == 1) & is_confirmed), exceeds
        return masks[0], masks[1]


def _encode_rows(labels: pd.DataFrame) -> Ints:
    """Return an integer for each distinct row of `labels`."""
    codes: Ints = np.zeros(len(labels), np.intp)
    for _, cells in labels.items():
        cell_codes, uniques = (as_text(cells) if cells.dtype == object else cells).factorize()
        codes = pd.factorize(codes * (len(uniques) + 1) + cell_codes)[0]
    return codes


def _compute_rounding_tolerance(values: Floats) -> Floats:
    """Return one unit of the last decimal of each row of `values`, or 0.5 for integers."""
    tolerance = np.full(len(values), 10.0**-_MAX_DECIMALS)
    values = np.nan_to_num(values, posinf=0, neginf=0).clip(-1e15, 1e15)
    for decimals in range(_MAX_DECIMALS - 1, -1, -1):
        is_rounded = (np.abs(np.round(values, decimals) - values) < 1e-12).all(axis=1)
        tolerance[is_rounded] = 10.0**-decimals if decimals else 0.5
    return tolerance


def _is_sum_of_others(values: Floats) -> Bools:
    """Return the mask of the rows that equal the sum of all others, of which three are not zero."""
    with np.errstate(all="ignore"):
        sums = values.sum(axis=0)
        sums = np.nansum(values, axis=0) if np.isnan(sums).any() else sums
        is_sum = np.isclose(values[:, :1], sums[:1] / 2, rtol=1e-12, atol=0).any(axis=1)
        is_sum[is_sum] = np.isclose(values[is_sum], sums / 2, rtol=1e-12, atol=0).all(axis=1)
    return np.asarray(is_sum & (is_sum.any() and sums.any() and values.any(axis=1).sum() > 3))


def _is_subtotal(values: Floats) -> Bools:
    """Mark the rows that each equal the sum of the run above them, if such runs fill the table.

    Two runs must have several rows, and one last row, such as a grand total, may be left over.
    """
    is_subtotal = np.zeros(len(values), bool)
    with np.errstate(all="ignore"):
        # A row equals the sum of the rows from `start` if its residual is `sums_above[start]`.
        sums_above = np.cumsum(values, axis=0) - values
        residuals = sums_above - values
    is_candidate = (values != 0).any(axis=1)
    if not (is_candidate & (residuals == 0).all(axis=1)).any():
        return is_subtotal
    start, long_run_count = 0, 0
    residual_rows, sum_rows = residuals.tolist(), sums_above.tolist()
    for index in np.flatnonzero(is_candidate).tolist():
        if index > start and residual_rows[index] == sum_rows[start]:
            is_subtotal[index] = True
            long_run_count += index - start > 1
            start = index + 1
    return is_subtotal & (long_run_count >= 2 and start >= len(values) - 1)


def _are_mean_ranks(values: Floats) -> Bools:
    """Return the mask of the rows that could be the mean ranks of the columns."""
    count = values.shape[1]
    is_in_range = ((values >= 1) & (values <= count)).all(axis=1)
    return np.asarray(is_in_range & (np.abs(values.mean(axis=1) - (count + 1) / 2) < 0.05))


def _is_footer_scale(values: Floats, ranks: bool) -> Bools:
    """Mark the last row if it holds mean `ranks` or probabilities, and no other cell could."""
    is_footer = np.zeros(len(values), bool)
    if len(values) > 2:
        last, others, upper = values[-1:], values[:-1], values.shape[1]
        if ranks and _are_mean_ranks(last)[0]:
            is_footer[-1] = (others <= 1).all() or (others > upper).all()
        elif not ranks and ((last > 0) & (last < 1)).all() and abs(last.sum() - 1) < 0.011:
            is_footer[-1] = not ((others > 0) & (others < 1)).any() and (np.abs(others) > 1).any()
    return is_footer
