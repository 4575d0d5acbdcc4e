"""Ranges, sweeps and the migration of lists, which all study types share."""

import numpy as np
import pytest
from pydantic import TypeAdapter

from smallsample.errors import InputError
from smallsample.studies.custom_methods import CustomMethod, check_methods
from smallsample.studies.fields import Integer, SortedList, expand_values
from smallsample.studies.migration import migrate_study


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (3, [3]),
        ([1, {"from": 3, "to": 5}, "a"], [1, 3, 4, 5, "a"]),
        ({"from": 10, "to": 35, "step": 10}, [10, 20, 30]),
        ({"from": "0", "to": "1e0", "step": 0.25}, [0.0, 0.25, 0.5, 0.75, 1.0]),
        ({"from": -0.1, "to": 0.2, "count": 4}, [-0.1, 0.0, 0.1, 0.2]),
        ({"from": 1, "to": 1000, "count": 4, "scale": "log"}, [1, 10, 100, 1000]),
        ({"from": 1, "to": 3, "count": 9, "scale": "log", "round": True}, [1, 2, 3]),
        ({"a": 1}, [{"a": 1}]),
    ],
)
def test_expands_values_with_their_types(value, expected):
    assert repr(expand_values(value)) == repr(expected)


def test_counted_ranges_match_numpy():
    rng = np.random.default_rng(0)
    for _ in range(30):
        first, last = np.sort(rng.lognormal(0, 5, 2)).tolist()
        bounds = {"from": first, "to": last, "count": (count := int(rng.integers(2, 30)))}
        np.testing.assert_allclose(expand_values(bounds), np.linspace(first, last, count), 1e-12)
        logarithmic = expand_values(bounds | {"scale": "log"})
        np.testing.assert_allclose(logarithmic, np.geomspace(first, last, count), 1e-12)


@pytest.mark.parametrize(
    ("bounds", "message"),
    [
        ({"from": 0.1, "to": 0.9}, "a step or a count"),
        ({"from": 5, "to": 1}, "from < to"),
        ({"from": 1, "to": 5, "step": 0}, "above 0"),
        ({"from": 1, "to": 5, "step": 1, "count": 2}, "a step or a count"),
        ({"from": 0, "to": 5, "count": 3, "scale": "log"}, "from above 0"),
        ({"from": 0, "to": 1e200}, "exceeds the limit"),
        ({"from": 1, "until": 5}, "write {from"),
    ],
)
def test_rejects_invalid_range(bounds, message):
    with pytest.raises(ValueError, match=message):
        TypeAdapter(SortedList[Integer]).validate_python(bounds)


def test_sweep_names_and_labels_each_combination():
    method = CustomMethod(name="a", estimator="f.py:g", label="A", k=[0.5, 2], mode=["x", "y z"])
    variants = method.expand_variants()
    assert [variant.name for variant in variants] == [
        *["a_k0.5_modex", "a_k0.5_mode2", "a_k2_modex", "a_k2_mode2"]
    ]
    assert variants[2].label == "A, k = 2, mode = x"
    assert variants[3].parameters == {"k": 2, "mode": "y z"}
    with pytest.raises(InputError, match="makes 0"):
        CustomMethod(name="a", estimator="f.py:g", k=[]).expand_variants()


def test_variant_names_must_be_unique():
    methods = [{"name": "a", "k": {"from": 1, "to": 2}}, {"name": "a_k2"}]
    study = {"methods": [method | {"estimator": "f.py:g"} for method in methods]}
    issues = list(check_methods(study, CustomMethod, lambda method: None))
    assert issues == [(("methods", 1, "name"), "duplicate name 'a_k2'")]


@pytest.mark.parametrize(("version", "expected"), [({"format_version": 1}, [[8, 4]]), ({}, [8, 4])])
def test_only_version_1_passes_lists_whole(version, expected):
    method = {"name": "a", "estimator": "f.py:g", "layers": [8, 4]}
    study = migrate_study(migrate_study({"kind": "unseen", "methods": [method], **version}))
    variants = CustomMethod(**study["methods"][0]).expand_variants()
    assert [variant.parameters["layers"] for variant in variants] == expected
    assert study["format_version"] == 2
