"""The scenarios of a calibration study on the simulation engine."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
from scipy import special

from smallsample.errors import error_context
from smallsample.estimators import relative_frequency
from smallsample.rates.intervals import compute_confidence_interval
from smallsample.rates.maximum_likelihood import PriorFit
from smallsample.rates.model import Columns, RateModel
from smallsample.rates.options import EstimateOptions
from smallsample.rates.prior.learning import Prior, learn_prior_from_arrays
from smallsample.studies.calibration import metrics
from smallsample.studies.calibration.designs import DESIGNS
from smallsample.studies.calibration.distributions import BetaDistribution, SimulatedTable
from smallsample.studies.calibration.methods import PoolingMethod, load_pooling_method
from smallsample.studies.calibration.populations import (
    POPULATIONS,
    PREDICTOR_POPULATIONS,
    BetaPopulation,
    Population,
    PredictorPopulation,
    make_uniform_sizes,
)
from smallsample.studies.calibration.scenarios import PREDICTIONS, UNADJUSTED, Scenario
from smallsample.studies.custom_methods import CustomMethod
from smallsample.studies.simulation.adapters import make_batch_method
from smallsample.studies.simulation.custom_metrics import CustomMetrics
from smallsample.studies.simulation.engine import Batch, run_repeats
from smallsample.studies.simulation.functions import FunctionLoader
from smallsample.studies.simulation.seeds import RepeatGenerators
from smallsample.studies.simulation.statistics import Statistic, Summary
from smallsample.utils.arrays import Floats

_NAMED_POPULATIONS: dict[str, Population] = {**POPULATIONS, **PREDICTOR_POPULATIONS}
_NO_METRICS = CustomMetrics([], FunctionLoader(Path()))
_SCORE_COLUMNS = (
    *("coverage", "coverage_se", "width", "rmse", "rmse_ratio", "rmse_ratio_se"),
    *("unusual_coverage", "unusual_coverage_se", "true_prior_unusual_coverage"),
)


def compute_result_rows(
    scenarios: Sequence[Scenario],
    methods: Sequence[CustomMethod],
    study_directory: Path,
    *,
    seed: int,
    metric_references: Sequence[Any],
    optional_columns: Sequence[str],
) -> Iterator[dict[str, Any]]:
    """Yield a row of errors.parquet per scenario and method, with NaN for inapplicable settings.

    `optional_columns` may hold "level", "design", and "predictors" for the columns of those.
    """
    custom_metrics = CustomMetrics(metric_references, FunctionLoader(study_directory))
    methods_by_level = {
        level: [load_pooling_method(method, study_directory, level) for method in methods]
        for level in dict.fromkeys(scenario.level for scenario in scenarios)
    }
    for scenario in scenarios:
        population = _build_population(scenario)
        with error_context(scenario.description):
            scores_by_method = simulate_scenario(
                population,
                scenario,
                seed,
                custom_methods=methods_by_level[scenario.level],
                custom_metrics=custom_metrics,
            )
        for method, scores in scores_by_method.items():
            yield {
                **{
                    key: getattr(scenario, key)
                    for key in ("level", "design")
                    if key in optional_columns
                },
                "groups": scenario.groups,
                "mean": scenario.mean or np.nan,
                "m": scenario.m or np.nan,
                "trials": population.sizes.mean,
                "method": method,
                **{name: scores[name] for name in _SCORE_COLUMNS},
                "population": scenario.population,
                "shape": scenario.shape or np.nan,
                "events": scenario.events or np.nan,
                "repeats": scenario.repeats,
                **(_select_predictor_columns(scores) if "predictors" in optional_columns else {}),
                **{
                    key: scores[key]
                    for name in custom_metrics.names
                    for key in (name, f"{name}_se")
                },
            }


def _build_population(scenario: Scenario) -> Population:
    mean, m, trials = scenario.mean, scenario.m, scenario.trials
    if mean is None or m is None or trials is None:
        return _NAMED_POPULATIONS[scenario.population]
    return BetaPopulation(BetaDistribution(mean, m), make_uniform_sizes(trials))


def _select_predictor_columns(scores: dict[str, float]) -> dict[str, float]:
    """Select the result columns that only a study with parents or covariates has."""
    columns = {name: scores[name] for name in ("rmse_over_flat", "rmse_over_flat_se")}
    for prediction in PREDICTIONS:
        for suffix, source in (("predicted", "predicted"), ("true", "true"), ("se", "error_se")):
            columns[f"{prediction}_{suffix}"] = scores[f"{prediction}_{source}"]
    return columns


def simulate_scenario(
    population: Population,
    scenario: Scenario,
    seed: int,
    builtin_methods: Sequence[str] = (),
    custom_methods: Sequence[PoolingMethod] = (),
    custom_metrics: CustomMetrics = _NO_METRICS,
) -> dict[str, dict[str, float]]:
    """Return every statistic and its `_se` by method. All methods see the same data sets.

    By default, `builtin_methods` are those of `scenario`.
    """
    selects_best = isinstance(population, PredictorPopulation) and population.selects_best
    options = EstimateOptions(level=scenario.level, best="highest" if selects_best else None)
    generators = RepeatGenerators(seed, scenario.seed_keys, "calibration")

    def draw_batch(repeats: range) -> Batch:
        tables = [
            DESIGNS[scenario.design](rng, population.draw_table(rng, scenario.groups))
            for rng in generators.create(repeats)
        ]
        data_sets = [_DataSet(population, table, options) for table in tables]
        return Batch(repeats, data_sets, [table.rates for table in tables])

    estimators: dict[str, Callable[[_DataSet], Columns]] = {
        name: partial(_DataSet.compute_columns, method=name)
        for name in builtin_methods or scenario.builtin_methods
    }
    estimators |= {method.name: partial(_apply_custom_method, method) for method in custom_methods}
    methods = [
        make_batch_method(name, estimator, _score_columns, custom_metrics)
        for name, estimator in estimators.items()
    ]
    statistics = [*metrics.ACCURACY_STATISTICS, *metrics.SELECTION_STATISTICS]
    statistics += [Statistic(name, name) for name in custom_metrics.names]
    columns = {name for item in statistics for name in (item.column, item.denominator) if name}
    summary = Summary(statistics, len(methods))
    for chunk in run_repeats(draw_batch, methods, list(columns), range(scenario.repeats)):
        if "flat" in estimators:
            chunk.scores["flat_rmse"][:] = chunk.scores["rmse"][list(estimators).index("flat")]
        summary.update(chunk)
    results = summary.compute_columns()
    return {
        name: {column: float(values[row]) for column, values in results.items()}
        for row, name in enumerate(estimators)
    }


@dataclass(frozen=True)
class _DataSet:
    """A simulated table, with the computations that its methods share."""

    population: Population
    table: SimulatedTable
    options: EstimateOptions

    @cached_property
    def reference_scores(self) -> dict[str, float]:
        """The scores of the posterior under the true prior."""
        posterior = self.population.compute_posterior(self.table)
        return metrics.score_reference(posterior, self.table, self.options.level)

    @cached_property
    def _flat_prior(self) -> Prior:
        return learn_prior_from_arrays(self.table.successes, self.table.trials)

    def compute_columns(self, method: str) -> Columns:
        """Return at least each group's `estimate`, `lower` and `upper` by a built-in `method`."""
        table, level = self.table, self.options.level
        successes, trials, predictors = table.successes, table.trials, table.predictors
        if method == UNADJUSTED:
            assert table.unadjusted_counts is not None
            model = RateModel(*table.unadjusted_counts, self.options, None, predictors)
            return model.compute_columns()
        if method in ("learnt", "flat"):
            prior = None if method == "learnt" and predictors else self._flat_prior
            return RateModel(successes, trials, self.options, prior, predictors).compute_columns()
        if method == "plug-in":
            assert self._flat_prior.fit is not None
            return _compute_plug_in_columns(successes, trials, self._flat_prior.fit, level)
        lower, upper = compute_confidence_interval(successes, trials, method, level)
        return {"estimate": relative_frequency(successes, trials), "lower": lower, "upper": upper}


