"""Start the worker process, and exchange messages with it."""

import os
import signal
import socket
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from multiprocessing.connection import Connection
from typing import ClassVar

from smallsample.pipeline.execution.messages import JobRequest, JobResult, JobStart
from smallsample.pipeline.execution.processes import fork_process_group, kill_process_group
from smallsample.pipeline.execution.worker import serve_jobs

# A fork's cost grows with its memory. Beyond this, a worker with fewer libraries repays its start.
_MAX_PRESTARTED_JOB_COUNT = 200
_WORKER_PROGRAM = (
    "import sys; sys.path[:] = sys.argv[2:]; "
    f"from {serve_jobs.__module__} import serve_jobs; serve_jobs(int(sys.argv[1]))"
)


class WorkerClient:
    """A worker process, and the connection to it.

    Parameters
    ----------
    fork
        Whether the worker is a fork, which shares the modules of this process. That is safe only
        while this process has one thread, and has run no user's code.
    preload
        A function that a fork calls while it waits for its first job.
    """

    _prestarted: ClassVar[list[WorkerClient]] = []

    def __init__(self, fork: bool = False, preload: Callable[[], None] | None = None) -> None:
        self._socket, worker_socket = socket.socketpair()
        self._job_process_ids: dict[int, int] = {}
        self._is_closed = False
        # On a terminal, the jobs' output passes through sys.stderr, so that it clears the bar.
        terminals = [descriptor for descriptor in (1, 2) if os.isatty(descriptor) and os.isatty(2)]
        output_reader, output_writer = os.pipe()
        descriptor = worker_socket.fileno()

        def serve_in_fork() -> None:
            self._socket.close()
            os.close(output_reader)
            for terminal in terminals:
                os.dup2(output_writer, terminal)
            serve_jobs(descriptor, preload)

        self._process: subprocess.Popen[bytes] | None = None
        if fork:
            self._process_id = fork_process_group(serve_in_fork)
        else:
            self._process = subprocess.Popen(
                [sys.executable, "-c", _WORKER_PROGRAM, str(descriptor), *sys.path],
                stdout=output_writer if 1 in terminals else None,
                stderr=output_writer if 2 in terminals else None,
                pass_fds=[descriptor],
                process_group=0,
            )
            self._process_id = self._process.pid
        worker_socket.close()
        os.close(output_writer)
        self._connection = Connection(os.dup(self._socket.fileno()))
        self._relay = threading.Thread(target=_relay_output, args=[output_reader], daemon=True)
        self._has_terminal = bool(terminals)
        if terminals:
            self._relay.start()
        else:
            os.close(output_reader)
        self._has_requests = False

    @classmethod
    @contextmanager
    def prestart(cls, preload: Callable[[], None] | None = None) -> Iterator[None]:
        """Fork a worker now, which `acquire` returns inside the block."""
        client = cls(fork=True, preload=preload)
        cls._prestarted.append(client)
        try:
            yield
        finally:
            cls._prestarted.clear()
            client.close()

    @classmethod
    def acquire(cls, job_count: int) -> WorkerClient:
        """Return the prestarted worker, or a new interpreter, for a run of `job_count` jobs."""
        if cls._prestarted and job_count <= _MAX_PRESTARTED_JOB_COUNT:
            return cls._prestarted.pop()
        while cls._prestarted:
            cls._prestarted.pop().close()
        return cls()

    def submit(self, request: JobRequest) -> None:
        """Start a job. If the worker has died, `iterate_results` reports that."""
        self._has_requests = True
        with suppress(OSError):
            self._connection.send(request)

    def iterate_results(self) -> Iterator[JobResult]:
        """Yield each job's result. Raise ChildProcessError if the worker ends before `close`."""
        with suppress(EOFError, OSError):
            while True:
                reply = self._connection.recv()
                if isinstance(reply, JobStart):
                    self._job_process_ids[reply.job_id] = reply.process_id
                else:
                    del self._job_process_ids[reply.job_id]
                    yield reply
        if not self._is_closed:
            for process_id in self._job_process_ids.values():
                kill_process_group(process_id)
            raise ChildProcessError(f"the worker process {describe_exit(self.close())}")

    def close(self) -> int:
        """Stop the worker and its jobs, and return its exit code, or 0 if it was closed before."""
        if self._is_closed:
            return 0
        self._is_closed = True
        with self._socket, suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)
        if not self._has_requests:  # it may still be importing
            kill_process_group(self._process_id)
        if self._process:
            exit_code = self._process.wait()
        else:
            exit_code = os.waitstatus_to_exitcode(os.waitpid(self._process_id, 0)[1])
        if self._has_terminal:
            self._relay.join(timeout=1)  # a job's daemon may hold the pipe open
        return exit_code


def _relay_output(descriptor: int) -> None:
    with os.fdopen(descriptor, errors="backslashreplace") as lines:
        for line in lines:
            print(line.removesuffix("\n"), file=sys.stderr)


def describe_exit(exit_code: int) -> str:
    """Describe how a process ended, as the predicate of a sentence."""
    if exit_code >= 0:
        return f"exited with status {exit_code}"
    if exit_code == -signal.SIGKILL:
        return "was killed by SIGKILL, which usually means that it ran out of memory"
    return f"was killed by signal {-exit_code} ({signal.strsignal(-exit_code)})"
