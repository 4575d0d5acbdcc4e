"""Run the probes of recorded jobs, in a server process that starts on demand."""

import atexit
import os
import platform
import socket
import subprocess
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from multiprocessing.connection import Connection, Pipe
from pathlib import Path

from smallsample.pipeline.job_records import STUDY_DIRECTORY_PARAM, JobRecord
from smallsample.pipeline.probe import ScriptArguments
from smallsample.pipeline.probe_server import ProbeRequest, ProbeResult, serve_probes

# Snakemake sets these for each job. The number of threads can affect a sum's last bits.
_THREAD_VARIABLES = {
    f"{library}_NUM_THREADS": "1" for library in ("OMP", "GOTO", "OPENBLAS", "MKL", "NUMEXPR")
}
_SERVER_PROGRAM = (
    "import sys; sys.path[:] = sys.argv[2:]; "
    f"from {serve_probes.__module__} import serve_probes; serve_probes(int(sys.argv[1]))"
)


def build_request(
    record: JobRecord,
    script_directory: Path,
    output_directory: Path,
    study_directory: Path,
    is_complete: bool,
) -> ProbeRequest:
    """Build the request to repeat the job of `record` in the present environment."""
    probe = record.probe
    assert probe is not None
    arguments = ScriptArguments.decode(probe.arguments)
    if arguments.params.get(STUDY_DIRECTORY_PARAM):
        arguments.params[STUDY_DIRECTORY_PARAM] = str(study_directory.absolute())
    variables = os.environ | _THREAD_VARIABLES
    if record.interpreter:
        variables["PATH"] = os.pathsep.join(
            [str(Path(record.interpreter).parent), *os.get_exec_path()]
        )
    return ProbeRequest(
        script=(script_directory / record.script).absolute(),
        arguments=arguments,
        output_directory=output_directory.absolute(),
        study_directory=study_directory.absolute(),
        digests=probe.digests,
        checksums=record.outputs if is_complete else None,
        allow_rounding=probe.host != platform.node(),
        variables=variables,
        search_path=record.search_path or [str(Path(entry).absolute()) for entry in sys.path],
        timeout_seconds=60 + 10 * probe.duration_seconds,
    )


class ProbeClient:
    """The connections to probe servers, one for each interpreter.

    A server ends when its connection closes, so it cannot outlive this process.
    """

    def __init__(self) -> None:
        self._servers: dict[str, tuple[subprocess.Popen[bytes], Connection]] = {}
        atexit.register(self.close)

    def run_probe(self, request: ProbeRequest, interpreter: str = "") -> ProbeResult:
        """Run `request` with `interpreter`, by default this process's."""
        try:
            if interpreter not in self._servers:
                self._servers[interpreter] = _start_server(
                    interpreter or sys.executable, request.search_path, request.variables
                )
            connection = self._servers[interpreter][1]
            connection.send(request)
            result: ProbeResult = connection.recv()
        except OSError, EOFError:
            self.close()
            return ProbeResult(f"your code cannot be called with {interpreter or sys.executable}")
        return result

    def close(self) -> None:
        """Stop the servers. A later probe starts a new one."""
        while self._servers:
            process, connection = self._servers.popitem()[1]
            with suppress(OSError), socket.socket(fileno=os.dup(connection.fileno())) as endpoint:
                endpoint.shutdown(socket.SHUT_RDWR)  # also for copies in forks of this process
            connection.close()
            process.wait()


def _start_server(
    interpreter: str, search_path: Sequence[str], variables: Mapping[str, str]
) -> tuple[subprocess.Popen[bytes], Connection]:
    connection, server_end = Pipe()
    with server_end:
        process = subprocess.Popen(
            [interpreter, "-P", "-c", _SERVER_PROGRAM, str(server_end.fileno()), *search_path],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            pass_fds=[server_end.fileno()],
            env=variables,
            start_new_session=True,
        )
    return process, connection
