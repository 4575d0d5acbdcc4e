"""The files and libraries that results depend on, and the check for changes to them."""

import glob
import hashlib
import importlib.metadata
import json
import os
import re
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from itertools import filterfalse
from pathlib import Path
from typing import Any, Self

from smallsample.bundled import PACKAGE
from smallsample.errors import InputError, format_list
from smallsample.io.atomic import compute_checksum
from smallsample.user_code.paths import get_working_directory, make_absolute, make_relative

ABSENT = "absent"  # the fingerprint of a missing file, and the version of a missing library
STATE_DIRECTORY_NAME = ".smallsample"  # every output directory has one
# Import name -> distribution name. Looking one up in the metadata costs more than a small job.
COMMON_DISTRIBUTIONS = {
    name: name for name in ("numpy", "scipy", "pandas", "pyarrow", "matplotlib", "statsmodels")
}
COMMON_DISTRIBUTIONS |= {"yaml": "PyYAML", "PIL": "pillow", "sklearn": "scikit-learn"}

_VARIABLE_PATTERN = re.compile(r"\$([A-Za-z_]\w*)")


def compute_fingerprint(path: Path) -> str:
    """Return the checksum of the regular file `path`, or ABSENT if it is unreadable."""
    try:
        return compute_checksum(path) if path.is_file() else ABSENT
    except OSError:
        return ABSENT


def is_file_fingerprint(fingerprint: str) -> bool:
    """Return whether `fingerprint` is that of an existing regular file."""
    return fingerprint != ABSENT


def compute_package_digest() -> str:
    """Return a digest of all of smallsample's code, any of which the user's code may call."""
    sources = [path.read_bytes() for path in sorted(PACKAGE.rglob("*.py"))]
    return hashlib.sha256(b"\0".join(sources)).hexdigest()


def get_installed_version(distribution: str, search_path: Sequence[str] = ()) -> str:
    """Return the version of `distribution` on `search_path`, by default `sys.path`, or ABSENT."""
    matches = importlib.metadata.distributions(name=distribution, path=[*search_path] or sys.path)
    return next((match.version for match in matches), ABSENT)


def get_distribution_versions(import_names: set[str]) -> dict[str, str]:
    """Return the version of each distribution that provides one of the top-level `import_names`."""
    if import_names <= COMMON_DISTRIBUTIONS.keys():
        distributions = [COMMON_DISTRIBUTIONS[name] for name in import_names]
    else:
        providers = importlib.metadata.packages_distributions()
        distributions = [provider for name in import_names for provider in providers.get(name, [])]
    return {name: get_installed_version(name) for name in distributions}


def build_modified_error(names: list[str]) -> InputError:
    """Build the error for files that were modified while a run was using them."""
    return InputError(f"{format_list(names, 5)} changed during the run; run the study again")


@dataclass
class Dependencies:
    """The user's files and the libraries that some results depend on.

    Paths are relative to the study's working directory.

    Attributes
    ----------
    files
        The fingerprint of each file that was opened for reading, even if it was missing.
    libraries
        The version of each distribution that was imported.
    host_path_modules
        The file or directory name of each module that was found outside the study, for example
        through PYTHONPATH, by its path.
    package_digest
        The result of `compute_package_digest`, if a function was loaded.
    """

    files: dict[str, str] = field(default_factory=dict)
    libraries: dict[str, str] = field(default_factory=dict)
    host_path_modules: dict[str, str] = field(default_factory=dict)
    package_digest: str = ""

    def to_json(self) -> dict[str, Any]:
        """Serialize to JSON data, with sorted entries."""
        data = {
            "files": self.files,
            "libraries": self.libraries,
            "borrowed": self.host_path_modules,
        }
        sorted_data = {key: dict(sorted(entries.items())) for key, entries in data.items()}
        return {**sorted_data, "package": self.package_digest}

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> Self:
        """Deserialize the result of `to_json`."""
        files, libraries, modules = (dict(data[key]) for key in ("files", "libraries", "borrowed"))
        return cls(files, libraries, modules, data.get("package", ""))

    @classmethod
    def merge(cls, parts: Iterable[Dependencies]) -> Self:
        """Return the union of `parts`. Raise InputError if two read different contents."""
        merged = cls()
        for part in parts:
            for name, fingerprint in part.files.items():
                previous = merged.files.get(name, ABSENT)
                if not is_file_fingerprint(previous):
                    merged.files[name] = fingerprint
                elif is_file_fingerprint(fingerprint) and fingerprint != previous:
                    raise build_modified_error([name])
            merged.libraries |= part.libraries
            merged.host_path_modules |= part.host_path_modules
            merged.package_digest = part.package_digest or merged.package_digest
        return merged

    def find_changed(self, study_directory: Path) -> list[str]:
        """Return the files and libraries whose fingerprint or version has changed."""
        return ChangeDetector(study_directory).find_changed(self)

    def get_file_paths(self, study_directory: Path) -> list[Path]:
        """Return the absolute paths of the regular files that were read."""
        working_directory = get_working_directory(study_directory)
        return [
            make_absolute(name, working_directory)
            for name, fingerprint in self.files.items()
            if is_file_fingerprint(fingerprint)
        ]


