"""Scoring classifiers on the splits of a data set."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from operator import attrgetter
from pathlib import Path
from typing import Any

import numpy as np

from smallsample.errors import error_context
from smallsample.studies.classifiers.datasets import LabelledData, load_dataset
from smallsample.studies.classifiers.metrics import (
    CustomMetrics,
    compute_custom_scores,
    compute_scores,
    load_metrics,
)
from smallsample.studies.classifiers.models import load_classifier
from smallsample.studies.classifiers.schema import KEY_COLUMNS, ClassifierStudy, Learner
from smallsample.studies.classifiers.splits import Split, draw_study_splits

type ScoreRow = dict[str, Any]


def score_study(study: ClassifierStudy, study_directory: Path) -> Iterator[ScoreRow]:
    """Yield a row for each data set, method and size, sorted in that order."""
    metrics = load_metrics(study.custom_metrics, study_directory)
    for dataset in sorted(study.datasets, key=attrgetter("name")):
        data = load_dataset(dataset, study_directory)
        for method in sorted(study.variants, key=attrgetter("name")):
            splits = draw_study_splits(data.codes, **study.split_settings)
            yield from summarize_splits(
                score_splits(
                    dataset.name, data, splits, method, metrics, study.seed, study_directory
                )
            )


def score_splits(
    dataset_name: str,
    data: LabelledData,
    splits: Iterable[Split],
    method: Learner,
    metrics: CustomMetrics,
    seed: int,
    study_directory: Path,
) -> list[ScoreRow]:
    """Return a row with the scores of `method` for each of `splits`."""
    rows = []
    with error_context(f"method {method.name!r} on {dataset_name!r}"):
        classifier = load_classifier(method, study_directory)
        for split in splits:
            with error_context(f"size {split.size}"):
                probabilities = classifier.fit_predict_proba(data, split, seed)
                y_true = data.codes[split.test]
                scores = compute_scores(probabilities, y_true)
                scores |= compute_custom_scores(metrics, probabilities, y_true, data.classes)
            keys = {"dataset": dataset_name, "size": split.size, "method": method.name}
            rows.append(keys | split.keys | scores)
    return rows


def summarize_splits(split_rows: Iterable[ScoreRow]) -> Iterator[ScoreRow]:
    """Yield, for each size, one method's mean scores and their standard errors over the repeats.

    The folds of a repeat are averaged first, since they are not independent. A split on which a
    score is NaN is left out of that score.
    """
    rows_by_size: dict[int, list[ScoreRow]] = defaultdict(list)
    for row in split_rows:
        rows_by_size[row["size"]].append(row)
    for rows in rows_by_size.values():
        summary: ScoreRow = {
            key: rows[0][key] for key in ("dataset", "size", "method", "folds") if key in rows[0]
        }
        repeats = np.array([row["repeat"] for row in rows])
        for name in [name for name in rows[0] if name not in KEY_COLUMNS]:
            scores = np.array([row[name] for row in rows])
            is_defined = ~np.isnan(scores)
            split_counts = np.bincount(repeats[is_defined])
            sums = np.bincount(repeats[is_defined], scores[is_defined])
            means = sums[split_counts > 0] / split_counts[split_counts > 0]
            has_error = means.size > 1 and np.isfinite(means).all()
            summary[name] = float(means.mean()) if means.size else np.nan
            summary[f"{name}_se"] = (
                float(means.std(ddof=1) / means.size**0.5) if has_error else np.nan
            )
        yield summary
