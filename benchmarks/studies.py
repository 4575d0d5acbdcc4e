"""Benchmarks of whole studies through Snakemake, including their figures and reports."""

import shutil
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import yaml

from benchmarks import inputs
from benchmarks.measure import (
    SELECTED_SIZES,
    SMALLSAMPLE,
    BenchmarkResult,
    ResourceUsage,
    measure_command,
    select_sizes,
)
from smallsample.bundled import ROOT, find_bundled_studies

type StudyFactory = Callable[[int], dict[str, Any]]

_SNAKEMAKE = SMALLSAMPLE.with_name("snakemake")
_PAPER_GOAL, _BUNDLED_GOAL = 4, 60  # wall seconds on 2 cores


def _measure_cold(output_directory: Path, *command: object) -> ResourceUsage:
    """Measure `command`, deleting `output_directory` before each run."""
    setup = partial(shutil.rmtree, output_directory, ignore_errors=True)
    return measure_command(*command, setup=setup)


def measure_study(study: object, directory: Path) -> ResourceUsage:
    output_directory = directory / "out"
    command = (SMALLSAMPLE, "run", study, "--cores", 2, "--out", output_directory)
    return _measure_cold(output_directory, *command)


def write_study(study: dict[str, Any], directory: Path) -> Path:
    path = directory / "study.yaml"
    path.write_text(yaml.safe_dump(study))
    return path


def benchmark_paper(directory: Path) -> Iterator[BenchmarkResult]:
    """Time the paper's study from scratch, and again when its results are up to date."""
    output_directory = directory / "out"
    snakemake = (_SNAKEMAKE, "--cores", 2, "--snakefile", ROOT / "Snakefile")
    for interface, command in (
        ("command", (SMALLSAMPLE, "run", "paper", "--cores", 2, "--out", output_directory)),
        ("Snakemake", (*snakemake, "--directory", output_directory)),
    ):
        usage = _measure_cold(output_directory, *command)
        yield BenchmarkResult("paper, cold", interface, None, usage, max_wall_seconds=_PAPER_GOAL)
        yield BenchmarkResult("paper, unchanged", interface, None, measure_command(*command))


def benchmark_bundled_study(name: str, directory: Path) -> Iterator[BenchmarkResult]:
    """Time an unmodified bundled study, which counts as the usual size."""
    if "usual" in SELECTED_SIZES:
        usage = measure_study(name, directory)
        yield BenchmarkResult(
            f"{name}, as bundled", "Snakemake", None, usage, max_wall_seconds=_BUNDLED_GOAL
        )


def benchmark_windows(directory: Path) -> Iterator[BenchmarkResult]:
    """Time a simulation study, and the archiving and verification of its results."""
    archive_path = directory / "results.zip"
    for size in select_sizes((10**4, 10**7, 10**8)):
        usage = measure_study(write_study(inputs.make_study(size), directory), directory)
        yield BenchmarkResult("run (windows)", "Snakemake", size, usage)
        usage = measure_command(SMALLSAMPLE, "archive", directory / "out", "-o", archive_path)
        yield BenchmarkResult("archive (windows)", "command", size, usage)
        usage = measure_command(SMALLSAMPLE, "verify", archive_path)
        yield BenchmarkResult("verify (windows)", "command", size, usage)


def _load_with_repeats(name: str, repeats: int) -> dict[str, Any]:
    return yaml.safe_load(find_bundled_studies()[name].read_text()) | {"repeats": repeats}


SCALED_STUDIES: dict[str, tuple[tuple[int, int, int], StudyFactory]] = {
    "further losses (probabilities)": ((10, 100, 1000), inputs.make_loss_study),
    "intervals (probabilities)": ((10, 100, 1000), inputs.make_interval_study),
    "classifiers (repeats)": ((2, 20, 200), inputs.make_classifier_study),
    "unseen (repeats)": ((2, 50, 500), partial(_load_with_repeats, "unseen")),
    "calibration (repeats)": ((2, 20, 200), partial(_load_with_repeats, "calibration")),
}


def benchmark_scaled_study(name: str, directory: Path) -> Iterator[BenchmarkResult]:
    """Time the study `name` of `SCALED_STUDIES` at each size."""
    sizes, make_study = SCALED_STUDIES[name]
    for size in select_sizes(sizes):
        usage = measure_study(write_study(make_study(size), directory), directory)
        yield BenchmarkResult(name, "Snakemake", size, usage)
