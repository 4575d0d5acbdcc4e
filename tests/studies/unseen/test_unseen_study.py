"""Studies of the unseen mass: closed vocabularies, the shared grammar, and incremental runs."""

import numpy as np
import pandas as pd
import pytest
import yaml
from helpers import ROOT, run_project
from scipy import stats

import smallsample as ss

pytestmark = pytest.mark.usefixtures("rough_charts")
ADD_ONE = {"name": "add-1", "estimator": "add_k", "k": 1}
COIN = {
    "kind": "unseen",
    "distributions": [{"name": "coin", "probabilities": [0.5, 0.5]}],
    "sizes": [100],
    "repeats": 5,
    "methods": [ADD_ONE],
}


def test_fair_coin_matches_exact_divergence_with_or_without_custom_smoother():
    heads = np.arange(101)
    divergences = stats.entropy([[0.5], [0.5]], [heads + 1, 101 - heads])
    alone = ss.evaluate(COIN | {"repeats": 1500}).iloc[0]
    assert alone["kl"] == pytest.approx(stats.binom.pmf(heads, 100, 0.5) @ divergences, rel=0.1)
    assert alone["mass_error"] == 0
    custom = {"name": "mine", "estimator": lambda counts: (counts + 1) / (counts + 1).sum()}
    together = ss.evaluate(COIN | {"methods": [ADD_ONE, custom]})
    assert list(together["kl"]) == pytest.approx([ss.evaluate(COIN)["kl"].item()] * 2, rel=1e-12)


@pytest.mark.parametrize("size", [2, 60])
def test_m_estimate_spreads_its_weight_over_existing_types(size):
    methods = [
        {"name": "a", "estimator": "m_estimate", "m": 30},
        {"name": "b", "estimator": lambda counts: (counts + 10) / (counts.sum() + 30)},
    ]
    distributions = [{"name": "three", "probabilities": [0.5, 0.3, 0.2]}]
    errors = ss.evaluate(COIN | {"methods": methods, "distributions": distributions, "sizes": size})
    assert errors["kl"][0] == pytest.approx(errors["kl"][1], rel=1e-12)


def test_smoother_receives_integer_counts():
    def smooth_by_spectrum(counts):
        weights = 1 + counts / np.bincount(counts)[counts]
        return weights / weights.sum()

    assert (
        ss.evaluate(COIN | {"methods": [{"name": "a", "estimator": smooth_by_spectrum}]})["kl"][0]
        > 0
    )


def test_lists_and_ranges_equal_their_written_out_study():
    def smooth(counts, weight):
        return (counts + weight) / (counts + weight).sum()

    zipf = {"name": "zipf", "family": "zipf", "types": 30}
    swept = {
        "sizes": {"from": 10, "to": 11},
        "distributions": [zipf | {"shape": [1, 1.5]}],
        "methods": [
            {"name": "add", "estimator": "add_k", "k": {"from": 0.5, "to": 1, "step": 0.5}},
            {"name": "mine", "estimator": smooth, "weight": [2]},
        ],
    }
    written_out = {
        "sizes": [10, 11],
        "distributions": [zipf | {"name": f"zipf_shape{s}", "shape": s} for s in (1, 1.5)],
        "methods": [
            *({"name": f"add_k{k}", "estimator": "add_k", "k": k} for k in (0.5, 1)),
            {"name": "mine_weight2", "estimator": smooth, "weight": 2},
        ],
    }
    pd.testing.assert_frame_equal(ss.evaluate(COIN | swept), ss.evaluate(COIN | written_out))


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"rank_by": "lk"}, "unknown metric 'lk'"),
        ({"methods": [ADD_ONE | {"k": [1, -1]}]}, "must be above 0"),
        (
            {"distributions": [{"name": "z", "family": "zipf", "types": {"from": 2, "to": 40}}]},
            "39 distr",
        ),
    ],
)
def test_rejects_invalid_study(keys, message):
    with pytest.raises(ss.InputError, match=message):
        ss.evaluate(COIN | keys)


def test_new_method_runs_alone_and_report_leads_with_custom_metric(tmp_path):
    (tmp_path / "mine.py").write_text(
        "import numpy\ndef entropy(estimates, truth):\n    return -truth @ numpy.log(estimates)\n"
    )
    study = COIN | {"metrics": ["mine.py:entropy"], "rank_by": "entropy", "sizes": [3, 9]}
    (tmp_path / "study.yaml").write_text(yaml.safe_dump(study))
    (part,) = (run_project(tmp_path) / ".smallsample" / "parts").rglob("*.parquet")
    modification_time = part.stat().st_mtime_ns
    methods = [ADD_ONE, {"name": "Witten-Bell", "estimator": "witten_bell"}]
    (tmp_path / "study.yaml").write_text(yaml.safe_dump(study | {"methods": methods}))
    output_directory = run_project(tmp_path)
    assert part.stat().st_mtime_ns == modification_time
    errors = pd.read_parquet(output_directory / "errors.parquet")
    pd.testing.assert_frame_equal(errors, ss.evaluate(tmp_path / "study.yaml"))
    np.testing.assert_allclose(errors["entropy"], errors["kl"] + np.log(2))
    assert len(pd.read_parquet(output_directory / "replicates.parquet")) == 2 * 2 * 5
    page = (output_directory / "report.html").read_text(encoding="utf-8")
    assert page.index("figures/entropy.png") < page.index("figures/mass_error.png")


@pytest.mark.parametrize("name", ["v1.yaml", "v2.yaml"])
def test_stored_study_with_list_parameter_keeps_its_results(name):
    directory = ROOT / "tests" / "fixtures" / "study-lists"
    expected = pd.read_parquet(directory / "errors.parquet")
    pd.testing.assert_frame_equal(ss.evaluate(directory / name), expected)
