"""Write the results of a study to a zip file, and check the integrity of one."""

import hashlib
import json
import mimetypes
import zipfile
import zlib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote

from smallsample.errors import InputError, error_context, format_list
from smallsample.pipeline import layout
from smallsample.pipeline.manifest import (
    describe_omissions,
    parse_manifest,
    serialize_manifest,
    validate_member_names,
)
from smallsample.user_code.paths import POINTER_FILE
lazy from smallsample.pipeline.archive_check import check_reproducibility

CRATE_FILE = "ro-crate-metadata.json"
CRATE_SPECIFICATION = "https://w3id.org/ro/crate/1.3"
MAX_ARCHIVE_BYTES = 2**38  # uncompressed

_MAX_INDEX_BYTES = 2**26  # for the manifest and SHA256SUMS, which are read into memory
_COMPRESSED_SUFFIXES = (".parquet", ".png")
_PROVENANCE_PREFIX = f"{layout.PROVENANCE}/"
_GENERATED_FILES = (layout.STUDY, layout.REQUIREMENTS, _PROVENANCE_PREFIX + POINTER_FILE)
_LICENSE = {
    "@id": "#license",
    "@type": "CreativeWork",
    "name": "No license stated",
    "description": "The study's authors hold the rights to it. Ask them on what terms to reuse it.",
}


class ArchiveSummary(NamedTuple):
    """The number of files that SHA256SUMS lists, and lines that describe the user's files."""

    file_count: int
    notes: list[str]


def write_archive(
    output_directory: Path, target: Path, staging_directory: Path | None = None
) -> ArchiveSummary:
    """Zip the manifest's files into `target`, with RO-Crate metadata and SHA256SUMS.

    The files are in `staging_directory`, if a storage plugin has fetched them. Raise InputError if
    one is missing or has changed since the run, or if the copy would not reproduce the results.
    That check runs the user's code.
    """
    results_directory = staging_directory or output_directory
    with (
        error_context(results_directory),
        zipfile.ZipFile(target, "w", zipfile.ZIP_DEFLATED, strict_timestamps=False) as archive,
    ):
        manifest = _read_manifest(results_directory)
        checksums = dict(manifest["checksums"])
        for name, checksum in checksums.items():
            _add_member(archive, results_directory, name, checksum)
        describe_omissions(manifest)  # validates them
        omissions = check_reproducibility(output_directory, results_directory, manifest)
        if omissions:
            manifest["omitted"] += omissions
            archive.writestr(layout.MANIFEST, serialize_manifest(manifest))
        else:
            archive.write(results_directory / layout.MANIFEST, layout.MANIFEST)
        checksums[layout.MANIFEST] = _compute_member_checksum(archive, layout.MANIFEST)
        sizes = {name: archive.getinfo(name).file_size for name in checksums}
        title, version = manifest["study"].get("title"), manifest["versions"]["smallsample"]
        archive.writestr(CRATE_FILE, format_crate_metadata(title, version, checksums, sizes))
        checksums[CRATE_FILE] = _compute_member_checksum(archive, CRATE_FILE)
        lines = [f"{checksum}  {name}\n" for name, checksum in checksums.items()]
        archive.writestr(layout.CHECKSUMS, "".join(lines))
    return ArchiveSummary(len(checksums), _describe_user_files(manifest, omissions is not None))


def _describe_user_files(manifest: Mapping[str, Any], is_checked: bool) -> list[str]:
    """Return lines that list the user's files in the archive, and those that were left out."""
    packed = [
        name
        for name in manifest["checksums"]
        if name.startswith(_PROVENANCE_PREFIX) and name not in _GENERATED_FILES
    ]
    lines = []
    if packed:
        lines += ["Your files in the archive:", *(f"  {name}" for name in packed)]
    if omissions := describe_omissions(manifest):
        lines += ["Left out, and needed from outside; depends_on can add a file:"]
        lines += [f"  {omission}" for omission in omissions]
    if packed and "omitted" not in manifest:
        lines.append(
            "note: an earlier release wrote these results, and copied even hidden files, outside "
            "data and ignored columns; run the study again to leave them out"
        )
    if packed and not is_checked:
        lines.append(
            "note: these results have no job records to check the copy with; `verify --rerun` "
            "shows whether it can re-run"
        )
    return lines


def _read_manifest(output_directory: Path) -> dict[str, Any]:
    path = output_directory / layout.MANIFEST
    if not path.is_file():
        raise InputError(
            f"there is no {layout.MANIFEST}; give the output directory of a finished run"
        )
    return parse_manifest(path.read_bytes())


def _add_member(archive: zipfile.ZipFile, output_directory: Path, name: str, checksum: str) -> None:
    path = output_directory / name
    if not path.is_file():
        raise InputError(f"{name} is missing; run the study again")
    archive.write(path, name, zipfile.ZIP_STORED if name.endswith(_COMPRESSED_SUFFIXES) else None)
    if _compute_member_checksum(archive, name) != checksum:
        raise InputError(f"{name} has changed since the run; run the study again")


