import numpy as np
import pandas as pd
import pytest

from smallsample.utils.labels import as_text, is_text


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (pd.Series(["nan", None, "None", np.nan], dtype=object), ["nan", "", "None", ""]),
        (pd.Series([1.5, np.nan]), ["1.5", ""]),
        (pd.Series([7, None], dtype="Int64"), ["7", ""]),
        (pd.Series(["a", None], dtype="category"), ["a", ""]),
        (pd.Series(pd.to_datetime(["2020-02-03", None])), ["2020-02-03", ""]),
        (pd.Series([None, None]), ["", ""]),
    ],
)
def test_as_text_blanks_only_missing_cells(cells, expected):
    assert as_text(cells).str.strip().tolist() == expected
    assert as_text(cells.to_frame("a"))["a"].tolist() == expected


@pytest.mark.parametrize("dtype", [object, "string", "category"])
def test_is_text_ignores_missing_cells(dtype):
    assert is_text(pd.Series(["a", None], dtype=dtype))


@pytest.mark.parametrize("cells", [[1, None], ["a", 1], [b"a"]])
@pytest.mark.parametrize("dtype", [object, "category"])
def test_is_text_rejects_other_types(cells, dtype):
    assert not is_text(pd.Series(cells, dtype=dtype))
