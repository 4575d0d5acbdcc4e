"""Run benchmarks and print a Markdown table: `python -m benchmarks [KEYWORD...]`.

Only the benchmarks whose names contain every keyword are run.
"""

import compileall
import sys
import tempfile
from pathlib import Path

import smallsample
from benchmarks.interfaces import BENCHMARKS
from benchmarks.measure import SELECTED_SIZES, SIZE_NAMES, BenchmarkResult

_HEADER = ["Work", "Through", "Size", "CPU", "Wall", "Peak MB", "CPU for 10x", "Against the peers"]
_MAX_GROWTH = 12  # goal for the ratio of CPU times when the input is 10 times as large


def _format_number(value: float) -> str:
    return f"{float(f'{value:.3g}'):,g}"


def _format_duration(seconds: float) -> str:
    if seconds >= 1:
        return f"{_format_number(seconds)} s"
    return f"{_format_number(1000 * seconds)} ms"


def _format_wall_time(result: BenchmarkResult) -> str:
    duration, goal = _format_duration(result.usage.wall_seconds), result.max_wall_seconds
    if goal is None:
        return duration
    missed = ", **missed**" if result.usage.wall_seconds > goal else ""
    return f"{duration} (goal {goal:g} s{missed})"


def _format_comparison(result: BenchmarkResult, peer: str) -> str:
    """Format the speedup over `peer`, or the slowdown if the goal is a speedup below 1."""
    speedup = result.peer_usage[peer].cpu_seconds / result.usage.cpu_seconds
    goal = result.speedup_goals.get(peer)
    if not goal:
        return f"{_format_number(speedup)}x as fast as {peer}"
    missed = "" if speedup >= goal else ", **missed**"
    if goal < 1:
        return f"{_format_number(1 / speedup)}x the time of {peer} (goal {1 / goal:g}x{missed})"
    return f"{_format_number(speedup)}x as fast as {peer} (goal {goal:g}x{missed})"


def _format_cells(result: BenchmarkResult, baseline: BenchmarkResult | None) -> list[str]:
    """Format a table row. `baseline` is the same benchmark at a tenth of the size, if it ran."""
    growth = result.usage.cpu_seconds / baseline.usage.cpu_seconds if baseline else 0
    comparisons = [_format_comparison(result, peer) for peer in result.peer_usage]
    comparisons += [f"{peer} skipped: {reason}" for peer, reason in result.skip_reasons.items()]
    return [
        result.name,
        result.interface,
        f"{result.size:,}" if result.size else "",
        _format_duration(result.usage.cpu_seconds),
        _format_wall_time(result),
        f"{result.usage.peak_megabytes:,.0f}" if result.usage.peak_megabytes else "",
        (f"{growth:.1f}x" if baseline else "") + (" **missed**" if growth > _MAX_GROWTH else ""),
        "; ".join(comparisons),
    ]


def main(keywords: list[str]) -> None:
    """Run the benchmarks that match `keywords`, and print each result as it completes."""
    selected = [
        benchmark
        for name, benchmark in BENCHMARKS.items()
        if all(keyword in name for keyword in keywords)
    ]
    if not selected:
        sys.exit(f"no benchmark matches {keywords}; choose from:\n  " + "\n  ".join(BENCHMARKS))
    if not set(SELECTED_SIZES) <= set(SIZE_NAMES):
        sys.exit(
            f"BENCH_SIZES must be one or more of {','.join(SIZE_NAMES)}; "
            f"got {','.join(SELECTED_SIZES)}"
        )
    # Compile to bytecode as pip does, in case PYTHONDONTWRITEBYTECODE is set in a checkout.
    for package_directory in (*smallsample.__path__, Path(__file__).parent):
        compileall.compile_dir(package_directory, quiet=2)
    print(f"| {' | '.join(_HEADER)} |\n|---|---|--:|--:|--:|--:|--:|---|")
    for benchmark in selected:
        baselines: dict[tuple[str, int | None], BenchmarkResult] = {}
        with tempfile.TemporaryDirectory() as directory:
            for result in benchmark(Path(directory)):
                cells = _format_cells(result, baselines.get((result.name, result.size)))
                print(f"| {' | '.join(cells)} |", flush=True)
                if result.size:
                    baselines[result.name, 10 * result.size] = result


if __name__ == "__main__":
    main(sys.argv[1:])
