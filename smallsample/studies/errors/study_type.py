"""The study type `errors`, and the order of its report."""

from dataclasses import replace
from typing import Any

from smallsample.reporting.sections import Section
from smallsample.studies.errors.compute import evaluate_study
from smallsample.studies.errors.methods import Variant
from smallsample.studies.errors.report import cestnik_2019
from smallsample.studies.errors.report.base import collect_labels
from smallsample.studies.errors.report.losses import LossSection
from smallsample.studies.errors.report.optimal_m import OptimalMSection
from smallsample.studies.errors.report.published import PublishedComparisonSection
from smallsample.studies.errors.report.robustness import (
    BiasedSampleSection,
    DistortedPriorSection,
    SensitivitySection,
)
from smallsample.studies.errors.report.sample_size import SampleSizeSection, StoppingRuleSection
from smallsample.studies.errors.schema import ErrorStudy
from smallsample.studies.errors.validation import find_entry_issues, find_study_issues
from smallsample.studies.study_type import StudyType, build_ranking_section
from smallsample.utils.user_functions import get_function_name


def build_sections(study: ErrorStudy) -> list[Section]:
    """Build the report's sections in order. The report omits those that have no items."""
    shared_fields: dict[str, Any] = {
        "variants": [_strip_estimator_directory(variant) for variant in study.variants],
        "sizes": study.sizes,
        "rank_sizes": study.ranked_sizes,
        "is_simulated": study.window_count > 0,
        "figure_methods": study.figure_methods,
    }
    score = study.rank_column or study.rank_by
    metric = score.removeprefix("exact_")
    curve_fields: dict[str, Any] = shared_fields | {
        "plotted_sizes": study.plotted_sizes,
        "probability_count": len(study.probabilities),
        "metric": metric,
    }
    ranked_methods = study.rank_methods or study.method_names
    by_size = SampleSizeSection(**curve_fields)
    losses = [_build_loss_section(study, shared_fields, metric)] if study.has_risks else []
    special_analyses = [
        OptimalMSection(
            probabilities=study.probabilities, sizes=study.sizes, distortions=study.optimal_m or []
        ),
        SensitivitySection(**shared_fields, has_second_grid=study.second_grid is not None),
        BiasedSampleSection(**shared_fields),
    ]
    distorted_priors = DistortedPriorSection(**curve_fields)
    sections = [
        # The special analyses are about the MAE, so they lead only if the study ranks by it.
        *(
            [*special_analyses, by_size, distorted_priors, *losses]
            if metric == "mae"
            else [by_size, *losses, *special_analyses, distorted_priors]
        ),
        build_ranking_section(study, ranked_methods, ["p", "size"], score, study.ranked_sizes),
        StoppingRuleSection(**curve_fields),
    ]
    labels = collect_labels(study.variants)
    sections = [replace(section, labels=labels) for section in sections]
    if study.published not in study.built_in_publications:
        return sections
    return [
        replace(section, paper_tables=cestnik_2019.TABLES, paper_figures=cestnik_2019.FIGURES)
        for section in [*sections, PublishedComparisonSection(**shared_fields, labels=labels)]
    ]


def _build_loss_section(study: ErrorStudy, shared_fields: dict[str, Any], metric: str) -> Section:
    weighting = "the study's weights" if study.weights else None
    if isinstance(study.weights, dict):
        weighting = "Beta({:g}, {:g})".format(*study.weights["beta"])
    names = [get_function_name(loss) for loss in study.losses]
    names.sort(key=lambda name: name != metric)  # the ranked loss comes first
    return LossSection(
        **shared_fields,
        plotted_columns=[*names, "variance"] if "bias" in study.losses else names,
        score_columns=study.score_columns,
        user_losses=[get_function_name(loss) for loss in study.losses if loss not in names],
        plotted_sizes=study.plotted_sizes,
        weighting=weighting,
        worst_case=study.finds_worst_case,
    )


def _strip_estimator_directory(variant: Variant) -> Variant:
    """Reduce the estimator's path to its file name, which is all that a report shows."""
    return replace(variant, estimator=str(variant.estimator).replace("\\", "/").rpartition("/")[2])


ERRORS = StudyType(ErrorStudy, find_entry_issues, find_study_issues, evaluate_study, build_sections)