def _apply_custom_method(method: PoolingMethod, data_set: _DataSet) -> Columns:
    return method.compute_columns(data_set.table.successes, data_set.table.trials)


def _score_columns(columns: Columns, data_set: _DataSet) -> dict[str, float]:
    table = data_set.table
    scores = metrics.score_accuracy(columns, table) | data_set.reference_scores
    if data_set.options.best:
        strata = table.predictors.compute_strata(table.rates.size)
        scores |= metrics.score_selection(columns, table.rates, strata)
    return scores


def _compute_plug_in_columns(
    successes: Floats, trials: Floats, fit: PriorFit, level: float
) -> Columns:
    """Treat the maximum likelihood Beta as the known prior, clipped so that it is proper."""
    mean, m = np.clip(fit.mean, 1e-9, 1 - 1e-9), np.clip(fit.m, 1e-9, 1e9)
    alpha, beta = mean * m + successes, (1 - mean) * m + (trials - successes)
    tail = (1 - level) / 2
    # As in `estimate`, an interval extends to 0 or 1 if the posterior's mode is there.
    lower = np.where((successes == 0) & (alpha < 1), 0.0, special.betaincinv(alpha, beta, tail))
    upper = np.where(
        (successes == trials) & (beta < 1), 1.0, special.betainccinv(alpha, beta, tail)
    )
    return {"estimate": alpha / (alpha + beta), "lower": lower, "upper": upper}
