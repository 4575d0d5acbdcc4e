"""`smallsample verify`: check an archive, and optionally recompute it."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from smallsample.cli.options import Cores
from smallsample.errors import error_context, format_list
lazy from smallsample.pipeline.archive import open_verified_archive
lazy from smallsample.pipeline.comparison import TOLERANCE
lazy from smallsample.pipeline.verify import rerun_archive


def verify_archive(
    file: Annotated[Path, Argument(help="An archive.")],
    rerun: Annotated[
        bool,
        Option(
            "--rerun",
            help="Also recompute the study and compare. This runs the archive's estimators, so "
            "use it only on one that you trust.",
        ),
    ] = False,
    cores: Cores = None,
) -> None:
    """Check an archive's checksums, without running any of its code."""
    with open_verified_archive(file) as archive, error_context(file):
        checksum_count = len(archive.namelist()) - 1  # the checksum file does not list itself
        print(f"{file}: all {checksum_count} checksums match.", flush=True)
        if not rerun:
            return
        row_count, skipped_files = rerun_archive(archive, cores)
        print(f"Recomputed: all {row_count:,} rows of errors agree to {TOLERANCE:g}.")
        if skipped_files:
            print(f"Laid out otherwise now, and so not compared: {format_list(skipped_files, 6)}.")
