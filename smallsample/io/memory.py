"""Size limits for in-memory tables, and detection of out-of-memory errors."""

import mmap

from smallsample.errors import InputError

LIBRARY_LOAD_BYTES = 448 * 2**20  # address space needed to import NumPy, SciPy and Arrow
MAX_FILE_BYTES = 2**30
MAX_TABLE_CELLS = 10**8

# Each library reports a failed allocation with its own exception type and message.
_OUT_OF_MEMORY_MESSAGES = (
    "can't start new thread",
    "failed to launch worker thread",
    "failed to map segment",
    "cannot allocate memory",
    "bad_alloc",
)


def check_file_size(byte_count: int) -> None:
    """Raise `InputError` if a file of `byte_count` bytes is too large to read into memory."""
    if byte_count > MAX_FILE_BYTES:
        raise _make_size_error(f"{MAX_FILE_BYTES // 2**30} GiB")


def check_cell_count(cell_count: int) -> None:
    """Raise `InputError` if a table of `cell_count` cells is too large to hold in memory."""
    if cell_count > MAX_TABLE_CELLS:
        raise _make_size_error(f"{MAX_TABLE_CELLS:,} cells")


def _make_size_error(limit: str) -> InputError:
    return InputError(
        f"the file exceeds the limit of {limit}; only estimate --outcome reads larger files, "
        "as text or Parquet"
    )


def require_memory(size: int) -> None:
    """Raise `MemoryError` unless `size` bytes can be allocated.

    Call this before a library that would abort or hang on a failed allocation.
    """
    try:
        mmap.mmap(-1, size).close()
    except OSError:
        raise MemoryError from None


def is_out_of_memory(error: BaseException) -> bool:
    """Return whether `error`, or any exception in its chain, reports a failed allocation."""
    message = str(error).lower()
    if isinstance(error, MemoryError) or any(text in message for text in _OUT_OF_MEMORY_MESSAGES):
        return True
    cause = error.__cause__ or error.__context__
    return cause is not None and is_out_of_memory(cause)
