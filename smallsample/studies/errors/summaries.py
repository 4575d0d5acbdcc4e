"""Write AMAE and ADIFF at full precision, from errors.parquet and without pandas."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa

from smallsample.experiment.summaries import adiff, amae
from smallsample.io.parquet import (
    build_arrow_table,
    column_to_numpy,
    decode_dictionary_column,
    read_parquet,
    write_parquet,
)


def write_summaries(errors_path: Path, amae_path: Path, adiff_path: Path) -> None:
    """Write AMAE for each size and method, and ADIFF for each size and pair of methods."""
    table = read_parquet(errors_path, dictionary_columns=["size", "method"])
    sizes, size_codes = decode_dictionary_column(table["size"])
    methods, method_codes = decode_dictionary_column(table["method"])
    shape = (-1, len(sizes), len(methods))  # the rows are sorted by p, size and method
    size_codes, method_codes = size_codes.reshape(shape)[0], method_codes.reshape(shape)[0]
    mae, exact_mae = (column_to_numpy(table[name]).reshape(shape) for name in ("mae", "exact_mae"))
    amae_columns = {
        "size": (sizes, size_codes.ravel()),
        "method": (methods, method_codes.ravel()),
        "amae": amae(mae, axis=0).ravel(),
        "exact_amae": amae(exact_mae, axis=0).ravel(),
    }
    write_parquet(amae_path, [build_arrow_table(amae_columns)])

    first, second = np.triu_indices(len(methods), 1)

    def iter_adiff_tables() -> Iterator[pa.Table]:
        for index in range(len(sizes)):
            columns: dict[str, object] = {
                "size": (sizes, size_codes[index, first]),
                "a": (methods, method_codes[index, first]),
                "b": (methods, method_codes[index, second]),
            }
            for name, values in (("adiff", mae[:, index]), ("exact_adiff", exact_mae[:, index])):
                # One method at a time, since all pairs at all probabilities may not fit in memory.
                rows = [adiff(values[:, [row]], values, axis=0) for row in range(len(methods))]
                columns[name] = np.array(rows)[first, second]
            yield build_arrow_table(columns)

    write_parquet(adiff_path, iter_adiff_tables())