def _compute_member_checksum(archive: zipfile.ZipFile, name: str) -> str | None:
    """Return the SHA-256 of the member `name`, or None if it cannot be decompressed."""
    try:
        with archive.open(name) as member:
            assert isinstance(member, zipfile.ZipExtFile)
            return hashlib.file_digest(member, "sha256").hexdigest()
    except zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, NotImplementedError:
        return None


@contextmanager
def open_verified_archive(path: Path) -> Iterator[zipfile.ZipFile]:
    """Open an archive that holds exactly the files that it lists, unchanged. No code in it runs."""
    with ExitStack() as stack:
        with error_context(path):
            try:
                archive = stack.enter_context(zipfile.ZipFile(path))
            except zipfile.BadZipFile, NotImplementedError, UnicodeDecodeError:
                raise InputError("damaged, or not a zip file") from None
            names = [member.filename for member in archive.infolist() if not member.is_dir()]
            _validate_structure(archive, names)
            _validate_checksums(archive, names)
        yield archive


def _validate_structure(archive: zipfile.ZipFile, names: list[str]) -> None:
    """Check that `archive` is safe to extract, and that its two lists of checksums are readable."""
    validate_member_names(archive.namelist())
    if sum(member.file_size for member in archive.infolist()) > MAX_ARCHIVE_BYTES:
        raise InputError(f"its contents exceed the limit of {MAX_ARCHIVE_BYTES // 2**30} GiB")
    if len(set(names)) < len(names):
        raise InputError("it holds two files with the same name")
    for name in (layout.MANIFEST, layout.CHECKSUMS):
        if name not in names:
            raise InputError(f"there is no {name}; this is not a complete smallsample archive")
        is_too_large = archive.getinfo(name).file_size > _MAX_INDEX_BYTES
        if is_too_large or _compute_member_checksum(archive, name) is None:
            raise InputError(f"{name} is damaged")


def _validate_checksums(archive: zipfile.ZipFile, names: list[str]) -> None:
    """Compare the members `names` with both SHA256SUMS and the manifest."""
    lines = archive.read(layout.CHECKSUMS).decode(errors="replace").splitlines()
    expected = [(line[66:], line[:64]) for line in lines]
    expected += parse_manifest(archive.read(layout.MANIFEST))["checksums"].items()
    actual = {
        name: _compute_member_checksum(archive, name) for name in names if name != layout.CHECKSUMS
    }
    mismatches = {
        "missing": {name for name, _ in expected if name not in actual},
        "changed": {name for name, checksum in expected if actual.get(name, checksum) != checksum},
        "not listed": set(actual) - {name for name, _ in expected},
    }
    if messages := [
        f"{category}: {format_list(sorted(files), 8)}"
        for category, files in mismatches.items()
        if files
    ]:
        raise InputError("; ".join(messages))


def format_crate_metadata(
    title: str | None, version: str, checksums: Mapping[str, str], sizes: Mapping[str, int]
) -> str:
    """Return the RO-Crate metadata of the files in `checksums`, made by smallsample `version`."""
    descriptor = {
        "@id": CRATE_FILE,
        "@type": "CreativeWork",
        "conformsTo": {"@id": CRATE_SPECIFICATION},
        "about": {"@id": "./"},
    }
    root = {
        "@id": "./",
        "@type": "Dataset",
        "name": title or "A smallsample study",
        "description": f"The results of the study in {layout.STUDY}. Start with {layout.REPORT}.",
        "datePublished": datetime.now(UTC).isoformat(timespec="seconds"),
        "license": {"@id": _LICENSE["@id"]},
        "hasPart": _build_links(checksums),
        "mentions": {"@id": "#run"},
    }
    software = {
        "@id": "#smallsample",
        "@type": "SoftwareApplication",
        "name": "smallsample",
        "version": version,
        "url": f"pkg:generic/smallsample@{quote(version)}",  # a package URL, which needs no host
    }
    inputs = [name for name in checksums if name.startswith(_PROVENANCE_PREFIX)]
    results = [name for name in checksums if not name.startswith(_PROVENANCE_PREFIX)]
    run = {
        "@id": "#run",
        "@type": "CreateAction",
        "name": "smallsample run",
        "instrument": {"@id": software["@id"]},
        "object": _build_links(inputs),
        "result": _build_links(results),
    }
    files = [
        {
            "@id": quote(name),
            "@type": "File",
            "name": name,
            "sha256": checksum,
            "encodingFormat": mimetypes.guess_type(name)[0] or "application/octet-stream",
            "contentSize": str(sizes[name]),
        }
        for name, checksum in checksums.items()
    ]
    graph = [descriptor, root, _LICENSE, software, run, *files]
    return json.dumps({"@context": f"{CRATE_SPECIFICATION}/context", "@graph": graph}, indent=2)


def _build_links(names: Iterable[str]) -> list[dict[str, str]]:
    return [{"@id": quote(name)} for name in names]
