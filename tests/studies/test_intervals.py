"""Studies of intervals: their validation, the user's functions, and runs."""

import numpy as np
import pandas as pd
import pytest
import yaml
from helpers import ROOT, find_differing_keys, read_modification_times, run_forked, run_project

import smallsample as ss

pytestmark = pytest.mark.usefixtures("rough_charts")
STUDY = {
    "kind": "intervals",
    "probabilities": [0.2, 0.45],
    "sizes": [3, 8, "2s2f"],
    "methods": [{"name": "Wald", "interval": "wald"}],
}
CUSTOM_INTERVAL = """\
from constants import MARGIN


def band(successes, trials, level):
    return successes / trials - MARGIN, successes / trials + MARGIN
"""


def score_infinite(result, truth):
    return truth / result["lower"]


def write_study(directory, **keys):
    (directory / "study.yaml").write_text(yaml.safe_dump(STUDY | keys))
    return directory


def run_bundled_study(directory, name, *overrides):
    arguments = "run", name, "--out", "out", "--", "--config", *overrides
    result = run_forked("smallsample", *arguments, cwd=directory)
    assert result.exit_code == 0, result.stderr
    return directory / "out"


@pytest.mark.parametrize(
    ("interval", "message"),
    [
        (lambda s, n: (0, 1), r"cannot call it as \(successes, trials, level\)"),
        (lambda s, n, level: None, "returned NoneType, not a pair"),
        (lambda s, n, level: s / n, "not a pair"),
        (lambda s, n, level: (s[1:], n), r"of shape \(3,\)"),
        (lambda s, n, level: (s / s, 1), r"\(NaN, 1.0\) at successes=0, trials=3"),
        (lambda s, n, level: (s / n, 0.5), "successes=2, trials=3; lower must not"),
        (lambda s, n, level: (0, 1) if s else (0, 0), "raised ValueError.*on arrays"),
        (lambda s, n, level: (0, np.full(s.size, s.mean())), "pools over its array"),
    ],
)
def test_rejects_invalid_interval_function(interval, message):
    with pytest.raises(ss.InputError, match=f"'mine'.*{message}"):
        ss.evaluate(STUDY | {"methods": [{"name": "mine", "interval": interval}]})


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"probabilities": [0, 0.5]}, "never ends"),
        ({"probabilities": [1e-9]}, "exceed the limit"),
        ({"figure_sizes": [4]}, "4 not among the study's sizes"),
        ({"level": 95}, "level"),
        ({"methods": [{"name": "a", "interval": "wilsen"}]}, r"\[0\].interval: .*mean 'wilson'"),
        ({"level": [0.9, 0.9]}, "makes the name 'Wald_level0.9' twice"),
        ({"level": {"from": 0.5, "to": 0.9, "count": 201}}, "1 to 200 methods"),
        ({"methods": [{"name": "a", "interval": "wald", "z": 2}]}, "unknown key 'z'"),
        ({"methods": [{"name": "a", "interval": "newcombe"}]}, "add `contrast: difference`"),
        ({"sizes": [[3, 4]]}, "needs `contrast: difference`"),
        ({"contrast": "difference"}, "two fixed sizes above 0.*got 2s2f"),
        ({"contrast": "ratio", "sizes": [[3, 4]]}, "1 error.*\n.*contrast: must be 'difference'"),
        ({"contrast": "difference", "sizes": [[1, 2, 3]]}, "two fixed sizes"),
        ({"contrast": "difference", "sizes": [[9000, 9000]]}, "outcomes of two samples exceed"),
        ({"contrast": "difference", "sizes": [3], "look_every": 1}, "applies to one proportion"),
        ({"first_look": 9}, "no fixed size reaches the first look"),
        ({"look_every": 1, "sizes": [20_000]}, "repeated looks exceed"),
        ({"examples": [[5, 3]]}, r"must be \[successes, trials\]"),
        ({"mean_beta": [0, 1]}, "mean_beta"),
        ({"rank_by": "interval_score"}, "unknown metric 'interval_score'"),
        ({"metrics": ["absent.py:score"]}, r"metrics\[0\]: cannot load"),
        ({"metrics": [np.isfinite, len]}, r"metrics\[1\]: cannot call it as \(result, truth\)"),
        ({"metrics": [score_infinite]}, "'score_infinite': returned inf at estimate=0, lower=0"),
    ],
)
def test_rejects_invalid_study(keys, message):
    with pytest.raises(ss.InputError, match=message):
        ss.evaluate(STUDY | keys)


def test_custom_interval_is_tracked_and_archived(tmp_path):
    methods = [*STUDY["methods"], {"name": "band", "interval": "mine.py:band", "label": "$b$"}]
    write_study(tmp_path, methods=methods, metrics=["scores.py:center"], rank_by="center")
    (tmp_path / "scores.py").write_text("def center(result, truth):\n    return result['estimate']")
    (tmp_path / "mine.py").write_text(CUSTOM_INTERVAL)
    for margin in (0.25, 0.125):
        (tmp_path / "constants.py").write_text(f"MARGIN = {margin}\n")
        rows = pd.read_parquet(run_project(tmp_path) / "errors.parquet")
        np.testing.assert_allclose(rows["width"][rows["method"] == "band"], 2 * margin)
    np.testing.assert_allclose(*rows.query("size == '8'")[["center", "p"]].to_numpy().T)
    assert "ranked by the mean center" in (tmp_path / "out" / "report.html").read_text()
    pd.testing.assert_frame_equal(rows, ss.evaluate(tmp_path / "study.yaml"))
    assert run_forked("smallsample", "archive", "out", "-o", "a.zip", cwd=tmp_path).exit_code == 0
    (tmp_path / "constants.py").unlink()
    (tmp_path / "scores.py").unlink()
    result = run_forked("smallsample", "verify", "a.zip", "--rerun", cwd=tmp_path)
    assert "all 12 rows" in result.stdout, result.stderr


