"""Detection of the peers that cannot run in this environment, so that they are skipped."""

import shutil
import subprocess
import sys
from collections.abc import Iterable
from functools import cache, partial


def find_import_error(module_name: str) -> str | None:
    """Return why `module_name` cannot be imported, or None if it can.

    The import runs in a subprocess, because it can fail with any exception: imodels 3.0.4 raises
    TypeError with scikit-learn 1.10.
    """
    command = [sys.executable, "-c", f"import {module_name}"]
    process = subprocess.run(command, capture_output=True, text=True, check=False)
    if not process.returncode:
        return None
    lines = process.stderr.strip().splitlines() or [f"exit status {process.returncode}"]
    return f"import {module_name} failed with {lines[-1]}"


def _find_r_package_error(package: str) -> str | None:
    if not shutil.which("Rscript"):
        return "Rscript is not on the PATH"
    command = ["Rscript", "-e", f"quit(status = !nzchar(system.file(package = '{package}')))"]
    return f"R lacks {package}" if subprocess.run(command, check=False).returncode else None


_CHECKS = {
    "glmer": cache(partial(_find_r_package_error, "lme4")),
    "SimDesign": cache(partial(_find_r_package_error, "SimDesign")),
    "imodels": cache(partial(find_import_error, "imodels")),
}


def find_skip_reasons(peers: Iterable[str]) -> dict[str, str]:
    """Map each of `peers` that cannot run to the reason."""
    return {peer: reason for peer in peers if peer in _CHECKS and (reason := _CHECKS[peer]())}
