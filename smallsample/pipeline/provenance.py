"""Write `provenance/`: the study as it ran, and the user's files as they were read."""

import hashlib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import yaml

from smallsample.errors import InputError
from smallsample.pipeline import layout
from smallsample.pipeline.output_directory import OutputDirectory
from smallsample.user_code.archiving import make_path_portable, make_reference_portable


def convert_references(value: Any, study_directory: Path) -> Any:
    """Return `value` with no absolute path in the 'file.py:name' references that it contains."""
    if isinstance(value, dict):
        return {
            key: item if key == "title" else convert_references(item, study_directory)
            for key, item in value.items()
        }
    if isinstance(value, list):
        return [convert_references(item, study_directory) for item in value]
    return make_reference_portable(value, study_directory) if isinstance(value, str) else value


def make_references_portable(study: Mapping[str, Any], study_directory: Path) -> dict[str, Any]:
    """Return the keys of `study`, with no absolute path in its references or `depends_on`."""
    portable_study: dict[str, Any] = convert_references(dict(study), study_directory)
    if depends_on := portable_study.pop("depends_on", None):
        patterns = (make_path_portable(pattern, study_directory) for pattern in depends_on)
        portable_study["depends_on"] = list(dict.fromkeys(patterns))
    return portable_study


def format_study(study: dict[str, Any]) -> str:
    """Return the text of a study file with the keys of `study`."""
    return yaml.safe_dump(study, sort_keys=False, allow_unicode=True, default_flow_style=None)


def write_copies(
    output_directory: OutputDirectory, copies: Mapping[str, bytes], input_paths: Iterable[Path]
) -> dict[str, str]:
    """Write `copies` under `provenance/`, and return their checksums by result name.

    Raise InputError rather than modify one of the run's `input_paths`.
    """
    tracked_files = output_directory.read_tracked_files()
    protected_paths = {path.resolve() for path in input_paths}
    checksums = {}
    for relative_name, content in sorted(copies.items()):
        name = f"{layout.PROVENANCE}/{relative_name}"
        checksum = checksums[name] = hashlib.sha256(content).hexdigest()
        existing_checksum = output_directory.get_checksum(name)
        if (output_directory.path / name).resolve() in protected_paths:
            if existing_checksum != checksum:
                raise InputError(
                    f"the run would replace its own input {name}; choose another output directory"
                )
            continue
        if existing_checksum not in (None, checksum, tracked_files.get(name)):
            output_directory.back_up_file(name)
        output_directory.track_file(name, checksum)
        if existing_checksum != checksum:
            with output_directory.write_atomically(name) as temporary_path:
                temporary_path.write_bytes(content)
    return checksums
