"""Run a simulation in memory, and replay one of its repeats."""

from __future__ import annotations  # dataclasses would resolve the lazy imports

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
lazy import pandas as pd

from smallsample.errors import InputError, build_unknown_name_error, format_list
from smallsample.studies.fields import coerce_numbers
from smallsample.studies.loading import StudySource, load_study
from smallsample.studies.simulation.compute import create_tabulator, load_experiment
from smallsample.studies.simulation.schema import SimulationStudy, convert_to_cells


@dataclass(frozen=True)
class SimulationResult:
    """The tables of a simulation, as returned by `simulate`.

    Attributes
    ----------
    errors : pandas.DataFrame
        A row for each condition and method, with each metric and its Monte Carlo standard error.
    differences : pandas.DataFrame
        A row for each condition and pair: `method` minus `versus`, with paired standard errors.
    replicates : pandas.DataFrame
        A row for each condition, repeat and method, with its scores or its `failure`.
    """

    errors: pd.DataFrame
    differences: pd.DataFrame
    replicates: pd.DataFrame


@dataclass(frozen=True)
class Replay:
    """One method on one repeat of a simulation, as returned by `replay`.

    Attributes
    ----------
    data, truth : object
        What the data generator returned.
    result : object
        What the method returned, or None if it raised an exception.
    error : BaseException or None
        Why the repeat failed. ``pdb.post_mortem(error)`` debugs the method's own exception.
    """

    data: Any
    truth: Any
    result: Any
    error: BaseException | None


def simulate(study: StudySource) -> SimulationResult:
    """Run a simulation study in memory, and return all its tables.

    Memory grows with the number of repeats. `evaluate` returns only the errors, and its does not.

    Parameters
    ----------
    study : mapping, path or str
        A study with ``kind: simulation``, as for `evaluate`.

    Returns
    -------
    SimulationResult
        The tables that ``smallsample run`` writes as Parquet files.

    References
    ----------
    Morris, T. P., White, I. R. and Crowther, M. J. (2019). Using simulation studies to evaluate
    statistical methods. Statistics in Medicine, 38(11).

    Examples
    --------
    >>> import numpy as np
    >>> result = simulate({
    ...     "kind": "simulation",
    ...     "data_generator": lambda rng, n: (rng.normal(size=n), 0),
    ...     "factors": {"n": [5, 50]},
    ...     "repeats": 200,
    ...     "methods": [{"name": "mean", "estimator": np.mean},
    ...                 {"name": "median", "estimator": np.median}],
    ... })
    >>> len(result.replicates), bool((result.differences["rmse"] < 0).all())
    (800, True)
    """
    loaded = load_study(study)
    simulation = _require_simulation(loaded.study)
    experiment = load_experiment(simulation, loaded.directory, simulation.variants)
    tabulator = create_tabulator(simulation, compares_methods=True)
    replicates = [
        table
        for condition, cells in zip(simulation.conditions, simulation.condition_cells, strict=True)
        for table in tabulator.stream_replicates(
            cells, experiment.run(condition, range(simulation.repeats))
        )
    ]
    tables = tabulator.build_errors(), tabulator.build_differences(), pa.concat_tables(replicates)
    return SimulationResult(*(table.to_pandas() for table in tables))


def replay(study: StudySource, method: str, repeat: int, /, **factors: Any) -> Replay:
    """Draw one repeat of a simulation study again, and call one method on it.

    Parameters
    ----------
    study : mapping, path or str
        A study with ``kind: simulation``, as for `evaluate`.
    method : str
        The method's name in the results.
    repeat : int
        The repeat's index, from 0, as in ``replicates.parquet``.
    **factors
        The level of each factor. A factor with a single level may be omitted.

    Returns
    -------
    Replay
        The data, the truth, and the method's result or its exception.

    Examples
    --------
    >>> study = {
    ...     "kind": "simulation",
    ...     "data_generator": lambda rng, p: (int(rng.random() < p), 1 / p),
    ...     "factors": {"p": [1e-9, 0.5]},
    ...     "methods": [{"name": "inverse", "estimator": lambda count: 1 / count}],
    ... }
    >>> outcome = replay(study, "inverse", 7, p=1e-9)
    >>> outcome.data, outcome.error
    (0, ZeroDivisionError('division by zero'))
    """
    loaded = load_study(study)
    simulation = _require_simulation(loaded.study)
    variants = [variant for variant in simulation.variants if variant.name == method]
    if not variants:
        raise build_unknown_name_error("method", method, simulation.method_names)
    index = coerce_numbers(repeat)
    if type(index) not in (int, float) or not 0 <= index < simulation.repeats or index % 1:
        raise InputError(
            f"repeat must be an integer from 0 to {simulation.repeats - 1:,}, got {repeat!r}"
        )
    experiment = load_experiment(simulation, loaded.directory, variants)
    condition = _find_condition(simulation.factors, factors)
    return Replay(*experiment.run_once(experiment.methods[0], condition, int(index)))


def _require_simulation(study: Any) -> SimulationStudy:
    if not isinstance(study, SimulationStudy):
        raise InputError(f"the study's kind is {study.kind}, not simulation; use evaluate")
    return study


def _find_condition(
    factors: Mapping[str, list[Any]], arguments: Mapping[str, Any]
) -> dict[str, Any]:
    """Return the levels that `arguments` give, as in the study or as in its tables."""
    for name in arguments.keys() - factors.keys():
        raise build_unknown_name_error("factor", name, factors)
    condition = {}
    for name, levels in factors.items():
        matches = [
            level
            for level, cell in zip(levels, convert_to_cells(levels), strict=True)
            if name not in arguments
            or arguments[name] == cell
            or coerce_numbers(arguments[name]) == level
        ]
        if not matches or (name not in arguments and len(matches) > 1):
            raise InputError(f"give the factor {name} as one of {format_list(levels)}")
        condition[name] = matches[0]
    return condition
