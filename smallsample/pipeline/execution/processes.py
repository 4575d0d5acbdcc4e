"""Fork and kill process groups."""

import atexit
import os
import signal
import sys
import threading
import traceback
from collections.abc import Callable
from contextlib import suppress


def kill_process_group(process_id: int) -> None:
    """Kill the process group that `process_id` leads, if it has any members."""
    with suppress(ProcessLookupError, PermissionError):  # macOS denies a signal to zombies
        os.killpg(process_id, signal.SIGKILL)


def fork_process_group(function: Callable[[], object]) -> int:
    """Call `function` in a fork that leads a new process group, and return its process ID."""
    flush_standard_streams()
    if process_id := os.fork():
        with suppress(OSError):  # both processes do this, since either may run first
            os.setpgid(process_id, process_id)
        return process_id
    exit_code = 1
    try:
        os.setpgid(0, 0)
        exit_code = _call_as_main(function)
    finally:
        os._exit(exit_code)


def _call_as_main(function: Callable[[], object]) -> int:
    """Call `function`, clean up as an interpreter does at its exit, and return the exit code."""
    # multiprocessing uses the same private functions. A true exit would take longer than most jobs.
    atexit._clear()
    try:
        function()
    except SystemExit as error:
        if error.code is None or isinstance(error.code, int):
            return error.code or 0
        sys.stderr.write(f"{error.code}\n")
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    except BaseException:
        traceback.print_exc()
    else:
        return 0
    finally:
        threading._shutdown()  # type: ignore[attr-defined]
        atexit._run_exitfuncs()
        flush_standard_streams()
    return 1


def flush_standard_streams() -> None:
    """Flush standard output and standard error, unless they are closed."""
    for stream in (sys.stdout, sys.stderr):
        with suppress(OSError, ValueError, AttributeError):
            stream.flush()
