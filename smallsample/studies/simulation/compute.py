"""Evaluation of a `simulation` study in memory."""

from collections.abc import Sequence
from pathlib import Path

lazy import pandas as pd

from smallsample.studies.custom_methods import CustomMethod
from smallsample.studies.simulation.experiment import Experiment
from smallsample.studies.simulation.schema import SimulationStudy
from smallsample.studies.simulation.tables import Tabulator


def load_experiment(
    study: SimulationStudy, study_directory: Path, methods: Sequence[CustomMethod]
) -> Experiment:
    """Load the functions of `study`, with only the variants `methods`."""
    return Experiment(study_directory, methods=methods, **study.experiment_settings)


def create_tabulator(study: SimulationStudy, compares_methods: bool) -> Tabulator:
    """Create the accumulator of the tables of `study`."""
    return Tabulator(
        study.method_names,
        study.statistics,
        counts_failures=True,
        compares_methods=compares_methods,
    )


def evaluate_study(study: SimulationStudy, study_directory: Path) -> pd.DataFrame:
    """Compute errors.parquet: a row for each condition and method."""
    experiment = load_experiment(study, study_directory, study.variants)
    tabulator = create_tabulator(study, compares_methods=False)
    for condition, cells in zip(study.conditions, study.condition_cells, strict=True):
        tabulator.add_condition(cells, experiment.run(condition, range(study.repeats)))
    errors: pd.DataFrame = tabulator.build_errors().to_pandas()
    return errors