class ChangeDetector:
    """Compare dependencies with the present files and libraries, each of which is read once."""

    def __init__(self, study_directory: Path) -> None:
        self._working_directory = get_working_directory(study_directory)
        self._get_fingerprint = cache(compute_fingerprint)
        self._get_version = cache(get_installed_version)
        self._get_package_digest = cache(compute_package_digest)

    def find_changed(
        self, dependencies: Dependencies, search_path: Sequence[str] = ()
    ) -> list[str]:
        """Return the changed files, and the changed libraries on `search_path` or `sys.path`."""
        changed = [
            name
            for name, fingerprint in dependencies.files.items()
            if self._get_fingerprint(self._working_directory / name) != fingerprint
        ]
        changed += [
            name
            for name, version in dependencies.libraries.items()
            if self._get_version(name, tuple(search_path)) != version
        ]
        if (
            dependencies.package_digest
            and dependencies.package_digest != self._get_package_digest()
        ):
            changed.append(PACKAGE.name)
        return changed


def list_declared_variables(depends_on: Iterable[str]) -> list[str]:
    """Return the environment variables that `depends_on` names, each in the form $NAME."""
    return [match[1] for entry in depends_on if (match := _VARIABLE_PATTERN.fullmatch(entry))]


def find_declared_files(depends_on: Iterable[str], study_directory: Path) -> list[str]:
    """Return the files that `depends_on` names, relative to the study's working directory.

    An entry is a file, a directory, a glob or a variable. Raise InputError if one of the first
    three matches no file.
    """
    working_directory = get_working_directory(study_directory)
    names: set[str] = set()
    for pattern in filterfalse(_VARIABLE_PATTERN.fullmatch, depends_on):
        paths = list(_expand_pattern(pattern, working_directory))
        if not paths:
            raise InputError(
                f"depends_on: {pattern!r} matches no file; give a path or glob relative to the "
                "study's directory"
            )
        paths += [log for path in paths for log in find_sqlite_log(path)]
        names.update(make_relative(path, working_directory) for path in paths)
    return sorted(names)


def find_sqlite_log(database: Path) -> list[Path]:
    """Return the write-ahead log of `database` in a list, which is empty if the log is."""
    log = Path(f"{database}-wal")
    return [log] if log.is_file() and log.stat().st_size else []


def _expand_pattern(pattern: str, working_directory: Path) -> Iterator[Path]:
    """Yield the files that `pattern` matches, and those in the directories that it matches.

    Wildcards and directories skip hidden files, bytecode caches and output directories. A study
    that depended on its own results would always be stale.
    """
    literal_prefix = make_absolute(pattern, working_directory)
    if literal_prefix.exists():  # a file name may contain brackets
        pattern = glob.escape(pattern)
    while not literal_prefix.exists():
        literal_prefix = literal_prefix.parent

    def is_generated(directory: Path) -> bool:
        if directory == literal_prefix or not directory.is_relative_to(literal_prefix):
            return False
        return directory.name == "__pycache__" or (directory / STATE_DIRECTORY_NAME).is_dir()

    for expression in (pattern, f"{pattern}/**"):
        # Unlike Path.glob, this function matches a leading dot only if the pattern has one.
        for match in glob.iglob(expression, root_dir=working_directory, recursive=True):  # noqa: PTH207
            path = make_absolute(match, working_directory)
            if path.is_file() and not any(map(is_generated, path.parents)):
                yield path


def fingerprint_declared_files(depends_on: Iterable[str], study_directory: Path) -> dict[str, str]:
    """Return the checksum of each file that `depends_on` names."""
    working_directory = get_working_directory(study_directory)
    return {
        name: compute_checksum(working_directory / name)
        for name in find_declared_files(depends_on, study_directory)
    }


def compute_depends_on_digest(depends_on: Sequence[str], checksums: Mapping[str, str]) -> str:
    """Return one digest of the declared files' `checksums` and variables, or '' if none."""
    variables = {name: os.environ.get(name) for name in list_declared_variables(depends_on)}
    text = json.dumps([checksums, variables], sort_keys=True)
    return hashlib.sha256(text.encode()).hexdigest() if depends_on else ""
