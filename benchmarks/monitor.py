"""Run a command, and print its wall seconds, its largest process's peak megabytes, and CPU seconds.

A child inherits its parent's peak memory, so this parent imports as little as possible.
"""

import resource
import subprocess
import sys
import time


def get_peak_megabytes(usage: resource.struct_rusage) -> float:
    """Return the peak resident memory in `usage`, whose unit depends on the platform."""
    return usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)


if __name__ == "__main__":
    start = time.perf_counter()
    process = subprocess.run(sys.argv[1:], capture_output=True, text=True, check=False)
    wall_seconds = time.perf_counter() - start
    if process.returncode:
        sys.exit(process.stderr)
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    print(wall_seconds, get_peak_megabytes(usage), usage.ru_utime + usage.ru_stime)
    print(process.stdout[-10_000:])
