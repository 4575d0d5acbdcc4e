"""The sentences of `estimate --best`, which recommend a group in each stratum."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from smallsample.rates.arguments import format_parent_labels
from smallsample.rates.model import RateModel
from smallsample.rates.more_trials import (
    DECISIVE_PROBABILITY,
    estimate_more_trials,
    find_sequential_winners,
)
from smallsample.rates.ratios import RatioModel
from smallsample.rates.sequential import SEQUENTIAL, Counts
from smallsample.reporting.formatting import format_level, format_probability
from smallsample.utils.arrays import Bools, Floats, Ints

_MAX_LISTED_STRATA = 6  # more strata than this are counted instead of listed
_DECISION_PROBABILITIES = (0.5, 0.8)  # for which the further trials are estimated


@dataclass(frozen=True)
class BestGroupSummary:
    """The recommendations for one class, from its `model` and two of its output columns.

    `get_group_name` takes a row index. With `design_effects`, a row's further trials are converted
    from effective trials to observations. Without `plans_trials`, they are not estimated.
    """

    model: RateModel
    p_best: Floats
    expected_loss: Floats
    get_group_name: Callable[[int], str]
    design_effects: Floats | None = None
    plans_trials: bool = True

    def describe(self) -> list[str]:
        """Recommend the group with the least expected loss in each stratum."""
        predictors, chosen_rows = self.model.predictors, self._chosen_rows
        if not chosen_rows.size:
            subject = "each parent has" if predictors.parents else "there is"
            return [f"There is nothing to choose: {subject} one group."]
        if not predictors.parents:
            return [f"Which is best: {self._format_verdict(0)}"]
        verdicts = [
            f"{format_parent_labels(predictors, chosen_rows[index])}: {self._format_verdict(index)}"
            for index in self._listed_indices
        ]
        if chosen_rows.size <= _MAX_LISTED_STRATA:
            return [f"Best in {verdict}" for verdict in verdicts]
        return [
            f"{self._count_decisive_strata()} In each, the group to choose has the least "
            "expected_loss.",
            f"The clearest is {verdicts[0]}",
        ]

    def serialize_more_trials(self) -> list[dict[str, object]]:
        """Return a JSON record for each estimate of further trials that the sentences give."""
        predictors = self.model.predictors
        return [
            {
                "parent": format_parent_labels(predictors, self._chosen_rows[index]) or None,
                "probability": probability,
                "trials_per_group": count,
            }
            for index, counts in self._more_trials.items()
            for probability, count in zip(_DECISION_PROBABILITIES, counts, strict=True)
        ]

    @property
    def _quantity(self) -> str:
        return "ratio" if isinstance(self.model, RatioModel) else "rate"

    @cached_property
    def _strata(self) -> Ints:
        return self.model.predictors.compute_strata(self.p_best.size)

    @cached_property
    def _chosen_rows(self) -> Ints:
        """The row with the least expected loss, in each stratum that has several groups."""
        strata = self._strata
        rows: Ints = pd.Series(self.expected_loss).groupby(strata).idxmin().to_numpy()
        return rows[np.bincount(strata)[strata[rows]] > 1]

    @cached_property
    def _is_decisive(self) -> Bools:
        """Whether each chosen row is declared the best."""
        model, strata = self.model, self._strata
        if model.options.interval != SEQUENTIAL:
            return self.p_best[self._chosen_rows] >= DECISIVE_PROBABILITY
        counts = Counts(model.successes, model.trials - model.successes)
        winners = np.full(strata.max() + 1, -1)
        order, sizes = np.argsort(strata, kind="stable"), np.bincount(strata)
        for size in np.unique(sizes[sizes > 1]):
            rows = order[sizes[strata[order]] == size].reshape(-1, size)
            leaders, is_winner = find_sequential_winners(
                counts.select_rows(rows), str(model.options.best), model.options.level
            )
            winning_rows = rows[is_winner, leaders[is_winner]]
            winners[strata[winning_rows]] = winning_rows
        is_decisive: Bools = winners[strata[self._chosen_rows]] == self._chosen_rows
        return is_decisive

    @cached_property
    def _listed_indices(self) -> list[int]:
        """The indices in `_chosen_rows` that get a sentence: all of a few, or the clearest."""
        if self._chosen_rows.size <= _MAX_LISTED_STRATA:
            return list(range(self._chosen_rows.size))
        return [int((self.p_best[self._chosen_rows] + self._is_decisive).argmax())]

    @cached_property
    def _more_trials(self) -> dict[int, list[int]]:
        """The further trials per group, by the index of each listed stratum that is undecided."""
        results = {}
        for index in self._listed_indices:
            if self._is_decisive[index] or not self.plans_trials:
                continue
            rows = np.flatnonzero(self._strata == self._strata[self._chosen_rows[index]])
            counts = estimate_more_trials(
                self.model, rows, self.p_best[rows], _DECISION_PROBABILITIES
            )
            factor = 1 if self.design_effects is None else self.design_effects[rows].mean()
            if counts:
                results[index] = [int(float(f"{np.ceil(factor * x):.2g}")) for x in counts]
        return results

    def _format_verdict(self, index: int) -> str:
        """Format the recommendation of a chosen row as a clause that follows a colon."""
        row, options = int(self._chosen_rows[index]), self.model.options
        name, claim = self.get_group_name(row), f"has the {options.best} {self._quantity}"
        probability = format_probability(float(self.p_best[row]), 1, as_percent=True)
        is_sequential = options.interval == SEQUENTIAL
        if self._is_decisive[index]:
            return f"choose {name}, which {claim} {self._format_evidence(probability)}."
        scale, unit = (
            (1, "in the ratio") if self._quantity == "ratio" else (100, "percentage points")
        )
        loss = np.format_float_positional(
            scale * self.expected_loss[row], 2, fractional=False, trim="-"
        )
        verdict = (
            f"the data cannot yet tell{' by the sequential test' if is_sequential else ''}. If you "
            f"must choose, take {name}: it {claim} with probability {probability}, and an expected "
            f"loss of {loss} {unit}."
        )
        if index not in self._more_trials:
            return verdict
        median, upper = self._more_trials[index]
        return (
            f"{verdict} About {median:,} more trials per group would give an even chance of "
            f"telling, and {upper:,} an {_DECISION_PROBABILITIES[1]:.0%} chance."
        )

    def _format_evidence(self, probability: str) -> str:
        options = self.model.options
        if options.interval == SEQUENTIAL:
            return f"by the sequential test, with {format_level(options.level)} confidence"
        return f"with probability {probability}"

    def _count_decisive_strata(self) -> str:
        decisive_count, stratum_count = int(self._is_decisive.sum()), self._chosen_rows.size
        parents = f"the {stratum_count:,} parents with several groups"
        if not decisive_count:
            return f"The data cannot yet tell which group is best in any of {parents}."
        remainder = "; in the others the data cannot yet tell" * (decisive_count < stratum_count)
        evidence = self._format_evidence(f"{DECISIVE_PROBABILITY:.0%} or more")
        return (
            f"In {decisive_count:,} of {parents}, one has the {self.model.options.best} "
            f"{self._quantity} {evidence}{remainder}."
        )
