"""Print the first missing prerequisite of the installation, or nothing.

`make` runs this file with the user's interpreter, so it must parse on any Python 3.
"""

import os
import shlex
import shutil
import sys
import sysconfig
from pathlib import Path

MIN_VERSION = (3, 15)


def find_missing_prerequisite():
    """Return a one-line message that names the prerequisite and the remedy, or ''."""
    if sys.version_info < MIN_VERSION:
        version = ".".join(map(str, sys.version_info[:2]))
        return f"Python 3.15 or later is required, got {version}; name one with PYTHON=PATH"
    compiler = shlex.split(os.environ.get("CC") or sysconfig.get_config_var("CC") or "cc")[0]
    if not shutil.which(compiler):
        return f"Snakemake's dependency immutables needs a C compiler; install {compiler} or set CC"
    if not Path(sysconfig.get_path("include"), "Python.h").is_file():
        return "Snakemake's dependency immutables needs Python.h; install Python's C headers"
    return ""


if __name__ == "__main__":
    print(find_missing_prerequisite())
