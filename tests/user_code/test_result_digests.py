"""The digests that a probe of a costly job compares."""

from dataclasses import make_dataclass

import numpy as np
import pandas as pd
import pytest

from smallsample.user_code.result_digests import ResultChecker, ResultRecorder

Fit = make_dataclass("Fit", ["value"])


def feed_results(recorder, **results_by_function):
    for name in results_by_function:
        recorder.add_function(name, name)
    for name, results in results_by_function.items():
        for result in results:
            recorder.add_result(name, result)
    return recorder.get_digests()


@pytest.mark.parametrize(
    "wrap",
    [
        float,
        str,
        Fit,
        lambda x: np.array([np.nan, x]),
        lambda x: {"estimate": x, "model": object()},
        lambda x: (object(), [x]),
        lambda x: pd.DataFrame({"label": ["a"], "x": [x]}),
        lambda x: np.array([str(x) * 20], dtype="T"),
    ],
)
def test_digest_depends_on_values_only(wrap):
    first, same, other = (feed_results(ResultRecorder(), f=[wrap(x)]) for x in (0.25, 0.25, 0.26))
    assert first == same != other


@pytest.mark.parametrize(
    ("g_results", "expected"), [([object(), 3], [None]), ([4], ["g"]), ([ValueError()], ["g"])]
)
def test_checker_concludes_once_every_function_has_returned(g_results, expected):
    digests = feed_results(ResultRecorder(), f=[1, 2], g=[3])
    conclusions = []
    feed_results(ResultChecker(digests, conclusions.append), f=[1, 2, 99], g=g_results)
    assert conclusions == expected
