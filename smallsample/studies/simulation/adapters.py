"""Adapt the per-repeat functions of `calibration` and `unseen` to the engine's batches."""

from collections.abc import Callable, Mapping
from typing import Any

from smallsample.errors import error_context
from smallsample.studies.simulation.custom_metrics import CustomMetrics
from smallsample.studies.simulation.engine import Batch, BatchMethod, Scores


def make_batch_method(
    name: str,
    estimate: Callable[[Any], Any],
    score: Callable[[Any, Any], Mapping[str, float]],
    custom_metrics: CustomMetrics,
) -> BatchMethod:
    """Combine `estimate(data)` with `score(result, data)`. An InputError ends the study."""

    def score_batch(batch: Batch) -> Scores:
        with error_context(f"method {name!r}"):
            results = list(map(estimate, batch.data))
            rows = list(map(score, results, batch.data, strict=True))
            columns = {column: [row[column] for row in rows] for column in rows[0]}
            return Scores(columns | custom_metrics.score(results, batch.truths, batch.repeats), {})

    return score_batch
