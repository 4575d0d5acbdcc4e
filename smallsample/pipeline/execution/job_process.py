"""The fork in which a job's script runs.

A fork that has loaded any of the user's code exits after that job. Otherwise it may take the next
job of the same script, since the page faults of a new fork cost more than a small job.
"""

import faulthandler
import gc
import os
import pickle
import resource
import sys
import tempfile
from contextlib import suppress
from functools import cache
from multiprocessing.connection import Connection
from pathlib import Path
from types import CodeType, ModuleType
from typing import IO

from threadpoolctl import threadpool_limits

from smallsample.pipeline.execution.messages import JobRequest, ResourceUsage, ScriptEnd
from smallsample.pipeline.execution.preloading import list_new_imports
from smallsample.pipeline.execution.processes import flush_standard_streams
from smallsample.user_code.sandbox import ImportSandbox

# A fork exits once its peak memory has grown by this. It bounds leaks, and the amount by
# which an earlier job can raise the peak in a later job's benchmark.
_MAX_GROWTH_MEGABYTES = 64


@cache
def compile_script(script: Path) -> CodeType:
    """Compile `script`. The worker calls this first, so that its forks inherit the result."""
    return compile(script.read_bytes(), script, "exec")


def _measure_usage() -> ResourceUsage:
    """Return the usage of this process and of the children that it has waited for."""
    processes = (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN)
    return ResourceUsage.from_rusage(*map(resource.getrusage, processes))


class _UserCodeDetector:
    """An audit hook. Loading the user's code or data raises events while a sandbox is active."""

    has_seen_user_code = False

    def handle_event(self, event: str, arguments: object) -> None:
        if ImportSandbox.active is not None:
            self.has_seen_user_code = True


def run_jobs(request: JobRequest, connection: Connection, crash_file: IO[bytes]) -> None:
    """Run `request`, and then those from `connection` for as long as this fork can be reused."""
    gc.enable()
    faulthandler.enable(crash_file, all_threads=False, c_stack=False)
    sys.argv = [str(request.script)]
    sys.path.append(str(request.script.parent))
    max_megabytes = _measure_usage().peak_megabytes + _MAX_GROWTH_MEGABYTES
    detector = _UserCodeDetector()
    if request.allows_reuse:
        sys.addaudithook(detector.handle_event)
    while True:
        module_count = len(sys.modules)
        module = _run_script(request)
        imported_modules = list_new_imports(module_count) if len(sys.modules) > module_count else []
        usage = _measure_usage()
        is_reusable = (
            request.allows_reuse
            and not detector.has_seen_user_code
            and usage.peak_megabytes < max_megabytes
        )
        flush_standard_streams()
        with suppress(OSError, EOFError):  # the worker needs this fork no more
            connection.send(ScriptEnd(imported_modules, usage if is_reusable else None))
            if is_reusable:
                vars(module).clear()
                request = connection.recv()
                continue
        return


def _run_script(request: JobRequest) -> ModuleType:
    """Run the script of `request` as Snakemake's executor would, and return its module."""
    os.chdir(request.working_directory)
    os.environ.update(request.environment)
    tempfile.tempdir = None
    if request.threads > 1:
        threadpool_limits(request.threads)
    if numpy_random := sys.modules.get("numpy.random"):
        numpy_random.seed()  # otherwise all forks draw the same numbers
    module = sys.modules["__main__"] = ModuleType("__main__")
    snakemake = pickle.loads(request.pickled_snakemake)
    vars(module).update(__file__=str(request.script), snakemake=snakemake)
    exec(compile_script(request.script), vars(module))
    return module
