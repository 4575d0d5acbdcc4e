"""Benchmarks of the cost of a job, on the paper's study with one job per cell."""

from collections.abc import Iterator
from pathlib import Path

import yaml

from benchmarks.measure import BenchmarkResult, select_sizes
from benchmarks.studies import measure_study, write_study
from smallsample.bundled import find_bundled_studies

_JOBS_PER_PROBABILITY = 96  # 12 sizes, each with its counts and 7 methods


def benchmark_jobs(directory: Path) -> Iterator[BenchmarkResult]:
    """Time about 200, 2,000 and 20,000 jobs. The paper itself has 21 probabilities."""
    study = yaml.safe_load(find_bundled_studies()["paper"].read_text())
    del study["published"]
    for probability_count in select_sizes((2, 21, 205)):
        study["split_by"] = ["p", "size", "method", "p_d"]
        study["probabilities"] = [
            round(index / (probability_count + 1), 4) for index in range(1, probability_count + 1)
        ]
        usage = measure_study(write_study(study, directory), directory)
        job_count = probability_count * _JOBS_PER_PROBABILITY
        yield BenchmarkResult("one job per cell (jobs)", "command", job_count, usage)
