"""Measurement of time and memory in a subprocess, and the result types."""

import json
import os
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

SMALLSAMPLE = Path(sys.executable).with_name("smallsample")
SIZE_NAMES = ("small", "usual", "large")
SELECTED_SIZES = os.environ.get("BENCH_SIZES", ",".join(SIZE_NAMES)).split(",")
RUN_ONCE = os.environ.get("BENCH_ONCE") == "1"

_MONITOR_SCRIPT = Path(__file__).with_name("monitor.py")
_MAX_RUNS = 1 if RUN_ONCE else 5
_TIME_BUDGET = 6.0  # seconds after which no further run starts
_MAX_CALLS = 1 if RUN_ONCE else 50
_MIN_CALLS, _FAST_CALL_BUDGET, _SLOW_CALL_BUDGET = 3, 0.3, 2.0  # the budgets are CPU seconds


class ResourceUsage(NamedTuple):
    """Wall time, peak resident memory if measured, and the CPU time of all threads and children."""

    wall_seconds: float
    peak_megabytes: float | None
    cpu_seconds: float


class TimedOutput(NamedTuple):
    """A call's output and times. A peer in another language returns this to exclude start-up."""

    output: Any
    wall_seconds: float
    cpu_seconds: float


@dataclass(frozen=True)
class BenchmarkResult:
    """The result of one benchmark, through one interface, at one size.

    `speedup_goals` holds the minimum ratio of each peer's CPU time to ours, and `max_wall_seconds`
    is the goal for our wall time. `skip_reasons` has an entry for each peer that could not run.
    """

    name: str
    interface: str
    size: int | None
    usage: ResourceUsage
    peer_usage: dict[str, ResourceUsage] = field(default_factory=dict)
    speedup_goals: dict[str, float] = field(default_factory=dict)
    max_wall_seconds: float | None = None
    skip_reasons: dict[str, str] = field(default_factory=dict)


def select_sizes(sizes: tuple[int, int, int]) -> list[int]:
    """Filter the small, usual and large `sizes` by the environment variable BENCH_SIZES."""
    return [size for name, size in zip(SIZE_NAMES, sizes, strict=True) if name in SELECTED_SIZES]


def _run_monitored(command: tuple[object, ...]) -> tuple[ResourceUsage, str]:
    """Run `command` once, and return its resource usage and standard output."""
    arguments = [sys.executable, "-S", _MONITOR_SCRIPT, *map(str, command)]
    usage_line, _, output = subprocess.check_output(arguments, text=True).partition("\n")
    return ResourceUsage(*map(float, usage_line.split())), output


def measure_command(*command: object, setup: Callable[[], object] = lambda: None) -> ResourceUsage:
    """Return the usage of the fastest of a few runs, including start-up. `setup` precedes each."""
    runs: list[ResourceUsage] = []
    while len(runs) < _MAX_RUNS and sum(run.wall_seconds for run in runs) < _TIME_BUDGET:
        setup()
        runs.append(_run_monitored(command)[0])
    return min(runs, key=lambda run: run.cpu_seconds)


def measure_in_process(function: Callable[[], Any]) -> tuple[ResourceUsage, Any]:
    """Return the minimum times of a few calls of `function`, and its output."""
    wall_times, cpu_times = [], []
    while len(cpu_times) < _MAX_CALLS:
        wall_start, cpu_start = time.perf_counter(), time.process_time()
        output = function()
        wall_seconds, cpu_seconds = (
            time.perf_counter() - wall_start,
            time.process_time() - cpu_start,
        )
        if isinstance(output, TimedOutput):
            output, wall_seconds, cpu_seconds = output
        wall_times.append(wall_seconds)
        cpu_times.append(cpu_seconds)
        budget = _SLOW_CALL_BUDGET if len(cpu_times) < _MIN_CALLS else _FAST_CALL_BUDGET
        if sum(cpu_times) > budget:
            break
    return ResourceUsage(min(wall_times), None, min(cpu_times)), output


def measure_calls(
    feature_name: str, implementation: str, sizes: list[int]
) -> dict[int, tuple[ResourceUsage, list[float]]]:
    """Return, for each of the ascending `sizes`, a call's usage and the quantiles of its output."""
    if not sizes:
        return {}
    command = (sys.executable, "-m", "benchmarks.call", feature_name, implementation, *sizes)
    rows = map(json.loads, _run_monitored(command)[1].strip().splitlines())
    return {
        size: (ResourceUsage(*usage), quantiles)
        for size, (usage, quantiles) in zip(sizes, rows, strict=True)
    }
