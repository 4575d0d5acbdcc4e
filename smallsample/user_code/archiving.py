"""Select the user's files that may be published, and lay them out beside an archived study."""

import hashlib
import os
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from importlib.machinery import EXTENSION_SUFFIXES
from pathlib import Path
from typing import Literal, NotRequired, TypedDict

from smallsample.user_code.dependencies import (
    Dependencies,
    build_modified_error,
    is_file_fingerprint,
)
from smallsample.user_code.loading import is_file_reference
from smallsample.user_code.paths import (
    POINTER_FILE,
    get_working_directory,
    is_installed,
    make_absolute,
    make_relative,
)

_RESERVED_NAMES = {"study.yaml", "requirements.txt", POINTER_FILE}
_TREE_DIRECTORY = "files"
_CODE_SUFFIXES = (".py", *EXTENSION_SUFFIXES)

type OmissionReason = Literal["hidden", "outside", "ignored_columns", "environment"]


class Omission(TypedDict):
    """A file that a run read but did not copy or, if `columns` is given, those columns of it.

    It has no checksum, since a short secret could be recovered from one.
    """

    path: str
    reason: OmissionReason
    columns: NotRequired[list[str]]


@dataclass
class FileSelection:
    """The content of each file to copy, by its absolute path, and what was left out."""

    contents: dict[Path, bytes] = field(default_factory=dict)
    omissions: list[Omission] = field(default_factory=list)


def make_path_portable(path: str, study_directory: Path) -> str:
    """Return `path` relative to the study's working directory, so that it leads to the copy."""
    if not Path(path).is_absolute():
        return path
    working_directory = get_working_directory(study_directory)
    return make_relative(make_absolute(path, working_directory), working_directory)


def make_reference_portable(reference: str, study_directory: Path) -> str:
    """Apply `make_path_portable` to the file of a 'file.py:name' reference."""
    if not is_file_reference(reference):
        return reference
    source, _, name = reference.rpartition(":")
    return f"{make_path_portable(source, study_directory)}:{name}"


def select_files(
    dependencies: Dependencies, study_directory: Path, declared_files: Collection[str] = ()
) -> FileSelection:
    """Read the files in `dependencies` that may be published.

    Hidden files, and data outside the working directory, are omitted unless they are among
    `declared_files`. Raise InputError if a file has changed since it was recorded.
    """
    working_directory = get_working_directory(study_directory)
    selection = FileSelection()
    for name, fingerprint in sorted(dependencies.files.items()):
        path = make_absolute(name, working_directory)
        is_declared = name in declared_files
        if not is_file_fingerprint(fingerprint) or (is_installed(str(path)) and not is_declared):
            continue
        destination = _find_destination(name, dependencies, working_directory)
        if not is_declared and (reason := find_omission_reason(destination, working_directory)):
            selection.omissions.append({"path": name, "reason": reason})
            continue
        selection.contents[destination] = _read_unchanged(name, fingerprint, working_directory)
        if is_declared:  # the entry in `depends_on` must also match in the archive
            selection.contents[path] = selection.contents[destination]
    return selection


def _find_destination(name: str, dependencies: Dependencies, working_directory: Path) -> Path:
    """Return the file's path or, for a module on the host's `sys.path`, one beside the study."""
    for source, module_name in dependencies.host_path_modules.items():
        if Path(name).is_relative_to(source):
            return working_directory / module_name / Path(name).relative_to(source)
    return make_absolute(name, working_directory)


def find_omission_reason(path: Path, working_directory: Path) -> OmissionReason | None:
    """Return why `path` must not be published. For data, a symbolic link's target counts too."""
    is_code = path.name.lower().endswith(_CODE_SUFFIXES)
    for candidate in [path] if is_code else [path, path.resolve()]:
        parts = make_relative(candidate, working_directory).split("/")
        if any(part.startswith(".") and part != ".." for part in parts):
            return "hidden"
        if parts[0] == ".." and not is_code:
            return "outside"
    return None


def _read_unchanged(name: str, checksum: str, working_directory: Path) -> bytes:
    path = working_directory / name
    content = path.read_bytes() if path.is_file() else None
    if content is None or hashlib.sha256(content).hexdigest() != checksum:
        raise build_modified_error([name])
    return content


def lay_out_copies(contents: Mapping[Path, bytes], study_directory: Path) -> dict[str, bytes]:
    """Key `contents` by paths relative to the directory of the archived study.

    Files keep their positions relative to the study. If one lies above it or has a reserved name,
    all go under `files/`, and `POINTER_FILE` names the working directory in that tree.
    """
    working_directory = get_working_directory(study_directory)
    root = Path(os.path.commonpath([working_directory, *contents]))
    copies = {make_relative(path, root): content for path, content in contents.items()}
    if root == working_directory and not _RESERVED_NAMES & {name.lower() for name in copies}:
        return copies
    pointer = Path(_TREE_DIRECTORY, make_relative(working_directory, root)).as_posix()
    tree = {f"{_TREE_DIRECTORY}/{name}": content for name, content in copies.items()}
    if not any(path.is_relative_to(working_directory) for path in contents):
        tree[f"{pointer}/.keep"] = b""  # relative paths start from this directory, so it must exist
    return tree | {POINTER_FILE: f"{pointer}\n".encode()}
