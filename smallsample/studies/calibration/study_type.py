"""The study type `calibration`."""

from itertools import product
from pathlib import Path

lazy import pandas as pd

from smallsample.reporting.sections import Section
from smallsample.studies.calibration.report.base import ScenarioSection
from smallsample.studies.calibration.report.designs import DesignSection
from smallsample.studies.calibration.report.sections import (
    PopulationSection,
    PredictorSection,
    RareRateSection,
    SelectionSection,
    SingleBetaSection,
)
from smallsample.studies.calibration.schema import CalibrationStudy, find_entry_issues, find_issues
from smallsample.studies.custom_methods import collect_labels
from smallsample.studies.study_type import StudyType
lazy from smallsample.studies.calibration.compute import compute_result_rows

_SECTION_TYPES: tuple[type[ScenarioSection], ...] = (
    SingleBetaSection,
    RareRateSection,
    PopulationSection,
    PredictorSection,
    SelectionSection,
    DesignSection,
)


def evaluate_study(study: CalibrationStudy, study_directory: Path) -> pd.DataFrame:
    """Compute errors.parquet in memory: a row per scenario and method."""
    return pd.DataFrame(
        compute_result_rows(study.scenarios, study.variants, study_directory, **study.job_settings)
    )


def build_sections(study: CalibrationStudy) -> list[Section]:
    """Build a report section for each set of scenarios that the study has."""
    labels = collect_labels(study.variants)
    labels = labels | {f"{name}_se": f"{label} se" for name, label in labels.items()}
    hidden = sorted({*study.method_names} - {*study.figure_methods}) if study.figure_methods else []
    scenarios = study.scenarios
    sections: list[Section] = []
    for level, section_type in product(study.levels, _SECTION_TYPES):
        repeat_counts = {
            scenario.repeats
            for scenario in scenarios
            if section_type.includes_scenario(scenario.population, scenario.design)
        }
        if repeat_counts:
            section = section_type(
                level=level,
                sweeps_level=len(study.levels) > 1,
                is_first=not sections,
                repeat_counts=sorted(repeat_counts),
                custom_methods=[method.name for method in study.variants],
                custom_metrics=study.metric_names,
                hidden_methods=hidden,
                labels=labels,
            )
            sections.append(section)
    return sections


CALIBRATION = StudyType(
    CalibrationStudy, find_entry_issues, find_issues, evaluate_study, build_sections
)
