"""The messages between the executor, the worker and the worker's forks."""

import sys
from pathlib import Path
from resource import struct_rusage
from typing import NamedTuple, Self

# Snakemake sets these to a job's number of threads.
THREAD_VARIABLES = (
    "OMP_NUM_THREADS",
    "GOTO_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "MKL_NUM_THREADS",
    "VECLIB_MAXIMUM_THREADS",
    "NUMEXPR_NUM_THREADS",
)
_MAX_RSS_PER_MEGABYTE = 2**20 if sys.platform == "darwin" else 2**10
_BLOCKS_PER_MEGABYTE = 2**11


class ResourceUsage(NamedTuple):
    """What a process and its children have used."""

    cpu_seconds: float = 0
    read_megabytes: float = 0
    written_megabytes: float = 0
    peak_megabytes: float = 0

    @classmethod
    def from_rusage(cls, *usages: struct_rusage) -> Self:
        """Combine the kernel's `usages`."""
        return cls(
            sum(usage.ru_utime + usage.ru_stime for usage in usages),
            sum(usage.ru_inblock for usage in usages) / _BLOCKS_PER_MEGABYTE,
            sum(usage.ru_oublock for usage in usages) / _BLOCKS_PER_MEGABYTE,
            max(usage.ru_maxrss for usage in usages) / _MAX_RSS_PER_MEGABYTE,
        )

    def subtract(self, earlier: Self) -> Self:
        """Return the usage since `earlier`. The peak is still that of the whole process."""
        return self._replace(
            cpu_seconds=self.cpu_seconds - earlier.cpu_seconds,
            read_megabytes=self.read_megabytes - earlier.read_megabytes,
            written_megabytes=self.written_megabytes - earlier.written_megabytes,
        )


class JobRequest(NamedTuple):
    """A request to run `script`, with the pickled object that it knows as `snakemake`.

    With `allows_reuse`, the fork may go on to the script's next job, unless it loads a user's code.
    """

    job_id: int
    script: Path
    pickled_snakemake: bytes
    threads: int
    working_directory: Path
    environment: dict[str, str]
    allows_reuse: bool


class JobStart(NamedTuple):
    """The worker's first reply to a request."""

    job_id: int
    process_id: int


class JobResult(NamedTuple):
    """The worker's last reply to a request.

    A negative `exit_code` is a signal's number. `crash_report` is then the Python stack, if known.
    """

    job_id: int
    exit_code: int
    seconds: float
    usage: ResourceUsage
    crash_report: str = ""


class ScriptEnd(NamedTuple):
    """A fork's message that its script has returned. `usage` is None if the fork now exits."""

    imported_modules: list[str]
    usage: ResourceUsage | None
