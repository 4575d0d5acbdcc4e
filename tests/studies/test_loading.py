"""Study files, and the user's estimators."""

import json

import numpy as np
import pytest
from helpers import ROOT

import smallsample as ss
from smallsample.bundled import find_bundled_studies
from smallsample.studies.calibration.populations import POPULATIONS
from smallsample.studies.calibration.schema import POPULATION_NAMES
from smallsample.studies.loading import load_study
from smallsample.studies.registry import build_json_schema

STUDY = {
    "trials": 100,
    "probabilities": [0.3],
    "sizes": [3],
    "methods": [{"name": "a", "estimator": "laplace"}],
}


def build_study(estimator, **settings):
    return STUDY | {"methods": [{"name": "mine", "estimator": estimator, **settings}]}


def test_reports_all_issues_with_line_numbers(write):
    path = write(
        """\
trails: 10
probabilities: [0.5, 1.5]
sizes: [3, 4s]
methods:
  - {name: a, estimator: lapalce}
  - {name: b, estimator: m_estimate, m: -1, p_d: 2}
  - {name: B, estimator: laplace}
  - {name: ../up, estimator: laplace, mm: 2}
seed: 1
seed: 2
""",
        "study.yaml",
    )
    with pytest.raises(ss.InputError) as error:
        ss.evaluate(path)
    lines = str(error.value).splitlines()
    assert lines[0] == f"{path} has 10 errors:"
    for number, expected in [
        (1, "did you mean 'trials'"),
        (2, "1.5 is outside [0, 1]"),
        (3, "'4s' is not a size"),
        (5, "unknown estimator 'lapalce'"),
        (6, "m is -1"),
        (6, "p_d: 2 must be"),
        (7, "duplicate name 'B'"),
        (8, "unsafe as a path"),
        (8, "unknown key 'mm'"),
        (10, "given twice"),
    ]:
        assert any(f"line {number}," in line and expected in line for line in lines), expected


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"probabilities": [0.3, 0.30]}, "duplicate"),
        ({"probabilities": []}, "at least 1"),
        ({"sizes": [-1]}, "not a size"),
        ({"sizes": [True]}, "not a size"),
        ({"sizes": [10**8]}, "exceeds? the limit"),
        ({"trials": 10**10}, "trials"),
        ({"seed": 1.5}, "seed"),
        ({"split_by": ["colour"]}, "colour"),
        ({"rank_sizes": [9]}, "not among"),
        ({"format_version": 3}, "newer"),
        ({"kind": ["x"]}, "unknown kind"),
        ({"methods": ["laplace"]}, r"methods\[0\]"),
        ({"methods": None}, "methods"),
        ({"spare_draws": 0}, "at least 2"),
        ({"probabilities": [1e-9], "sizes": ["4s4f"]}, "trials: 0"),
        ({"probabilities": np.linspace(0.1, 0.9, 9000), "sizes": range(1, 900)}, "cells"),
        (build_study("laplace", prior=0.2), "takes no prior"),
        (build_study("m_estimate", m="1,5"), "must be a finite number"),
        (build_study("m_estimate", m=[2, 2]), "duplicate name"),
        (build_study("absent.py:f"), "cannot load absent.py"),
        (build_study("json:absent"), "unknown function"),
        (build_study(lambda s, n, prior, k: s / n), "missing a required argument"),
    ],
)
def test_rejects_invalid_study(change, message):
    with pytest.raises(ss.InputError, match=message):
        ss.evaluate(STUDY | change)


def test_coerces_numeric_strings():
    typed = build_study("m_estimate", m="2e0", p_d="0.1") | {
        "probabilities": ["3e-1"],
        "sizes": "3",
        "trials": "1e2",
    }
    assert ss.evaluate(typed).equals(
        ss.evaluate(build_study("m_estimate", m=2, prior="actual", p_d=0.1))
    )


def test_sweeps_name_each_method():
    errors = ss.evaluate(build_study("m_estimate", m=[1, 2.5], p_d=[0, 0.3]))
    assert list(errors["method"]) == [
        "mine_m1_pd0",
        "mine_m1_pd0.3",
        "mine_m2.5_pd0",
        "mine_m2.5_pd0.3",
    ]
    assert (
        errors["exact_mae"][3]
        == ss.evaluate(build_study("m_estimate", m=2.5, p_d=0.3))["exact_mae"][0]
    )


