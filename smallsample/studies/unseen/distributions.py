"""The true probabilities of a study's distributions: by family, inline, or from a file."""

from pathlib import Path

import numpy as np

from smallsample.errors import InputError, error_context, format_list
from smallsample.studies.unseen.schema import MAX_TYPES, Distribution
from smallsample.user_code.loading import track_data_file
from smallsample.user_code.paths import get_working_directory
from smallsample.utils.arrays import Floats, normalize
lazy from smallsample.io.table import read_table
lazy from smallsample.unseen.simulation import build_true_probabilities

_SUM_TOLERANCE = 0.01  # how far from 1 the sum of printed probabilities may be
_COLUMNS = ("probability", "probabilities", "prob", "p")


def load_true_probabilities(distribution: Distribution, seed: int, study_directory: Path) -> Floats:
    """Return the probabilities of a variant. A file's path is relative to `study_directory`."""
    if distribution.family is None or distribution.types is None:
        return load_explicit_probabilities(distribution, study_directory)
    return build_true_probabilities(
        distribution.family, distribution.types, distribution.shape, seed
    )


def count_types(distribution: Distribution, study_directory: Path) -> int:
    """Return the number of types of a variant."""
    return distribution.types or load_explicit_probabilities(distribution, study_directory).size


def load_explicit_probabilities(distribution: Distribution, study_directory: Path) -> Floats:
    """Return the key `probabilities` as numbers that sum to 1."""
    if distribution.file is None:
        return _validate_probabilities(np.array(distribution.probabilities, dtype=float))
    with error_context(distribution.file):
        return _validate_probabilities(
            _read_probabilities(
                _resolve_data_file(distribution.file, get_working_directory(study_directory))
            )
        )


def _validate_probabilities(values: Floats) -> Floats:
    if not 2 <= values.size <= MAX_TYPES:
        raise InputError(f"give 2 to {MAX_TYPES:,} probabilities, not {values.size:,}")
    if (values < 0).any():
        raise InputError(f"probability {values.argmin() + 1} is negative: {values.min():g}")
    if not abs(values.sum() - 1) <= _SUM_TOLERANCE * (1 + 1e-9):
        raise InputError(f"the probabilities sum to {values.sum():.6g}, not 1")
    return normalize(values)


def _resolve_data_file(name: str, working_directory: Path) -> Path:
    if Path(name).is_absolute():
        raise InputError("an archive could not hold it; give a path from the study's directory")
    return track_data_file(name, working_directory)


def _read_probabilities(path: Path) -> Floats:
    """Read the column with a name in `_COLUMNS`, or else the only numeric column."""
    table = read_table(path, header_optional=True)
    columns = table.find_columns(_COLUMNS) or list(filter(table.is_numeric, table.columns))
    if len(columns) != 1:
        raise InputError(
            f"name one column 'probability'; the columns are: {format_list(table.columns, 6)}"
        )
    table.drop_summary_rows(columns, integer=False)
    return table.parse_numbers(columns)[:, 0]
