"""Parquet files: the workflow's checksummed intermediate files, and input tables.

The workflow's arrays are converted to and from Arrow through buffers, because pyarrow's converters
import pandas, which would double the run time of a small job. Only `parse_parquet` and
`decode_binary_column` load pandas.
"""

import hashlib
import mmap
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
lazy import pandas as pd

from smallsample.errors import InputError
from smallsample.io.memory import check_cell_count, is_out_of_memory
from smallsample.utils.arrays import Bools

FORMAT_VERSION = 1

_CHECKSUM_PREFIX = b"smallsample-sha256:"
_CHECKSUM_PLACEHOLDER = b"0" * 64
_CHECKSUM_CHUNK_BYTES = 2**22


# Conversion between NumPy and Arrow


def build_arrow_table(columns: Mapping[str, Any]) -> pa.Table:
    """Build an Arrow table from `columns`.

    Each column is a NumPy array or, for text, a tuple of the categories and each row's code.
    """
    arrays = [_build_arrow_array(values) for values in columns.values()]
    return pa.Table.from_arrays(arrays, names=list(columns))


def _build_arrow_array(values: Any) -> pa.Array:
    if isinstance(values, tuple):
        categories, codes = values
        encoded = [category.encode() for category in categories]
        offsets = np.cumsum([0, *map(len, encoded)], dtype=np.int32)
        buffers = [None, pa.py_buffer(offsets), pa.py_buffer(b"".join(encoded))]
        dictionary = pa.Array.from_buffers(pa.string(), len(encoded), buffers)
        return pa.DictionaryArray.from_arrays(_build_arrow_array(codes), dictionary)
    data = (
        np.packbits(values, bitorder="little")
        if values.dtype == bool
        else np.ascontiguousarray(values)
    )
    return pa.Array.from_buffers(
        pa.from_numpy_dtype(values.dtype), values.size, [None, pa.py_buffer(data)]
    )


def column_to_numpy(column: pa.ChunkedArray) -> Any:
    """Convert the numeric `column` to a NumPy array."""
    return np.from_dlpack(column.combine_chunks())


def decode_dictionary_column(column: pa.ChunkedArray) -> tuple[list[str], Any]:
    """Return the categories and each row's code, for a column read in `dictionary_columns`."""
    array = column.combine_chunks()
    return array.dictionary.to_pylist(), np.from_dlpack(array.indices)


# Checksummed files


def write_parquet(path: Path, tables: Iterable[pa.Table]) -> None:
    """Write one or more `tables` with the same schema to `path`, as one row group each.

    The metadata holds a checksum of all other bytes of the file, which the readers verify.
    """
    with path.open("w+b") as file:
        writer = None
        for table in tables:
            writer = writer or pq.ParquetWriter(
                file, table.schema, store_schema=False, write_page_checksum=True
            )
            writer.write_table(table, row_group_size=max(len(table), 1))
        assert writer is not None
        writer.add_key_value_metadata(
            {
                "format_version": str(FORMAT_VERSION),
                "checksum": _CHECKSUM_PREFIX + _CHECKSUM_PLACEHOLDER,
            }
        )
        writer.close()
        file.flush()
        with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
            checksum_slice, checksum = _compute_embedded_checksum(data)
        file.seek(checksum_slice.start)
        file.write(checksum)


def read_parquet(path: Path, dictionary_columns: Sequence[str] = ()) -> pa.Table:
    """Verify and read a file from `write_parquet`, dictionary-encoding `dictionary_columns`."""
    return _open_verified_file(path, dictionary_columns).read(use_threads=False)


def read_row_groups(path: Path) -> Iterator[pa.Table]:
    """Verify a file from `write_parquet`, and iterate over the tables that were written."""
    file = _open_verified_file(path)
    return (file.read_row_group(index, use_threads=False) for index in range(file.num_row_groups))


def write_sample(path: Path, sample: Iterable[Bools]) -> None:
    """Write the chunks of the Bernoulli `sample` to `path`, as the column "success"."""
    write_parquet(path, (build_arrow_table({"success": chunk}) for chunk in sample))