def test_file_module_and_callable_estimators_match_built_in(write):
    code = (
        "def shrink(s, n, pa, **params):\n    s += pa * params['k']\n    return s / (n + "
        "params['k'])\n"
    )
    write(code, "code/one.py")
    write(code, "a_module_of_mine.py")
    settings = {"p_d": 0.2, "d_s": 1}
    methods = [{"name": "built", "estimator": "m_estimate", "m": 3, **settings}]
    methods += [
        {"name": f"own{i}", "estimator": reference, "k": 3, **settings}
        for i, reference in enumerate(["code/one.py:shrink", "a_module_of_mine:shrink"])
    ]
    study = STUDY | {"probabilities": [0.3, 0.6], "methods": methods}
    errors = ss.evaluate(write(json.dumps(study), "study.yaml"))
    called = ss.evaluate(
        study
        | build_study(lambda s, n, prior: (s + 3 * prior) / (n + 3), **settings)
        | {"probabilities": [0.3, 0.6]}
    )
    for _, rows in errors.groupby("method"):
        np.testing.assert_allclose(rows.iloc[:, 5:], called.iloc[:, 5:], atol=1e-9)


def test_parameter_with_default_does_not_receive_prior():
    assert (
        ss.evaluate(build_study(lambda s, n, k=1: (s + k) / (n + 2 * k)))["mae"][0]
        == ss.evaluate(STUDY)["mae"][0]
    )


def raise_at_two_successes(s, n):
    if (s == 2).any():
        raise KeyError("two")
    return s / n


@pytest.mark.parametrize(
    ("estimator", "message"),
    [
        (lambda s, n: 0.5, r"returned 0.5 for 4 outcomes"),
        (lambda s, n: None, "returned None for 4 outcomes"),
        (lambda s, n: s / s, "NaN at successes=0, trials=3"),
        (lambda s, n: s / 2, "1.5 at successes=3, trials=3"),
        (raise_at_two_successes, r"KeyError: 'two' \(at successes=2, trials=3\)"),
        (lambda s, n: 1 if s else 0, "use np.where"),
    ],
)
def test_a_bad_estimate_names_the_method_and_the_counts(estimator, message):
    with pytest.raises(ss.InputError, match=f"method 'mine': .*{message}"):
        ss.evaluate(build_study(estimator))


@pytest.mark.parametrize("name", find_bundled_studies())
def test_bundled_studies_fit_the_published_schema(name):
    import jsonschema
    import yaml

    schema = json.loads((ROOT / "config" / "study.schema.json").read_text())
    assert schema == build_json_schema(), "run `make schema`"
    jsonschema.validate(yaml.safe_load(find_bundled_studies()[name].read_text()), schema)
    assert load_study(name).name == name


def test_overriding_sizes_restricts_size_selections():
    study = load_study("paper", {"sizes": [2, 10, 50]}).study
    assert [study.rank_sizes, study.figure_sizes, study.spare_draws] == [["2"], ["2", "10"], 500]
    study = load_study("paper", {"sizes": [900]}).study
    assert [study.rank_sizes, study.figure_sizes, study.spare_draws] == [None, None, None]
    with pytest.raises(ss.InputError, match="rank_sizes: 3 not among"):
        load_study("paper", {"sizes": [2], "rank_sizes": [3]})


def test_overriding_methods_alone_ranks_the_new_ones():
    assert load_study("new-estimators", {"methods": STUDY["methods"]}).study.rank_methods is None


def test_unknown_entry_key_gets_suggestion_from_entry_schema():
    entry = {"name": "u", "family": "uniform", "types": 5, "shap": 1}
    with pytest.raises(ss.InputError, match=r"distributions\[0\].shap: .*did you mean 'shape'"):
        load_study("unseen", {"distributions": [entry]})


def test_a_study_can_name_every_population():
    assert list(POPULATIONS) == POPULATION_NAMES


def test_enumerated_values_are_case_insensitive():
    method = {"name": "A", "estimator": "M_Estimate", "prior": "Actual", "d_s_form": "EXTREME"}
    keys = {"kind": "Errors", "rank_by": "RMSE", "split_by": ["P"], "generator": "R"}
    study = load_study(
        {"probabilities": [0.5], "sizes": ["1S2F"], "methods": [method], **keys}
    ).study
    assert [study.rank_by, study.split_by, study.generator] == ["rmse", ["p"], "r"]
    assert [getattr(study.variants[0], key) for key in method] == [
        "A",
        "m_estimate",
        "actual",
        "extreme",
    ]


@pytest.mark.parametrize("name", ["paper", "intervals", "calibration", "unseen", "classifiers"])
def test_every_study_type_reports_invalid_style_and_label(name):
    methods = [{"name": "a", "label": "$x"}]
    with pytest.raises(ss.InputError, match=r"(?s)unknown style 'nope'.*unmatched \$"):
        load_study(name, {"figure_style": "nope", "methods": methods})


def test_figure_methods_follow_overridden_methods():
    kept, dropped = ({"name": name, "estimator": "witten_bell"} for name in ("kept", "dropped"))
    uniform = {"name": "u", "family": "uniform", "types": 5}
    study = {"kind": "unseen", "sizes": [9], "distributions": [uniform], "methods": [kept, dropped]}
    loaded = load_study(study | {"figure_methods": ["dropped", "kept"]}, {"methods": [kept]})
    assert loaded.study.figure_methods == ["kept"]
