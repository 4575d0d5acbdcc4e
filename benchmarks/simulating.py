"""A simulation study against a plain loop over the same functions, and against R's SimDesign."""

import itertools
import subprocess
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np

import smallsample
from benchmarks import simulation_functions as functions
from benchmarks.availability import find_skip_reasons
from benchmarks.measure import BenchmarkResult, ResourceUsage, measure_in_process, select_sizes
from smallsample.utils.arrays import Floats

_FACTORS = {"n": [10, 30, 100], "df": [3, 30]}
_METHODS = (functions.estimate_mean, functions.estimate_median)
_REPEATS = (200, 2000, 20_000)
_SPEEDUP_GOALS = {"a plain loop": 1 / 1.3, "SimDesign": 5}


def run_study(repeats: int) -> Floats:
    """Return the RMSE of each condition and method, by `evaluate`."""
    study = {
        "kind": "simulation",
        "data_generator": f"{functions.__file__}:draw_sample",
        "factors": _FACTORS,
        "repeats": repeats,
        "methods": [
            {"name": method.__name__, "estimator": f"{functions.__file__}:{method.__name__}"}
            for method in _METHODS
        ],
    }
    return np.asarray(smallsample.evaluate(study)["rmse"])


def run_plain_loop(repeats: int) -> Floats:
    """Return the same RMSEs from one random stream, without copies, checks or standard errors."""
    rng, rmses = np.random.default_rng(0), []
    for n, df in itertools.product(*_FACTORS.values()):
        errors = []
        for _ in range(repeats):
            data, truth = functions.draw_sample(rng, n, df)
            errors.append([method(data) - truth for method in _METHODS])
        rmses.append(np.sqrt(np.mean(np.square(errors), axis=0)))
    return np.concatenate(rmses)


def _time_simdesign(repeats: int, directory: Path) -> tuple[ResourceUsage, Floats]:
    command = ["Rscript", str(Path(__file__).with_name("simdesign.R")), str(repeats)]
    output = subprocess.check_output(command, text=True, cwd=directory)
    wall_seconds, cpu_seconds, *rmses = map(float, output.split())
    return ResourceUsage(wall_seconds, None, cpu_seconds), np.array(rmses)


def benchmark_simulation(directory: Path) -> Iterator[BenchmarkResult]:
    """Time the study without start-up, and check that the peers agree within Monte Carlo error."""
    run_study(2)  # imports the libraries
    for repeats in select_sizes(_REPEATS):
        usage, rmses = measure_in_process(partial(run_study, repeats))
        peers = {"a plain loop": measure_in_process(partial(run_plain_loop, repeats))}
        skip_reasons = find_skip_reasons(["SimDesign"])
        if not skip_reasons and repeats < _REPEATS[-1]:
            peers["SimDesign"] = _time_simdesign(repeats, directory)
        for peer, (_, peer_rmses) in peers.items():
            np.testing.assert_allclose(rmses, peer_rmses, rtol=6 / repeats**0.5, err_msg=peer)
        yield BenchmarkResult(
            "simulation (repeats of 6 conditions)",
            "Python",
            repeats,
            usage,
            {peer: peer_usage for peer, (peer_usage, _) in peers.items()},
            _SPEEDUP_GOALS if repeats == _REPEATS[1] else {},
            skip_reasons=skip_reasons,
        )
