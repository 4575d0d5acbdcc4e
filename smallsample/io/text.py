"""Opening, decompressing and decoding inputs, and escaping text for display."""

import bz2
import gzip
import io
import lzma
import re
import sys
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

from smallsample.errors import InputError
from smallsample.io.memory import check_file_size
from smallsample.io.options import DEFAULT_READ_OPTIONS, ReadOptions

STDIN = Path("-")
BYTE_ORDER_MARK = "\ufeff"
NUMBER_PATTERN = r"[+-]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]+)?"

_CHUNK_CHARACTERS = 2**20
_CHUNK_BYTES = 2**26
_DECOMPRESSORS: dict[str, Callable[..., Any]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
}
# The C0 and C1 controls, and the Unicode bidirectional overrides and isolates.
_CONTROL_CHARACTER = re.compile(r"[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def get_source_name(path: Path) -> str:
    """Return the name of the input `path` for use in messages."""
    return "standard input" if path == STDIN else str(path)


def get_content_suffix(path: Path) -> str:
    """Return the lower-case suffix of `path` without compression: ".csv" for "a.csv.gz"."""
    return (path.with_suffix("") if path.suffix.lower() in _DECOMPRESSORS else path).suffix.lower()


@contextmanager
def open_input(path: Path) -> Iterator[BinaryIO]:
    """Open `path` or standard input in binary mode, decompressing .gz, .bz2 and .xz files."""
    if path == STDIN:
        yield sys.stdin.buffer
        return
    try:
        with _DECOMPRESSORS.get(path.suffix.lower(), open)(path, "rb") as file:
            yield file
    except (OSError, EOFError, zlib.error, lzma.LZMAError) as error:
        if getattr(error, "errno", None):  # from the operating system, not the decompressor
            raise
        raise InputError(f"damaged, or not a {path.suffix} file ({error})") from None


def read_all_bytes(file: BinaryIO, prefix: bytes = b"") -> bytes:
    """Return `prefix` and the rest of `file`, stopping as soon as they exceed the size limit."""
    parts = [prefix] if prefix else []
    while chunk := file.read(_CHUNK_BYTES):
        parts.append(chunk)
        check_file_size(sum(map(len, parts)))
    return b"".join(parts)


def decode_chunks(file: BinaryIO, options: ReadOptions) -> Iterator[str]:
    """Yield the text of `file` in chunks, with LF line endings and no byte-order mark."""
    encoding = options.encoding or "UTF-8"
    stream = io.TextIOWrapper(file, encoding)
    try:
        for index, chunk in enumerate(iter(lambda: stream.read(_CHUNK_CHARACTERS), "")):
            if "\0" in chunk:
                raise InputError(
                    f"not {encoding} text (it has NUL bytes); if it is text, name its encoding, as "
                    "in --encoding utf-16-le"
                )
            yield chunk if index else chunk.removeprefix(BYTE_ORDER_MARK)
    except UnicodeError as error:
        raise InputError(
            f"not {encoding} text ({_describe_unicode_error(error)}); name its encoding, as in "
            "--encoding windows-1252 or --encoding utf-16"
        ) from None


def _describe_unicode_error(error: UnicodeError) -> str:
    if isinstance(error, UnicodeDecodeError):
        return f"it has a byte 0x{error.object[error.start]:02x}"
    return str(error)


def read_text_chunks(path: Path, options: ReadOptions = DEFAULT_READ_OPTIONS) -> Iterator[str]:
    """Yield the decoded text of the input `path` in chunks."""
    with open_input(path) as file:
        yield from decode_chunks(file, options)


def read_text(path: Path, max_characters: int) -> str:
    """Read a UTF-8 file of at most `max_characters`, such as a study, with LF line endings."""
    try:
        with open_input(path) as file:
            text = io.TextIOWrapper(file, "utf-8-sig").read(max_characters + 1)
    except UnicodeDecodeError as error:
        reason = _describe_unicode_error(error)
        raise InputError(f"not UTF-8 text ({reason}); save it as UTF-8") from None
    if len(text) > max_characters:
        raise InputError(f"the file exceeds the limit of {max_characters:,} characters")
    return text


def escape_control_characters(text: object) -> str:
    """Return `str(text)` with control characters escaped, so that a terminal cannot run them."""
    return _CONTROL_CHARACTER.sub(lambda match: repr(match[0])[1:-1], str(text))