def test_the_bundled_study_reproduces_brown_cai_and_dasgupta(tmp_path):
    grid = "probabilities=[0.005,0.106,0.107]"
    out = run_bundled_study(tmp_path, "intervals", "sizes=[100,591,592,4s4f]", grid)
    table = pd.read_csv(out / "tables" / "published.csv")
    assert table["computed"].tolist() == pytest.approx([0.952, 0.911, 0.945, 0.792], abs=5e-4)
    page = (out / "report.html").read_text()
    assert "At size 4s4f" in page
    assert "within 592 trials, Sequential holds the level" in page
    minima = pd.read_csv(out / "tables" / "coverage_fixed.csv").query("size == 100")
    assert minima.set_index("method")["lowest"][["Wilson", "Jeffreys"]].tolist() == [0.8379, 0.8801]
    assert {"stop at 4s4f", "any look to 592"} < set(pd.read_csv(out / "tables" / "looks.csv"))


def test_the_bundled_study_reproduces_agresti_and_coull(tmp_path):
    (tmp_path / "paper.csv").write_text("size,Wald\n5,0.641\n100,0.922\n30,0.900\n")
    study = yaml.safe_load((ROOT / "config" / "agresti-coull.yaml").read_text())
    out = run_project(write_study(tmp_path, **study, published="paper.csv"))
    wald = pd.read_parquet(out / "coverage_summary.parquet").query("method == 'Wald'")
    assert wald["mean_coverage"].round(4).tolist() == [0.6406, 0.8188, 0.8749, 0.9006, 0.9223]
    sizes = pd.read_csv(out / "tables" / "coverage_fixed.csv")["size"]
    assert sizes.unique().tolist() == [5, 15, 30, 50, 100]
    assert pd.read_csv(out / "tables" / "ranking.csv")["method"].iloc[-1] == "Wald"
    assert pd.read_csv(out / "tables" / "published.csv")["agrees"].tolist() == ["yes", "yes", "no"]


def test_the_bundled_study_reproduces_newcombe(tmp_path):
    out = run_bundled_study(tmp_path, "newcombe", "probabilities=[0.1,0.3,0.5]")
    assert "56/70 against 48/80,Newcombe,0.0524,0.3339" in (out / "tables/examples.csv").read_text()
    rows = pd.read_parquet(out / "errors.parquet")
    minima = rows.groupby(["size", "method"], sort=False)["coverage"].min()
    assert pd.read_parquet(out / "coverage_summary.parquet")["min_coverage"].tolist() == [*minima]


def test_sweeps_parameters_and_levels():
    def compute_band(successes, trials, level, margin):
        return successes / trials - margin * level, successes / trials

    band = {"name": "band", "interval": compute_band, "margin": {"from": 1, "to": 2}}
    fixed = {"name": "fixed", "interval": "Mid_P", "level": 0.5}
    rows = ss.evaluate(STUDY | {"methods": [band, fixed], "level": [0.8, 0.9]})
    assert set(rows.query("method == 'fixed'")["level"]) == {0.5}
    assert dict(rows.query("level > 0.5").groupby("method")["width"].mean()) == pytest.approx(
        {f"band_margin{m}_level{level}": m * level for m in (1, 2) for level in (0.8, 0.9)}
    )


def test_adding_a_method_runs_only_that_method(tmp_path):
    keys = {"level": [0.8, 0.9], "sizes": [0, 3, 10**6], "mean_beta": [2, 5]}
    before = read_modification_times(run_project(write_study(tmp_path, **keys)))
    methods = [{"name": "Wilson", "interval": "wilson"}, STUDY["methods"][0] | {"label": "W"}]
    out = run_project(write_study(tmp_path, **keys, methods=methods))
    changed = find_differing_keys(before, read_modification_times(out))
    changed_methods = {name.split("/")[1] for name in changed if name.startswith("cells/")}
    assert changed_methods == {"Wilson_level0.8", "Wilson_level0.9"}
    rows = pd.read_parquet(out / "errors.parquet")
    pd.testing.assert_frame_equal(rows, ss.evaluate(tmp_path / "study.yaml"))
    domains = pd.read_parquet(out / "coverage_summary.parquet").groupby("size")["domain"].first()
    assert dict(domains) == {"0": "all", "3": "all", "1000000": "grid"}


def test_reports_a_single_stopping_rule_at_one_probability(tmp_path):
    keys = {"probabilities": [0.3], "sizes": ["1s1f"], "metrics": "interval_score"}
    out = run_project(write_study(tmp_path, **keys, rank_by="width", examples=[[1, 4]]))
    summary = pd.read_parquet(out / "coverage_summary.parquet")
    assert (
        summary["min_coverage"].item() == pd.read_parquet(out / "errors.parquet")["coverage"].item()
    )


def test_archive_with_grid_summaries_still_verifies(tmp_path):
    archive = str(ROOT / "tests" / "fixtures" / "intervals-revision-4.zip")
    result = run_forked("smallsample", "verify", archive, "--rerun", cwd=tmp_path)
    assert "all 30 rows" in result.stdout, result.stderr
