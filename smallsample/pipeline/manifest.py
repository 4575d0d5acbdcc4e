"""Read and write `manifest.json`, which lists the files of a finished run."""

import json
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from smallsample.errors import InputError, format_list
from smallsample.pipeline import layout

_UNSAFE_PATH_PATTERN = re.compile(r"^/|^[A-Za-z]:|\\|\n|(^|/)\.\.(/|$)")
_OMISSION_REASONS = {
    "hidden": "hidden",
    "outside": "outside the study's directory",
    "ignored_columns": "has ignored columns",
    "environment": "an environment variable",
}


def format_manifest(
    study: Mapping[str, Any],
    versions: Mapping[str, str],
    checksums: Mapping[str, str],
    omissions: Sequence[Mapping[str, Any]],
) -> str:
    """Return the text of a manifest. Files in the state directory are not listed."""
    names = sorted((name for name in checksums if not name.startswith(layout.STATE)), key=Path)
    manifest = {
        "format_version": layout.FORMAT_VERSION,
        "study": study,
        "versions": versions,
        "checksums": {name: checksums[name] for name in names},
        "omitted": omissions,
    }
    return serialize_manifest(manifest)


def serialize_manifest(manifest: Mapping[str, Any]) -> str:
    """Return the text that `parse_manifest` reads as `manifest`."""
    return json.dumps(manifest, indent=2, ensure_ascii=False) + "\n"


def parse_manifest(data: bytes) -> dict[str, Any]:
    """Parse a manifest that this or an earlier release wrote.

    Raise InputError for any other JSON, for a newer format, and for paths that leave the results.
    """
    try:
        manifest: dict[str, Any] = json.loads(data)
        format_version = manifest["format_version"]
        is_valid = (
            isinstance(manifest["study"], dict)
            and isinstance(manifest["versions"]["smallsample"], str)
            and all(isinstance(checksum, str) for checksum in manifest["checksums"].values())
        )
    except ValueError, LookupError, TypeError, AttributeError:
        is_valid = False
    if not is_valid:
        raise InputError(f"{layout.MANIFEST} is damaged, or smallsample did not write it")
    if format_version != layout.FORMAT_VERSION:
        raise InputError(
            f"format version {format_version} needs a newer smallsample; this one reads "
            f"{layout.FORMAT_VERSION}"
        )
    validate_member_names(manifest["checksums"])
    return manifest


def validate_member_names(names: Iterable[str]) -> None:
    """Raise InputError if one of `names` could resolve outside the results on any platform."""
    if unsafe_names := [name for name in names if _UNSAFE_PATH_PATTERN.search(name)]:
        raise InputError(f"a path leads out of the results: {format_list(unsafe_names, 3)}")


def describe_omissions(manifest: Mapping[str, Any]) -> list[str]:
    """Describe each file or set of columns that the run left out of `provenance/`."""
    try:
        return [_describe_omission(omission) for omission in manifest.get("omitted", [])]
    except LookupError, TypeError, AttributeError:
        raise InputError(f"{layout.MANIFEST} is damaged: `omitted` is invalid") from None


def _describe_omission(omission: Mapping[str, Any]) -> str:
    if columns := omission.get("columns"):
        return f"{omission['path']} (only its ignored columns: {format_list(columns)})"
    return f"{omission['path']} ({_OMISSION_REASONS.get(omission['reason'], omission['reason'])})"
