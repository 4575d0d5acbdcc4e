import sys

import numpy as np
import pandas as pd
import pytest

from smallsample.errors import InputError
from smallsample.utils.user_functions import (
    call_user_function,
    check_deterministic,
    check_result_values,
    check_sums_to_one,
    validate_numbers,
    validate_probabilities,
)

describe_row = "row {}".format


@pytest.mark.parametrize(
    ("result", "message"),
    [
        (None, "returned None for 2 groups"),
        (0.5, "returned 0.5 for 2 groups"),
        (["a", "b"], r"of shape \(2,\)"),
        ([[0.1], [0.1, 0.2]], "return one number for each"),
        (pd.Series([0.1, 0.2], [1, 0]), "index is out of order"),
        ([0.5, 1.5], r"returned 1.5 at row 1; it must be in \[0, 1\]"),
        (np.ma.array([0.1, 0.2], mask=[True, False]), "returned NaN at row 0"),
    ],
)
def test_rejects_invalid_probabilities(result, message):
    with pytest.raises(InputError, match=message):
        validate_probabilities("groups", 2, result, describe_row)


def test_broadcasts_scalar_and_rejects_booleans_on_request():
    assert validate_numbers(1, 2, "counts", allow_scalar=True).tolist() == [1, 1]
    with pytest.raises(InputError, match="returned bool"):
        validate_numbers([True, False], 2, "counts", allow_bool=False)


def test_row_mask_reports_whole_row():
    bounds = np.array([[0.1, 0.2], [0.4, 0.3]])
    with pytest.raises(InputError, match=r"returned \(0.4, 0.3\) at row 1; unordered"):
        check_result_values(bounds, bounds[:, 0] <= bounds[:, 1], describe_row, "unordered")


def test_function_receives_copies_and_exit_becomes_input_error():
    counts = np.ones(2)
    call_user_function(lambda array: array.fill(0), counts)
    assert counts.all()
    with pytest.raises(InputError, match="raised SystemExit: 3; a hint"):
        call_user_function(lambda: sys.exit(3), hint=lambda: "; a hint")


def test_rejects_unnormalized_and_nondeterministic_results():
    with pytest.raises(InputError, match=r"sum to 0\.9"):
        check_sums_to_one(np.array([[0.5, 0.5], [0.5, 0.4]]))
    with pytest.raises(InputError, match="second call"):
        check_deterministic([0.1], [0.2])
