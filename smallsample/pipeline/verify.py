"""Recompute an archived study, and compare the results with the archived ones."""

import subprocess
import sys
import tempfile
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from smallsample.errors import InputError, error_context, format_list
from smallsample.pipeline import comparison, layout, versions
from smallsample.pipeline.comparison import TOLERANCE as TOLERANCE
from smallsample.pipeline.manifest import describe_omissions, parse_manifest
lazy from smallsample.pipeline.rescoring import rescore_archived_samples


class RerunResult(NamedTuple):
    """The number of rows of errors that agree, and the tables skipped for a changed layout."""

    row_count: int
    skipped_tables: list[str]


def rerun_archive(archive: zipfile.ZipFile, cores: int | None) -> RerunResult:
    """Run the study in `archive`, including the user's code. Raise InputError if results differ."""
    manifest = parse_manifest(archive.read(layout.MANIFEST))
    compared_names = [name for name in manifest["checksums"] if _is_compared(name)]
    if layout.ERRORS not in compared_names:
        raise InputError(f"there is no {layout.ERRORS} to compare with")
    omission_notes = _describe_omitted_files(manifest)

    with tempfile.TemporaryDirectory() as directory:
        archived, recomputed = Path(directory, "archived"), Path(directory, "recomputed")
        archive.extractall(archived, compared_names)
        try:
            _recompute_results(archive, manifest, archived, recomputed, cores)
        except InputError as error:
            raise InputError("\n".join([str(error), *omission_notes])) from None
        requirements = (recomputed / layout.REQUIREMENTS).read_text(encoding="utf-8")
        differences = versions.describe_differences(
            manifest["versions"], versions.parse_requirements(requirements)
        )
        try:
            return _compare_results(compared_names, archived, recomputed, not differences)
        except InputError as error:
            notes = [*omission_notes, *_describe_version_causes(manifest, differences)]
            raise InputError("\n".join([str(error), *notes])) from None


def _is_compared(name: str) -> bool:
    if "/" in name:
        return name.startswith("tables/")
    return name.endswith(".parquet") or name == layout.RANKING


def _get_study_kind(manifest: Mapping[str, Any]) -> str:
    return str(manifest["study"].get("kind", "errors"))


def _recompute_results(
    archive: zipfile.ZipFile,
    manifest: Mapping[str, Any],
    archived: Path,
    recomputed: Path,
    cores: int | None,
) -> None:
    """Extract the study's inputs into `archived`, and write its results into `recomputed`."""
    reuse_samples = (
        _get_study_kind(manifest) == "unseen" and versions.get_revision(manifest["versions"]) == 1
    )
    prefixes = ("provenance/", "samples/") if reuse_samples else ("provenance/",)
    input_names = [name for name in manifest["checksums"] if name.startswith(prefixes)]
    archive.extractall(archived, input_names)
    if reuse_samples:
        rescore_archived_samples(archived, recomputed)
        return
    command = [sys.executable, "-P", "-m", "smallsample", "run", str(archived / layout.STUDY)]
    command += ["--out", str(recomputed), *(["--cores", str(cores)] if cores else [])]
    process = subprocess.run(command, capture_output=True, text=True, check=False)
    if process.returncode:
        message = process.stderr[max(process.stderr.find("error:"), 0) :].strip()
        raise InputError(f"the study failed to run:\n{message}")


def _compare_results(
    names: list[str], archived: Path, recomputed: Path, same_versions: bool
) -> RerunResult:
    """Compare the files `names`. The errors come first, since the rest is derived from them."""
    row_count, is_identical, skipped_tables = 0, True, []
    for name in sorted(names, key=lambda name: (name != layout.ERRORS, "/" in name, name)):
        old, new = archived / name, recomputed / name
        with error_context(f"{name} differs when recomputed"):
            if not new.is_file():
                raise InputError("the study does not write it")
            if name.endswith(".parquet"):
                table_row_count, is_table_identical = comparison.compare_parquet_tables(old, new)
                is_identical &= is_table_identical
                if name in (layout.ERRORS, layout.SECOND_ERRORS):
                    row_count += table_row_count
            elif name == layout.RANKING:
                comparison.compare_json_files(old, new)
            elif not comparison.compare_text_tables(
                old, new, allow_rounding=not is_identical, strict=same_versions
            ):
                skipped_tables.append(name)
    return RerunResult(row_count, skipped_tables)


def _describe_omitted_files(manifest: Mapping[str, Any]) -> list[str]:
    """Return a line on the inputs that the archive lacks, which may explain a failure."""
    omissions = describe_omissions(manifest)
    if not omissions:
        return []
    return [f"The archive leaves out what depends_on did not name: {format_list(omissions, 8)}."]


def _describe_version_causes(manifest: Mapping[str, Any], differences: list[str]) -> list[str]:
    """Return lines on whether the version `differences` may explain a difference in results."""
    if not differences:
        return ["The versions are the same, so they are not the cause."]
    changes = versions.list_changes_since(manifest["versions"], _get_study_kind(manifest))
    return [
        f"Versions that differ: {format_list(differences, 8)}.",
        *(f"Since this archive was made, {change}." for change in changes),
        f"{layout.REQUIREMENTS} in the archive lists the versions that made it.",
    ]