def read_sample(path: Path) -> Iterator[Bools]:
    """Yield the chunks of a sample from `write_sample`."""
    for table in read_row_groups(path):
        column = table["success"].combine_chunks()
        bits = np.unpackbits(np.frombuffer(column.buffers()[1], dtype=np.uint8), bitorder="little")
        yield bits[column.offset :][: len(column)].view(bool)


def _compute_embedded_checksum(data: mmap.mmap) -> tuple[slice, bytes]:
    """Return the slice of `data` that stores the checksum, and the digest of all other bytes."""
    start = data.rfind(_CHECKSUM_PREFIX) + len(_CHECKSUM_PREFIX)
    stop = start + len(_CHECKSUM_PLACEHOLDER)
    digest = hashlib.sha256()
    for first, last in ((0, start), (stop, len(data))):
        for offset in range(first, last, _CHECKSUM_CHUNK_BYTES):
            digest.update(data[offset : min(offset + _CHECKSUM_CHUNK_BYTES, last)])
            data.madvise(mmap.MADV_DONTNEED)  # keeps resident memory independent of the file size
    return slice(start, stop), digest.hexdigest().encode()


def _open_verified_file(path: Path, dictionary_columns: Sequence[str] = ()) -> pq.ParquetFile:
    is_intact = False
    if path.stat().st_size:  # an empty file cannot be memory-mapped
        with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
            checksum_slice, checksum = _compute_embedded_checksum(data)
            is_intact = data[checksum_slice] == checksum
    if not is_intact:
        link_target = f" and {path.resolve()}" if path.is_symlink() else ""
        raise InputError(
            f"{path} is damaged: its checksum is wrong. Delete it{link_target}, and run again"
        )
    return pq.ParquetFile(path, read_dictionary=list(dictionary_columns))


# Input tables


@contextmanager
def convert_arrow_errors() -> Iterator[None]:
    """Re-raise Arrow's errors from reading a Parquet file as `InputError` or `MemoryError`."""
    try:
        yield
    except MemoryError, InputError:
        raise
    except (pa.ArrowException, OSError, ValueError) as error:
        if is_out_of_memory(error):
            raise MemoryError from None
        raise InputError(f"damaged, or not Parquet ({str(error).splitlines()[0]})") from None


def open_input_parquet(source: Path | pa.NativeFile) -> pq.ParquetFile:
    """Open a user's Parquet file. In nanoseconds, INT96 dates after 2262 would overflow."""
    return pq.ParquetFile(
        source, page_checksum_verification=True, pre_buffer=False, coerce_int96_timestamp_unit="us"
    )


def parse_parquet(data: bytes) -> pd.DataFrame:
    """Parse the complete contents `data` of any Parquet file, with rows numbered from 1."""
    with convert_arrow_errors():
        file = open_input_parquet(pa.BufferReader(data))
        check_cell_count(file.metadata.num_rows * file.metadata.num_columns)
        frame = file.read().to_pandas(integer_object_nulls=True)
    # A stored pandas index becomes a column, unless it duplicates one or only numbers the rows.
    index_columns = [
        pd.Series(level, name=level.name or "")
        for level in map(frame.index.get_level_values, range(frame.index.nlevels))
        if level.name not in frame.columns and (level.name or level.dtype.kind != "i")
    ]
    columns = [*index_columns, *(column for _, column in frame.reset_index(drop=True).items())]
    if not columns:
        raise InputError("the file is empty")
    frame = pd.concat(map(decode_binary_column, columns), axis=1)
    return frame.set_axis(frame.index + 1).rename(columns=lambda name: str(name).strip())


def decode_binary_column(column: pd.Series) -> pd.Series:
    """Convert a `column` of bytes to text: ASCII if all of it is printable, else hexadecimal."""
    if pd.api.types.infer_dtype(column) != "bytes":
        return column
    is_printable = all(cell.isascii() and cell.decode().isprintable() for cell in column.dropna())
    return column.map(bytes.decode if is_printable else bytes.hex, na_action="ignore")
