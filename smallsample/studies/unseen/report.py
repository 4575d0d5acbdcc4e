"""The report section of an `unseen` study."""

from dataclasses import dataclass
from functools import partial
from typing import override

from smallsample.plotting.charts import LineChart
from smallsample.reporting.formatting import format_cell
from smallsample.reporting.sections import Figure, Item, ScoresBySize, Table

_TITLES = {"mass_error": "error of the unseen mass", "kl": "KL divergence"}
_CAPTIONS = {
    "mass_error": "Absolute error of the estimated unseen mass",
    "kl": "KL divergence of the estimates from the truth, in nats",
}


@dataclass(frozen=True, kw_only=True)
class KnownDistributions(ScoresBySize):
    """Errors by distribution, size and method. The first of `metrics` ranks the methods."""

    title = "Errors on known distributions"
    subject = (
        "Samples are drawn from known distributions, so the mass that each sample missed is "
        "known. The methods are told the number of types, and all see the same samples."
    )
    problem = "distribution"

    metrics: list[str]

    @override
    def list_items(self) -> list[Item]:
        items: list[Item] = []
        for metric in self.metrics:
            caption = (
                f"{_CAPTIONS.get(metric, metric)}: the mean of {self.repeats:,} simulated samples "
                "at each size"
            )
            details = ", with 95% bars. A panel is a true distribution; lower is better."
            details += " Infinite values are in the table only." * (metric == "kl")
            items += [
                Figure(metric, caption + details, partial(self._build_chart, metric)),
                Table(metric, f"{caption}.", partial(self.build_score_table, metric)),
            ]
        return items

    @override
    def format_findings(self) -> list[str]:
        return [
            f"On {name}, averaged over the sizes: "
            + "; ".join(self._describe_best(name, metric) for metric in self.metrics)
            + "."
            for name in self.problems
        ]

    def _describe_best(self, distribution: str, metric: str) -> str:
        """Name the methods with the lowest mean of `metric`, within rounding error."""
        means, title = (
            self.pivot_scores(metric).loc[distribution].mean(),
            _TITLES.get(metric, metric),
        )
        lowest = means.min()
        best = means.index[means <= lowest + 1e-9 * abs(lowest) + 1e-15]
        if len(best) == 0:
            return f"no method has a value of {title}"
        if len(best) == len(means) > 1:
            return f"all methods have the same {title} ({format_cell(lowest)})"
        verb = "has" if len(best) == 1 else "have"
        return f"{' and '.join(best)} {verb} the lowest {title} ({format_cell(lowest)})"

    def _build_chart(self, metric: str) -> LineChart:
        scores = self.pivot_scores(metric)
        is_positive = bool((scores > 0).all(axis=None) and (scores < float("inf")).any(axis=None))
        return LineChart(
            "sample size (tokens)",
            _TITLES.get(metric, metric),
            self.build_score_panels(metric),
            x_log=True,
            y_log=is_positive,
        )
