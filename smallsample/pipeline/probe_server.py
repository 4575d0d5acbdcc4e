"""The process that runs probes. Each runs in a fork, so the user's code affects no later one."""

import importlib
import os
import runpy
import select
import signal
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from multiprocessing.connection import Connection, Pipe
from pathlib import Path
from typing import Any, NoReturn

from smallsample.errors import InputError, format_error, format_list
from smallsample.io.atomic import compute_checksum
from smallsample.pipeline.probe import NamedList, ProbeContext, ScriptArguments, map_paths
from smallsample.user_code.dependencies import Dependencies
from smallsample.user_code.paths import WORKER_MODULE
from smallsample.user_code.recording import (
    LIBRARY_PACKAGES,
    record_dependencies,
    snapshot_dependencies,
)
from smallsample.user_code.result_digests import ResultChecker, ResultDigest
lazy from smallsample.pipeline.comparison import compare_parquet_tables

_POLL_INTERVAL_SECONDS = 0.2


@dataclass
class ProbeRequest:
    """A job to repeat, and the results to expect.

    Attributes
    ----------
    script, arguments
        The job's script, and its arguments with paths relative to `output_directory`.
    output_directory, study_directory
        The absolute paths of the job's results, and of the directory that it reads from.
    digests
        The expected first results of the user's functions.
    checksums
        The expected checksums of the outputs, or None to stop after `digests`.
    allow_rounding
        Whether Parquet outputs may differ within the tolerance of `verify`.
    variables, search_path
        The values for `os.environ` and `sys.path`.
    timeout_seconds
        The wall time after which the probe fails.
    """

    script: Path
    arguments: ScriptArguments
    output_directory: Path
    study_directory: Path
    digests: list[ResultDigest]
    checksums: dict[str, str] | None
    allow_rounding: bool
    variables: dict[str, str]
    search_path: list[str]
    timeout_seconds: float


@dataclass
class ProbeResult:
    """The outcome of a probe.

    Attributes
    ----------
    difference
        A sentence on what differs or failed, or None if the results are equal.
    dependencies
        What the user's code used until the probe ended.
    library_modules
        The modules that the server can import in advance for the next probe.
    """

    difference: str | None
    dependencies: Dependencies = field(default_factory=Dependencies)
    library_modules: list[str] = field(default_factory=list)


def serve_probes(descriptor: int) -> None:
    """Answer each `ProbeRequest` on the socket `descriptor`, until the client closes it."""
    client = Connection(descriptor)
    os.set_inheritable(descriptor, False)
    library_modules: list[str] = []
    with suppress(EOFError, ConnectionError):
        while True:
            request = client.recv()
            for name in library_modules:
                with suppress(Exception):
                    importlib.import_module(name)
            with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch_directory:
                result = _run_in_fork(request, Path(scratch_directory), client)
            library_modules = result.library_modules
            client.send(result)


def _run_in_fork(request: ProbeRequest, scratch_directory: Path, client: Connection) -> ProbeResult:
    """Run the probe in a new process group, which ends with the probe or with the client."""
    reader, writer = Pipe(duplex=False)
    if not (pid := os.fork()):
        os.setpgid(0, 0)
        client.close()
        _ProbeRun(request, scratch_directory, writer.send).run()
    deadline = time.monotonic() + request.timeout_seconds
    try:
        # The user's workers inherit `writer`, so a crash need not close the pipe.
        while time.monotonic() < deadline:
            ready = select.select([reader, client], [], [], _POLL_INTERVAL_SECONDS)[0]
            if client in ready:
                raise EOFError
            has_ended = os.waitid(os.P_PID, pid, os.WEXITED | os.WNOHANG | os.WNOWAIT)
            if reader.poll():
                result: ProbeResult = reader.recv()
                return result
            if has_ended:
                return ProbeResult("your code crashed when it was called again")
        return ProbeResult(f"your code did not finish in {request.timeout_seconds:.0f} s")
    finally:
        with suppress(OSError):
            os.killpg(pid, signal.SIGTERM)  # lets a resource tracker release its semaphores
        os.kill(pid, signal.SIGKILL)
        os.waitpid(pid, 0)
        reader.close()
        writer.close()


class _ProbeRun:
    """One execution of a job's script, in a process that exits once it has sent the result."""

    def __init__(
        self, request: ProbeRequest, scratch_directory: Path, send: Callable[[Any], None]
    ) -> None:
        self._request = request
        self._scratch_directory = scratch_directory
        self._send = send
        self._pid = os.getpid()
        self._preloaded_modules = set(sys.modules)
        self._dependencies = Dependencies()

    def run(self) -> NoReturn:
        try:
            self._conclude(self._execute_script())
        except BaseException as error:
            self._conclude(f"it fails now: {format_error(error)}")

    def _execute_script(self) -> str | None:
        request = self._request
        os.environ.clear()
        os.environ.update(request.variables)
        sys.path[:] = request.search_path
        context = self._build_context()
        checker = None if request.checksums else ResultChecker(request.digests, self._stop_early)
        with record_dependencies(request.study_directory, checker) as self._dependencies:
            runpy.run_path(str(request.script), {"snakemake": context}, "__main__")
        self._dependencies = Dependencies.merge([context.dependencies, self._dependencies])
        references = list(dict.fromkeys(digest.reference for digest in request.digests))
        if checker:  # it ends the process unless a result is missing, or none was expected
            is_equal = not any(digest.result_count for digest in request.digests)
        else:
            is_equal = all(map(self._is_output_equal, request.arguments.output))
        return None if is_equal else _describe_difference(references)

    def _build_context(self) -> ProbeContext:
        request, arguments = self._request, self._request.arguments
        outputs = map_paths(arguments.output, self._scratch_directory.joinpath)
        for output in outputs:
            Path(output).parent.mkdir(parents=True, exist_ok=True)
        return ProbeContext(
            map_paths(arguments.input, request.output_directory.joinpath),
            outputs,
            NamedList(arguments.params.values(), arguments.params),
            NamedList(arguments.wildcards.values(), arguments.wildcards),
            request.output_directory,
            self._scratch_directory,
        )

    def _is_output_equal(self, name: str) -> bool:
        request, path = self._request, self._scratch_directory / name
        if request.checksums and compute_checksum(path) == request.checksums[name]:
            return True
        if request.allow_rounding and name.endswith(".parquet"):
            with suppress(InputError):
                compare_parquet_tables(request.output_directory / name, path)
                return True
        return False

    def _stop_early(self, differing_reference: str | None) -> None:
        """End the probe within a call, where the script could catch an exception and continue."""
        if os.getpid() == self._pid:
            self._dependencies = snapshot_dependencies()
            self._conclude(differing_reference and _describe_difference([differing_reference]))

    def _conclude(self, difference: str | None) -> NoReturn:
        try:
            modules = [
                name
                for name in list(sys.modules)
                if name.partition(".")[0] in LIBRARY_PACKAGES
                and name not in self._preloaded_modules
                and not name.startswith(WORKER_MODULE)
                and "__main__" not in name
            ]
            if os.getpid() == self._pid:
                self._send(ProbeResult(difference, self._dependencies, modules))
        finally:
            os._exit(0)


def _describe_difference(references: list[str]) -> str:
    verb = "gives" if len(references) == 1 else "give"
    return f"{format_list(references, 3)} {verb} other results now"
