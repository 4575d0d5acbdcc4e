"""The worker process, which imports the libraries once and runs the jobs in its forks.

The worker runs no user's code, so every fork starts from the same state. It and each fork lead
their own process groups. When the run ends, even by SIGKILL, the connection closes and the worker
kills the groups of the remaining forks.
"""

import gc
import os
import signal
import socket
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection, Pipe, wait
from pathlib import Path
from typing import IO

from threadpoolctl import threadpool_limits

from smallsample.pipeline.execution.job_process import compile_script, run_jobs
from smallsample.pipeline.execution.messages import (
    THREAD_VARIABLES,
    JobRequest,
    JobResult,
    JobStart,
    ResourceUsage,
)
from smallsample.pipeline.execution.preloading import import_modules, list_script_imports
from smallsample.pipeline.execution.processes import fork_process_group, kill_process_group

_CLEANUP_SECONDS = 1  # from a job's SIGINT until its SIGKILL


def serve_jobs(descriptor: int, preload: Callable[[], None] | None = None) -> None:
    """Call `preload`, and run the jobs that the socket `descriptor` requests until it closes."""
    gc.disable()  # imports make little garbage, and a collection in a fork would copy every page
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    environment = {**os.environ, **dict.fromkeys(THREAD_VARIABLES, "1")}
    # Arrow's own allocator would fill huge pages with zeros in every fork.
    os.environ.update({"ARROW_DEFAULT_MEMORY_POOL": "system"} | environment)
    threadpool_limits(1)
    import_modules(["snakemake.io"])  # for a job's params
    if preload:
        with suppress(Exception):  # the job that needs it fails likewise, and reports it
            preload()
    _Worker(Connection(descriptor)).serve()


@dataclass(eq=False)
class _Fork:
    """A fork, with its latest request and its usage before that."""

    process_id: int
    connection: Connection
    crash_file: IO[bytes]
    request: JobRequest
    start_time: float
    earlier_usage: ResourceUsage = ResourceUsage()  # noqa: RUF009
    is_idle: bool = False

    def build_result(self, exit_code: int, usage: ResourceUsage) -> JobResult:
        seconds = time.monotonic() - self.start_time
        self.crash_file.seek(0)
        crash_report = self.crash_file.read().decode(errors="replace")
        usage = usage.subtract(self.earlier_usage)
        return JobResult(self.request.job_id, exit_code, seconds, usage, crash_report)


class _Worker:
    """The event loop of the worker process."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._environment = dict(os.environ)
        self._signal_reader, self._signal_writer = socket.socketpair()
        self._forks: list[_Fork] = []
        self._pending_imports: dict[Path, list[str]] = {}  # for a script's next fork

    def serve(self) -> None:
        self._signal_writer.setblocking(False)
        signal.set_wakeup_fd(self._signal_writer.fileno(), warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        try:
            with suppress(EOFError, ConnectionError):
                while True:
                    self._handle_events()
        finally:
            self._stop_forks()

    def _handle_events(self) -> None:
        forks = {fork.connection: fork for fork in self._forks if not fork.connection.closed}
        ready = wait([self._connection, self._signal_reader, *forks])
        for connection, fork in forks.items():
            if connection in ready:
                self._handle_script_end(fork)
        if self._signal_reader in ready:
            self._signal_reader.recv(4096)
            self._reap_forks()
        if self._connection in ready:
            self._start_job(self._connection.recv())

    def _start_job(self, request: JobRequest) -> None:
        changed_variables = dict(request.environment.items() - self._environment.items())
        request = request._replace(environment=changed_variables)
        fork = self._reuse_fork(request) or self._create_fork(request)
        self._connection.send(JobStart(request.job_id, fork.process_id))

    def _reuse_fork(self, request: JobRequest) -> _Fork | None:
        """Send `request` to an idle fork of the same script. The idle forks before it exit."""
        for fork in self._forks:
            if not fork.is_idle or fork.connection.closed:
                continue
            previous = fork.request
            if (previous.script, previous.environment) == (request.script, request.environment):
                with suppress(OSError):
                    fork.connection.send(request)
                    fork.request, fork.start_time, fork.is_idle = request, time.monotonic(), False
                    return fork
            fork.connection.close()
        return None

    def _create_fork(self, request: JobRequest) -> _Fork:
        import_modules(self._pending_imports.pop(request.script, []))
        import_modules(list_script_imports(request.script))
        compile_script(request.script)
        connection, fork_connection = Pipe()
        crash_file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115

        def run_in_fork() -> None:
            signal.set_wakeup_fd(-1)
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            # A shell's background run ignores SIGINT, but `_stop_forks` relies on it for cleanup.
            signal.signal(signal.SIGINT, signal.default_int_handler)
            for channel in (self._connection, self._signal_reader, self._signal_writer, connection):
                channel.close()
            for other_fork in self._forks:
                other_fork.connection.close()
            run_jobs(request, fork_connection, crash_file)

        gc.freeze()
        start_time = time.monotonic()
        with fork_connection:
            process_id = fork_process_group(run_in_fork)
        self._forks.append(_Fork(process_id, connection, crash_file, request, start_time))
        return self._forks[-1]

    def _handle_script_end(self, fork: _Fork) -> None:
        try:
            imported_modules, usage = fork.connection.recv()
        except EOFError, OSError:
            fork.connection.close()
            return
        self._pending_imports.setdefault(fork.request.script, []).extend(imported_modules)
        if usage:
            result = fork.build_result(0, usage)
            fork.earlier_usage, fork.is_idle = usage, True
            self._connection.send(result)

    def _reap_forks(self) -> None:
        for fork in list(self._forks):
            process_id, status, usage = os.wait4(fork.process_id, os.WNOHANG)
            if not process_id:
                continue
            kill_process_group(process_id)  # the processes that the job left behind
            self._forks.remove(fork)
            with fork.connection, fork.crash_file:
                if not fork.is_idle:
                    exit_code = os.waitstatus_to_exitcode(status)
                    result = fork.build_result(exit_code, ResourceUsage.from_rusage(usage))
                    self._connection.send(result)

    def _stop_forks(self) -> None:
        for fork in self._forks:
            os.kill(fork.process_id, signal.SIGKILL if fork.is_idle else signal.SIGINT)
        deadline = time.monotonic() + _CLEANUP_SECONDS
        for fork in self._forks:
            while time.monotonic() < deadline and not os.waitpid(fork.process_id, os.WNOHANG)[0]:
                time.sleep(0.005)
            kill_process_group(fork.process_id)
