"""Classify paths as the user's or the installation's, and resolve them against a study."""

import os
import re
import sys
import sysconfig
from functools import cache
from pathlib import Path

from smallsample.bundled import PACKAGE

# In an archived study, this file holds the relative path of the working directory.
POINTER_FILE = "study-folder.txt"
# Worker processes import the user's files as submodules of this module.
WORKER_MODULE = "smallsample.user_code.worker_imports"

_SITE_PACKAGES_PATTERN = re.compile(r"[/\\](site|dist)-packages([/\\]|$)")
_SYSTEM_DIRECTORIES = (
    *("/bin", "/sbin", "/lib", "/lib64", "/usr", "/etc", "/dev", "/proc", "/sys"),
    *("/System", "/Library"),  # macOS
    *filter(None, (sysconfig.get_config_var("TZPATH") or "").split(os.pathsep)),  # time zones
)


def get_working_directory(study_directory: Path) -> Path:
    """Return the directory that a study's relative paths start from.

    This is `study_directory`, unless it holds the `POINTER_FILE` of an archived study.
    """
    pointer = study_directory / POINTER_FILE
    subdirectory = pointer.read_text(encoding="utf-8").strip("\n") if pointer.is_file() else ""
    return (study_directory / subdirectory).resolve()


@cache
def _find_library_prefixes() -> tuple[str, ...]:
    standard = [sysconfig.get_path(key) for key in ("stdlib", "platstdlib", "purelib", "platlib")]
    pip_targets = [entry for entry in sys.path if entry and any(Path(entry).glob("*.dist-info"))]
    return tuple(f"{directory}{os.sep}" for directory in [*standard, *pip_targets, PACKAGE])


@cache
def is_installed(path: str) -> bool:
    """Return whether the absolute `path` belongs to Python, a library or smallsample."""
    in_library_directory = f"{path}{os.sep}".startswith(_find_library_prefixes())
    return in_library_directory or bool(_SITE_PACKAGES_PATTERN.search(path))


def is_user_file(path: Path, working_directory: Path) -> bool:
    """Return whether the absolute `path` can be an input of the study in `working_directory`.

    Outside that directory, system and hidden directories are excluded, because libraries keep
    settings, keys and caches there. A hidden file in a parent directory, such as `../.env`, counts.
    """

    def is_in_any(*directories: str) -> bool:
        return any(
            path.is_relative_to(directory) and not working_directory.is_relative_to(directory)
            for directory in directories
        )

    if is_installed(str(path)):
        return False
    if path.suffix == ".py":
        return True
    if is_in_any(sys.prefix, sys.base_prefix):  # the environment may be in `working_directory`
        return False
    if path.is_relative_to(working_directory):
        return True
    if is_in_any(*_SYSTEM_DIRECTORIES):
        return False
    if path.parent in working_directory.parents and path.is_file():
        return True
    shared_parts = working_directory.parts
    return not any(part.startswith(".") for part in path.parts if part not in shared_parts)


def make_absolute(path: str | Path, start: str | Path) -> Path:
    """Join `path` to `start`, and remove `..`.

    Symbolic links keep their names, unless `..` leads out of one.
    """
    joined = Path(start, path)
    normalized, resolved = os.path.normpath(joined), os.path.realpath(joined)
    return Path(normalized if os.path.realpath(normalized) == resolved else resolved)


def make_relative(path: Path, start: Path) -> str:
    """Return `path` relative to `start`, with forward slashes."""
    return Path(os.path.relpath(path, start)).as_posix()


def encode_module_name(path: Path) -> str:
    """Return a module name from which a worker process can recover the source file `path`."""
    return f"{WORKER_MODULE}.{os.fsencode(path).hex()}"


def decode_module_name(name: str) -> Path | None:
    """Invert `encode_module_name`. Return None for the name of any other module."""
    parent, _, encoded_path = name.rpartition(".")
    return Path(os.fsdecode(bytes.fromhex(encoded_path))) if parent == WORKER_MODULE else None
