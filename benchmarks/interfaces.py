"""The registry of benchmarks for each interface: Python, the command line and Snakemake."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks import commands, growth, studies
from benchmarks.availability import find_skip_reasons
from benchmarks.features import FEATURES
from benchmarks.jobs import benchmark_jobs
from benchmarks.measure import BenchmarkResult, measure_calls, select_sizes
from benchmarks.simulating import benchmark_simulation
from benchmarks.streaming import benchmark_streaming
from smallsample.bundled import find_bundled_studies

type Benchmark = Callable[[Path], Iterator[BenchmarkResult]]  # takes an empty directory


def _benchmark_feature(name: str, _: Path) -> Iterator[BenchmarkResult]:
    """Time a feature's Python call at each size, and check that its peers' outputs agree."""
    feature = FEATURES[name]
    sizes, skip_reasons = select_sizes(feature.sizes), find_skip_reasons(feature.peers)
    peer_sizes = [size for size in sizes if size < feature.sizes[-1] or not feature.has_slow_peers]
    results = measure_calls(name, "smallsample", sizes)
    peer_results = {
        peer: measure_calls(name, peer, peer_sizes)
        for peer in feature.peers
        if peer not in skip_reasons
    }
    for size, (usage, output) in results.items():
        peer_usage = {}
        for peer in peer_results if size in peer_sizes else ():
            peer_usage[peer], peer_output = peer_results[peer][size]
            np.testing.assert_allclose(
                output, peer_output, feature.rtol, feature.atol, err_msg=f"{name}: {peer}"
            )
        goals = feature.speedup_goals if size == feature.sizes[1] else {}
        label = f"{name} ({feature.unit})"
        yield BenchmarkResult(
            label, "Python", size, usage, peer_usage, goals, skip_reasons=skip_reasons
        )


BENCHMARKS: dict[str, Benchmark] = {
    **{f"python: {name}": partial(_benchmark_feature, name) for name in FEATURES},
    "python: simulation": benchmark_simulation,
    **{f"growth: {name}": partial(growth.benchmark_growth, name) for name in growth.DIMENSIONS},
    "command: start-up": commands.benchmark_start_up,
    **{f"command: {name}": partial(commands.benchmark_command, name) for name in commands.COMMANDS},
    "command: estimate, streamed": benchmark_streaming,
    "snakemake: paper": studies.benchmark_paper,
    "snakemake: one job per cell": benchmark_jobs,
    "snakemake: windows, archive, verify": studies.benchmark_windows,
    **{
        f"snakemake: {name}": partial(studies.benchmark_scaled_study, name)
        for name in studies.SCALED_STUDIES
    },
    **{
        f"snakemake: bundled {name}": partial(studies.benchmark_bundled_study, name)
        for name in find_bundled_studies()
        if name != "paper"
    },
}
