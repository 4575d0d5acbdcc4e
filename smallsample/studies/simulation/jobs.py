"""The split of a simulation into jobs, each of some conditions, methods and repeats."""

import hashlib
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from smallsample.studies.fields import ALL
from smallsample.studies.simulation.engine import split_repeats
from smallsample.studies.simulation.schema import SimulationStudy
from smallsample.studies.simulation.seeds import format_condition_key

PART_PATTERN = ".smallsample/parts/{method}/{condition}/{start}-{stop}.parquet"
_MAX_SLUG_LENGTH = 60
_SECONDS_PER_CALL = 0.002  # a guess, for a cluster's time limits

type Wildcards = Mapping[str, Any]


class JobPlan:
    """The jobs of `study`. A job is defined by its wildcards alone.

    The ranges of repeats follow the parts that `output_directory` already has, so that only
    further repeats get new jobs. No result depends on those ranges.
    """

    def __init__(self, study: SimulationStudy, output_directory: Path) -> None:
        self._study = study
        self._output_directory = output_directory
        indices = range(len(study.conditions))
        self._conditions = {ALL: list(indices)}
        if "condition" in study.job_axes:
            self._conditions = {_name_condition(study.conditions[i]): [i] for i in indices}
        self._methods = {ALL: study.variants}
        if "method" in study.job_axes:
            self._methods = {variant.name: [variant] for variant in study.variants}

    def list_jobs(self) -> list[dict[str, Any]]:
        """Return the wildcards of every job."""
        return [
            {"method": method, "condition": condition, "start": span.start, "stop": span.stop}
            for condition in self._conditions
            for method in self._methods
            for span in self._plan_repeats(method, condition)
        ]

    def describe_part(self, job: Wildcards) -> dict[str, Any]:
        """Return the fields of the `Part` that `job` writes, except its path."""
        return {
            "conditions": self._conditions[job["condition"]],
            "method_group": list(self._methods).index(job["method"]),
            "start": job["start"],
            "stop": job["stop"],
        }

    def list_conditions(self, job: Wildcards) -> list[dict[str, Any]]:
        """Return the conditions of `job`."""
        return [self._study.conditions[index] for index in self._conditions[job["condition"]]]

    def list_method_settings(self, job: Wildcards) -> list[dict[str, Any]]:
        """Return the settings of the methods of `job`."""
        return [variant.settings for variant in self._methods[job["method"]]]

    def estimate_seconds(self, job: Wildcards) -> float:
        """Guess the duration of `job`."""
        repeat_count = (int(job["stop"]) - int(job["start"])) * len(self.list_conditions(job))
        return repeat_count * (1 + len(self._methods[job["method"]])) * _SECONDS_PER_CALL

    def _plan_repeats(self, method: str, condition: str) -> Iterator[range]:
        """Cover the repeats with stored parts as far as they reach, and then with new ones."""
        repeats = self._study.repeats
        job_size = self._study.repeats_per_job or repeats
        pattern = Path(PART_PATTERN.format(method=method, condition=condition, start=0, stop=0))
        stored_stops: dict[int, int] = defaultdict(int)
        for path in (self._output_directory / pattern.parent).glob("*.parquet"):
            if match := re.fullmatch(r"([0-9]+)-([0-9]+)", path.stem):
                start, stop = map(int, match.groups())
                if stop <= min(repeats, start + job_size):
                    stored_stops[start] = max(stored_stops[start], stop)
        start = 0
        while stored_stops[start] > start:
            yield range(start, start := stored_stops[start])
        if start < repeats:
            yield from split_repeats(range(start, repeats), job_size)


def _name_condition(condition: Mapping[str, Any]) -> str:
    """Return a readable directory name, which a digest makes unique."""
    text = "_".join(f"{name}{level}" for name, level in sorted(condition.items()))
    slug = re.sub(r"[^A-Za-z0-9_.-]+", "", text)[:_MAX_SLUG_LENGTH]
    digest = hashlib.sha256(format_condition_key(condition).encode()).hexdigest()[:10]
    return f"{slug}_{digest}".lstrip("_.-")
