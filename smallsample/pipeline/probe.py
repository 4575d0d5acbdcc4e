"""A probe: what is needed to repeat a job that calls the user's code, and to compare the results.

No record of what that code reads can be complete, so a job's record is trusted only after its
probe has given the same results. A cheap job is repeated completely, and its outputs are compared.
A costly one is repeated up to the first results of each function.
"""

import base64
import pickle
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, Self

from smallsample.user_code.dependencies import Dependencies
from smallsample.user_code.result_digests import ResultDigest

MAX_CHEAP_JOB_SECONDS = 10


class NamedList(list[Any]):
    """A list whose items also have names, like the `input` of Snakemake's `snakemake` object."""

    def __init__(self, items: Iterable[Any], named_items: Mapping[str, Any]) -> None:
        super().__init__(items)
        self._named_items = dict(named_items)
        vars(self).update(named_items)

    def __getitem__(self, key: Any) -> Any:
        return self._named_items[key] if isinstance(key, str) else super().__getitem__(key)

    def get(self, name: str, default: Any = None) -> Any:
        """Return the item `name`, or `default`."""
        return self._named_items.get(name, default)

    def keys(self) -> Iterable[str]:
        """Return the names."""
        return self._named_items.keys()

    def items(self) -> Iterable[tuple[str, Any]]:
        """Return the pairs of name and item."""
        return self._named_items.items()


def map_paths(files: Any, convert: Callable[[str], object]) -> NamedList:
    """Apply `convert` to each path in a rule's inputs or outputs, and keep their names."""

    def convert_item(item: Any) -> str | list[str]:
        return (
            [str(convert(path)) for path in item] if isinstance(item, list) else str(convert(item))
        )

    return NamedList(convert_item(files), {key: convert_item(item) for key, item in files.items()})


class ScriptArguments(NamedTuple):
    """The parts of a script's `snakemake` object. Paths are relative to the output directory."""

    input: NamedList
    output: NamedList
    params: dict[str, Any]
    wildcards: dict[str, str]

    def encode(self) -> str:
        """Serialize by pickling, since JSON would alter dates and numeric keys in `params`."""
        return base64.b64encode(pickle.dumps(self)).decode()

    @classmethod
    def decode(cls, text: str) -> Self:
        """Deserialize the result of `encode`. Like the probe itself, this can execute code."""
        return cls(*pickle.loads(base64.b64decode(text)))


@dataclass
class Probe:
    """The probe of one job.

    Attributes
    ----------
    arguments
        The encoded `ScriptArguments` of the job.
    digests
        The digest of the first results of each of the user's functions.
    duration_seconds
        The job's wall time.
    host
        The name of the machine that ran the job.
    """

    arguments: str
    digests: list[ResultDigest]
    duration_seconds: float
    host: str

    @property
    def is_cheap(self) -> bool:
        """Whether the job may be repeated completely."""
        return self.duration_seconds <= MAX_CHEAP_JOB_SECONDS

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> Self:
        """Deserialize the JSON form of a probe's attributes."""
        digests = [ResultDigest(*digest) for digest in data["digests"]]
        return cls(data["arguments"], digests, data["duration_seconds"], data["host"])


@dataclass
class ProbeContext:
    """The `snakemake` object that a script receives in a probe.

    Inputs are in `output_directory`, and outputs in `scratch_directory`. `dependencies` collects
    those that the script adds to its job's record.
    """

    input: NamedList
    output: NamedList
    params: NamedList
    wildcards: NamedList
    output_directory: Path
    scratch_directory: Path
    dependencies: Dependencies = field(default_factory=Dependencies)
    threads: int = 1
