"""The interface that each study type implements."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

lazy import pandas as pd

from smallsample.reporting.ranking_section import RankingSection
from smallsample.reporting.sections import Section
from smallsample.studies.schema import RankedStudy, Study
from smallsample.studies.validation import ValidationIssue

# The alias defers the import of pandas, which a dataclass field would trigger.
type EvaluateStudy[S] = Callable[[S, Path], pd.DataFrame]


@dataclass(frozen=True)
class StudyType[S: Study]:
    """The implementation of one value of the study key `kind`.

    Attributes
    ----------
    schema
        The pydantic model of the study file.
    find_entry_issues
        Takes the unvalidated keys and the study's directory. Yields issues that the schema cannot
        detect, such as a function that does not load, so that they are reported with the schema's.
    find_issues
        Takes a study that is otherwise valid. Yields issues such as an exceeded limit.
    evaluate
        Takes the study and its directory. Returns the rows of errors.parquet.
    build_sections
        Takes the study. Returns the sections of its report.
    """

    schema: type[S]
    find_entry_issues: Callable[[Mapping[str, Any], Path], Iterable[ValidationIssue]]
    find_issues: Callable[[S], Iterable[ValidationIssue]]
    evaluate: EvaluateStudy[S]
    build_sections: Callable[[S], Iterable[Section]]


def build_ranking_section(
    study: RankedStudy,
    methods: Iterable[str],
    problems: list[str],
    score: str,
    sizes: list[str] | None = None,
) -> RankingSection:
    """Build the section that ranks `methods` by the column `score`, over the `problems` columns."""
    return RankingSection(
        methods=sorted(methods),
        problems=problems,
        score=score,
        sizes=sizes,
        alpha=study.alpha,
        test=study.rank_test,
        df=study.nemenyi_df,
    )
