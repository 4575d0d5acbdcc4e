"""`smallsample archive`: pack a study's results into a zip file."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from smallsample.errors import InputError, error_context
lazy from smallsample.cli.output import validate_output_paths
lazy from smallsample.io.atomic import write_atomically
lazy from smallsample.pipeline.archive import write_archive
lazy from smallsample.pipeline.layout import MANIFEST
lazy from smallsample.pipeline.manifest import parse_manifest


def archive_results(
    directory: Annotated[Path, Argument(help="The results of a finished run.")],
    archive_path: Annotated[
        Path, Option("--out", "-o", metavar="FILE", help="The zip file to write.")
    ],
) -> None:
    """Pack results, with all that is needed to check and repeat them, into one zip."""
    if archive_path.suffix.lower() != ".zip":
        raise InputError(f"--out must end in .zip; got {archive_path}")
    validate_output_paths({"--out": archive_path}, _list_archived_files(directory))
    with write_atomically(archive_path) as temporary_path:
        file_count, notes = write_archive(directory, temporary_path)
    print(f"Wrote {archive_path}: {file_count} files.")
    for line in notes:
        print(line)


def _list_archived_files(directory: Path) -> list[Path]:
    """Return the manifest of `directory` and the files that it lists."""
    manifest_path = directory / MANIFEST
    if not manifest_path.is_file():
        return []  # `write_archive` reports this
    with error_context(directory):
        manifest = parse_manifest(manifest_path.read_bytes())
    return [manifest_path, *(directory / name for name in manifest["checksums"])]
