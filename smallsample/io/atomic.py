"""Atomic file writes and file checksums."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
lazy import hashlib

from smallsample.errors import InputError


@contextmanager
def write_atomically(
    path: Path, temporary_directory: Path | None = None, suffix: str = ""
) -> Iterator[Path]:
    """Yield a temporary path that replaces `path` if the block exits without an exception.

    The temporary file is in `temporary_directory`, by default the parent of `path`. Its name ends
    in `suffix`, by default that of `path`. An `OSError` about it is reported against `path`.
    """
    if path.exists() and not path.is_file():
        raise InputError(f"{path}: not a regular file, so it cannot be written")
    temporary_name = f".partial-{os.urandom(8).hex()}{suffix or path.suffix}"
    temporary_path = (temporary_directory or path.parent) / temporary_name
    try:
        yield temporary_path
        temporary_path.replace(path)
    except OSError as error:
        if error.filename is None or str(temporary_path) in str(error.filename):
            error.filename = str(path)
        raise
    finally:
        temporary_path.unlink(missing_ok=True)


@contextmanager
def write_user_file(path: Path) -> Iterator[Path]:
    """Yield a temporary path that atomically replaces the user-specified `path`.

    Unlike `write_atomically`, this follows a symbolic link and preserves the file mode.
    """
    target = Path(os.path.realpath(path)) if path.is_symlink() else path
    with write_atomically(target, suffix=path.suffix) as temporary_path:
        if target.exists():
            temporary_path.touch(0o600)
        yield temporary_path
        if target.exists():
            shutil.copymode(target, temporary_path)


def write_text(path: Path, text: str) -> None:
    """Write `text` to `path` atomically, as UTF-8."""
    with write_user_file(path) as temporary_path:
        temporary_path.write_text(text, encoding="utf-8")


def compute_checksum(path: Path) -> str:
    """Return the hexadecimal SHA-256 digest of the file at `path`."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
