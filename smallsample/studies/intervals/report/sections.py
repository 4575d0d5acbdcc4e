"""Select the report sections of a study of intervals, and what their figures show."""

from typing import Any

from smallsample.plotting.charts import MAX_SERIES
from smallsample.reporting.sections import Section
from smallsample.studies.intervals.report.coverage import DifferenceSizes, FixedSizes, StoppingSizes
from smallsample.studies.intervals.report.examples import BROWN_2001_VALUES, Brown2001, Examples
from smallsample.studies.intervals.report.looks import RepeatedLooks
from smallsample.studies.intervals.report.ranking import IntervalRanking
from smallsample.studies.intervals.schema import IntervalStudy

_MAX_DEFAULT_FIGURE_SIZES = 6


def build_sections(study: IntervalStudy) -> list[Section]:
    """Build the ranking, and then the sections that apply to `study`."""
    design, grid = study.design, study.probabilities
    labels = {variant.name: variant.label for variant in study.variants if variant.label}
    fixed_count = len(study.sizes if study.contrast else design.fixed_lengths)
    fixed, stopping = study.sizes[:fixed_count], study.sizes[fixed_count:]

    def select_figure_sizes(sizes: list[str]) -> list[str]:
        if selected := [size for size in study.figure_sizes or [] if size in sizes]:
            return selected
        is_short = len(sizes) <= _MAX_DEFAULT_FIGURE_SIZES
        return sizes if is_short else [sizes[0], sizes[(len(sizes) - 1) // 2], sizes[-1]]

    def build_settings(sizes: list[str]) -> dict[str, Any]:
        return {
            "levels": {variant.name: variant.level for variant in study.variants},
            "figure_methods": study.figure_methods or study.method_names[:MAX_SERIES],
            "sizes": sizes,
            "figure_sizes": select_figure_sizes(sizes),
            "labels": labels,
        }

    coverage_settings: dict[str, Any] = {
        "metrics": list(design.metrics),
        "beta_shapes": design.beta_shapes,
        "figure_probabilities": study.figure_probabilities or [grid[len(grid) // 2]],
    }
    fixed_section_type = DifferenceSizes if study.contrast else FixedSizes
    sections: list[Section] = [
        IntervalRanking(**build_settings(fixed or stopping), column=study.rank_column),
        *([Examples(methods=study.method_names, labels=labels)] if study.examples else []),
        fixed_section_type(**build_settings(fixed), **coverage_settings),
        StoppingSizes(**build_settings(stopping), **coverage_settings),
    ]
    if design.looks:
        sections.append(
            RepeatedLooks(
                **build_settings(fixed),
                first_look=design.looks[0],
                look_every=design.looks[1],
                stopping_sizes=select_figure_sizes(stopping),
            )
        )
    wald = [item.name for item in study.variants if (item.interval, item.level) == ("wald", 0.95)]
    if study.published in study.built_in_publications and wald:
        values = [row for row in BROWN_2001_VALUES if row[0] in fixed and row[1] in grid]
        sections.append(Brown2001(method=wald[0], values=values, labels=labels))
    return sections
