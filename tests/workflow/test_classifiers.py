"""Studies of classifiers: data sets, splits, scores, validation and runs."""

import json
import re
import sys

import numpy as np
import pandas as pd
import pytest
import yaml
from helpers import find_differing_keys, read_modification_times, run_forked, run_project
from scipy.stats import friedmanchisquare
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import accuracy_score, brier_score_loss, log_loss, roc_auc_score
from sklearn.naive_bayes import GaussianNB

import smallsample as ss
from smallsample.studies.classifiers.datasets import load_dataset
from smallsample.studies.classifiers.metrics import compute_auc
from smallsample.studies.classifiers.schema import Dataset
from smallsample.studies.classifiers.splits import draw_folds, draw_splits

pytestmark = pytest.mark.usefixtures("rough_charts")
LOGISTIC = {
    "name": "logistic",
    "estimator": "sklearn.linear_model:LogisticRegression",
    "alpha": 0.01,
}
TREE = {"name": "tree", "estimator": "sklearn.tree:DecisionTreeClassifier"}
CUSTOM_CLASSIFIER_SOURCE = """\
import numpy as np


class ClassPrior:
    def __init__(self, k=1):
        self.k = k or 0

    def fit(self, X, y):
        classes, counts = np.unique(y, return_counts=True)
        self.classes_, self.counts = classes[::-1], counts[::-1] + self.k

    def predict_proba(self, X):
        return np.tile(self.counts / self.counts.sum(), (len(X), 1))
"""


def make_plants(rows=80, seed=0):
    """Make string and numeric features with missing values, and a class that has two rows."""
    rng = np.random.default_rng(seed)
    kind = rng.choice(["fern", "moss"], rows, p=[0.7, 0.3])
    kind[[3, 7]] = "rush"
    height = (rng.normal(size=rows) + 2 * (kind == "fern")).round(2)
    table = pd.DataFrame({"height": height, "soil": rng.choice(["clay", "sand", "none"], rows)})
    return table.mask(rng.random(table.shape) < 0.1).assign(kind=kind)


def make_study(directory, table, methods=(LOGISTIC,), **keys):
    table.to_csv(directory / "t.csv", index=False)
    dataset = {"name": "t", "file": directory / "t.csv", "target": "kind"}
    defaults = {"kind": "classifiers", "sizes": [10, 30], "repeats": 2}
    return defaults | {"datasets": [dataset], "methods": list(methods)} | keys


def test_scores_match_scikit_learn(tmp_path):
    table = make_plants().drop(columns="soil").dropna()
    X, y = table[["height"]].to_numpy(), table["kind"].to_numpy(str)
    classes, codes = np.unique(y, return_inverse=True)
    expected = []
    for split in draw_splits(codes, [30], 2, 10_000, 0):
        model = LogisticRegression(alpha=0.01).fit(X[split.train], y[split.train])
        y_test, probabilities = y[split.test], model.predict_proba(X[split.test])
        losses = [
            score(y_test, probabilities, labels=classes) for score in (log_loss, brier_score_loss)
        ]
        expected.append([*losses, accuracy_score(y_test, model.predict(X[split.test]))])
    rows = ss.evaluate(make_study(tmp_path, table, sizes=[30]))
    np.testing.assert_allclose(rows[["log_loss", "brier", "accuracy"]], [np.mean(expected, 0)])


def test_splits_are_disjoint_nested_and_contain_every_class():
    codes = np.repeat([0, 1, 2], [1, 3, 46])
    splits = list(draw_splits(codes, [3, 20, 46], 30, 40, 5))
    assert len(splits) == 60
    for small, large in zip(splits[::2], splits[1::2], strict=True):
        assert set(codes[small.train]) == {0, 1, 2}
        assert set(small.train) < set(large.train)
        assert sorted([*large.train, *large.test]) == list(range(50))
        assert len(set(small.test) - set(small.train)) == 40
    assert splits[0].train.tolist() == [47, 0, 2]  # on every NumPy


@pytest.mark.parametrize(
    "estimator",
    [
        "MEstimateNB",
        "SmoothedTreeClassifier",
        "MEstimateEncoder",
        "sklearn.naive_bayes:CategoricalNB",
        "sklearn.linear_model:LogisticRegression",
    ],
)
def test_every_method_handles_strings_missing_values_and_rare_class(tmp_path, estimator):
    study = make_study(
        tmp_path, make_plants(200), [{"name": "a", "estimator": estimator}], sizes=[10, 99]
    )
    rows = ss.evaluate(study)
    assert np.isfinite(rows["log_loss"]).all()
    assert rows["log_loss"].iloc[-1] < 0.65  # the classes' entropy is 0.66
    pd.testing.assert_frame_equal(rows, ss.evaluate(study))


def test_encoder_log_odds_are_not_transformed_twice(tmp_path):
    table = make_plants(200).assign(
        shade=lambda rows: np.where(rows["height"] > 1, "deep", "light")
    )
    methods = [
        {"name": output, "estimator": "MEstimateEncoder", "output": output}
        for output in ("rate", "log_odds", "adjusted")
    ]
    study = make_study(tmp_path, table.drop(columns="height"), methods, sizes=[99])
    loss = ss.evaluate(study).set_index("method")["log_loss"]
    assert loss["log_odds"] == pytest.approx(loss["rate"])
    assert loss["adjusted"] == pytest.approx(loss["rate"], abs=0.02)


def test_column_types_are_inferred(tmp_path):
    lines = [
        ",doors,weight,zip,kind",
        "0,2,1.5,10,1",
        "1,4,?,20,1.0",
        "2,5more,2,NA,2",
        "3,2,3,10,2",
    ]
    (tmp_path / "t.csv").write_text("\n".join(lines))
    data = load_dataset(Dataset(name="t", file="t.csv", target="Kind", text="zip"), tmp_path)
    assert data.classes == ["1", "2"]
    assert data.features.fillna({"weight": -1, "zip": "gap"}).to_dict("list") == {
        "doors": ["2", "4", "5more", "2"],
        "weight": [1.5, -1, 2, 3],
        "zip": ["10", "20", "gap", "10"],
    }


def test_stored_numbers_equal_parsed_numbers(tmp_path):
    table = make_plants().assign(leaves=pd.array([3, None, -7, 12] * 20, dtype="Int64"))
    table.to_csv(tmp_path / "t.csv", index=False)
    table.to_parquet(tmp_path / "t.parquet")
    parsed, stored = (
        load_dataset(Dataset(name="t", file=file, target="kind"), tmp_path).features
        for file in ("t.csv", "t.parquet")
    )
    pd.testing.assert_frame_equal(stored, parsed)
    np.testing.assert_array_equal(stored["leaves"][:4], [3, np.nan, -7, 12])
    table.assign(height=table["height"].fillna(np.inf)).to_parquet(tmp_path / "t.parquet")
    with pytest.raises(ss.InputError, match="height"):
        load_dataset(Dataset(name="t", file="t.parquet", target="kind"), tmp_path)


def test_summary_row_is_dropped(tmp_path):
    (tmp_path / "t.csv").write_text("kind,n\na,1\nb,2\na,4\nb,8\nTotal,15\n")
    assert load_dataset(Dataset(name="t", file="t.csv", target="kind"), tmp_path).codes.size == 4


@pytest.mark.parametrize(
    ("columns", "keys", "message"),
    [
        ({"kind": "fern"}, {}, "has one class"),
        ({"kind": np.arange(80) / 8}, {}, "row 3, column 'kind'.*a measurement"),
        ({"kind": [f"id{n}" for n in range(80)]}, {}, "80 classes in 80 rows"),
        ({"kind": ["a", "b", "a", None] * 20}, {}, "row 5.*every row needs one"),
        ({"height": [*range(79), "12kg"]}, {}, "row 81.*'12kg' is not a number"),
        ({"soil": ["Clay", "clay"] * 40}, {}, "labels: merge"),
        ({}, {"sizes": [10, 73]}, "73 is too large for 't'.*maximum is 72"),
        ({}, {"folds": 5}, "omit sizes or folds"),
        ({}, {"sizes": None, "folds": 81}, "81 is too large for 't'"),
        ({}, {"sizes": None, "folds": [40, 41]}, "same training size"),
        ({}, {"sizes": None, "folds": 80, "rank_by": "auc"}, "two classes in a fold"),
        ({}, {"rank_by": "roc"}, "unknown metric 'roc'"),
        ({}, {"higher_is_better": True}, "a lower log_loss is better"),
        ({}, {"metrics": [np.size]}, "'size' is already in use"),
        ({}, {"metrics": [np.argsort]}, "metric 'argsort': raised"),
        ({}, {"metrics": [np.isscalar]}, r"takes \(probabilities, truth\)"),
        ({}, {"sizes": [2]}, "each of the 3 classes"),
        ({}, {"methods": [{"name": "a", "estimator": "MEstimateN"}]}, "MEstimateNB"),
        ({}, {"methods": [TREE | {"depth": 1}]}, "'tree'.*'depth'"),
        ({}, {"methods": [TREE | {"max_depth": -1}]}, "'tree' on 't': size 10: .*max_depth"),
        ({}, {"methods": [{"name": "a", "estimator": "sklearn.svm:LinearSVC"}]}, "no predict_p"),
    ],
)
def test_invalid_study_raises_descriptive_error(tmp_path, columns, keys, message):
    with pytest.raises(ss.InputError, match=message):
        ss.evaluate(make_study(tmp_path, make_plants().assign(**columns)) | keys)


@pytest.mark.parametrize(
    ("corrupt", "message"),
    [
        (lambda proba: 2 * proba, "probabilities that sum to 2, not 1"),
        (lambda proba: np.full_like(proba, np.nan), "NaN at test row 0"),
        (lambda proba: proba + np.array([1, 0, -1]), r"-[01]\.\d+ at test row 0"),
        (lambda proba: proba[:, :2], r"float64 of shape \(70, 2\)"),
    ],
)
def test_rejects_invalid_probabilities(tmp_path, corrupt, message):
    class Corrupted(GaussianNB):
        def predict_proba(self, X):
            return corrupt(super().predict_proba(X))

    with pytest.raises(ss.InputError, match=f"predict_proba: returned {message}"):
        ss.evaluate(make_study(tmp_path, make_plants(), [{"name": "a", "estimator": Corrupted}]))


def test_missing_scikit_learn_error_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "sklearn", None)
    with pytest.raises(ss.InputError, match=r"smallsample\[sklearn\]"):
        ss.evaluate("classifiers")


def test_run_ranks_datasets_tracks_inputs_and_archives(tmp_path):
    directory = tmp_path / "project"
    directory.mkdir()
    make_plants(30).to_csv(directory / "small.csv", index=False)
    make_plants(80, 1).to_parquet(tmp_path / "far.parquet")
    (directory / "mine.py").write_text(CUSTOM_CLASSIFIER_SOURCE)
    files = {"small": "small.csv", "far": str(tmp_path / "far.parquet")}
    study = {
        "kind": "classifiers",
        "datasets": [
            {"name": name, "file": file, "target": "kind"} for name, file in files.items()
        ],
        "methods": [
            LOGISTIC,
            TREE,
            {"name": "prior", "estimator": "mine.py:ClassPrior", "k": None},
        ],
        "sizes": [3, 20, 50],
        "repeats": 3,
        "depends_on": [files["far"]],
    }
    (directory / "study.yaml").write_text(yaml.safe_dump(study))
    modification_times = read_modification_times(run_project(directory))
    make_plants(30, 2).to_csv(directory / "small.csv", index=False)
    out = run_project(directory)
    changed_files = find_differing_keys(modification_times, read_modification_times(out))
    assert "cells/small/tree.parquet" in changed_files
    assert "cells/far/tree.parquet" not in changed_files

    rows = pd.read_parquet(out / "errors.parquet")
    pd.testing.assert_frame_equal(rows, ss.evaluate(directory / "study.yaml"))
    uniform_rows = rows.query("method == 'prior' and size == 3")
    np.testing.assert_allclose(uniform_rows[["log_loss", "accuracy"]], [[np.log(3), 1 / 3]] * 2)
    assert np.isinf(rows.query("method == 'tree'")["log_loss"]).all()
    means = rows.fillna(0).replace(np.inf, 99).pivot_table("log_loss", "method", "dataset")
    ranking = json.loads((out / "ranking.json").read_text())
    assert (ranking["problems"], ranking["mean_ranks"]["tree"]) == (2, 3)
    expected = friedmanchisquare(*means.to_numpy()).statistic
    assert ranking["friedman"]["statistic"] == pytest.approx(expected)
    assert "small has too few rows for size 50" in (out / "report.html").read_text()

    assert run_forked("smallsample", "archive", "out", "-o", "a.zip", cwd=directory).exit_code == 0
    for path in (tmp_path / "far.parquet", directory / "small.csv", directory / "mine.py"):
        path.unlink()
    result = run_forked("smallsample", "verify", "a.zip", "--rerun", cwd=directory)
    assert "all 15 rows" in result.stdout, result.stderr


@pytest.mark.parametrize("estimator", ["MEstimateNB", "SmoothedTreeClassifier"])
def test_m_estimate_ranks_first_and_relative_frequency_last_on_reference_tables(
    reference, estimator
):
    files = sorted((reference / "classifiers").glob("*.csv"))
    study = {
        "kind": "classifiers",
        "sizes": [50],
        "repeats": 1,
        "datasets": [{"name": file.stem, "file": file, "target": "class"} for file in files],
        "methods": [
            {"name": name or "m", "estimator": estimator, "method": name}
            for name in (None, "piegat", "laplace", "relative_frequency")
        ],
    }
    losses = ss.evaluate(study).pivot(index="dataset", columns="method", values="log_loss")
    ranks = losses.rank(axis=1).mean()
    assert (len(losses), ranks.idxmin(), ranks.idxmax()) == (10, "m", "relative_frequency")


@pytest.mark.parametrize("class_count", [2, 3, 5])
def test_auc_matches_scikit_learn_with_ties(class_count):
    rng = np.random.default_rng(class_count)
    y = rng.integers(class_count, size=200)
    probabilities = rng.multinomial(8, np.eye(class_count)[y] * 0.2 + 0.8 / class_count) / 8
    scores = probabilities[:, 1] if class_count == 2 else probabilities
    expected = roc_auc_score(y, scores, multi_class="ovo")
    assert compute_auc(probabilities, y) == pytest.approx(expected)
    assert compute_auc(np.c_[np.zeros(200), probabilities], y + 1) == pytest.approx(expected)
    assert np.isnan(compute_auc(probabilities, np.ones(200, int)))


def test_folds_are_stratified_and_test_each_row_once():
    codes = np.repeat([0, 1, 2, 3], [1, 2, 17, 31])
    splits = list(draw_folds(codes, [4], 2, 0))
    assert sorted(splits[0].test) != sorted(splits[4].test)
    for folds in (splits[:4], splits[4:]):
        assert sorted(np.concatenate([split.test for split in folds])) == list(range(1, 51))
        class_counts = [np.bincount(codes[split.test], minlength=4) for split in folds]
        assert np.ptp(class_counts, axis=0).max() == 1
        assert {split.size for split in folds} == {min(split.train.size for split in folds)}
        for split in folds:
            assert sorted([*split.train, *split.test]) == list(range(51))
            assert set(codes[split.train]) == {0, 1, 2, 3}


def test_lists_and_ranges_sweep(tmp_path):
    method = {"name": "nb", "estimator": "MEstimateNB"}
    table, sizes = make_plants(), {"from": 10, "to": 30, "step": 20}
    swept = ss.evaluate(make_study(tmp_path, table, [method | {"m": [1, 4]}], sizes=sizes))
    methods = [method | {"name": f"nb_m{m}", "m": m} for m in (1, 4)]
    pd.testing.assert_frame_equal(swept, ss.evaluate(make_study(tmp_path, table, methods)))
    rows = ss.evaluate(make_study(tmp_path, table, [method], sizes=None, folds=[2, 4]))
    assert rows[["folds", "size"]].to_numpy().tolist() == [[2, 40], [4, 60]]


def test_many_integer_classes_and_numeric_labels_are_accepted(tmp_path):
    zip_codes = [f"{code}" if code else "other" for code in np.arange(260) % 26]
    study = make_study(tmp_path, pd.DataFrame({"zip": zip_codes, "kind": np.arange(260) % 26}))
    study["datasets"][0]["text"] = ["zip"]
    methods = [{"name": "nb", "estimator": "MEstimateNB"}]
    assert ss.evaluate(study | {"methods": methods, "sizes": [200]})["accuracy"].item() == 1


@pytest.mark.parametrize("label", ["Total", "Total, men's"])
def test_ambiguous_row_error_names_working_exclude_key(tmp_path, label):
    (tmp_path / "t.csv").write_text(f'kind,n\na,1\nb,2\na,4\nb,8\n"{label}",11\n')
    with pytest.raises(ss.InputError, match=re.escape(f'exclude: ["kind={label}"], or')) as info:
        load_dataset(Dataset(name="t", file="t.csv", target="kind"), tmp_path)
    assert "--" not in str(info.value)
    dataset = Dataset(name="t", file="t.csv", target="kind", exclude=[f"kind={label}"])
    assert load_dataset(dataset, tmp_path).classes == ["a", "b"]


def test_run_with_folds_stores_split_scores_and_leads_with_custom_metric(tmp_path):
    (tmp_path / "mine.py").write_text(
        "def fern_hits(probabilities, truth, classes):\n"
        "    fern = classes.index('fern')\n"
        "    return (probabilities[:, fern] > 0.5) == (truth == fern)\n"
    )
    tables = {name: make_plants(seed=seed) for seed, name in enumerate("ab")}
    for name, table in tables.items():
        table.drop(columns="soil").fillna(0).to_csv(tmp_path / f"{name}.csv", index=False)
    study = {
        "kind": "classifiers",
        "datasets": [{"name": name, "file": f"{name}.csv", "target": "kind"} for name in tables],
        "methods": [LOGISTIC | {"alpha": [1e4, 0.01]}],
        "folds": 3,
        "repeats": 2,
        "metrics": ["auc", "mine.py:fern_hits"],
        "rank_by": "fern_hits",
        "higher_is_better": True,
    }
    (tmp_path / "study.yaml").write_text(yaml.safe_dump(study))
    out = run_project(tmp_path)
    replicates = pd.read_parquet(out / "replicates.parquet")
    assert len(replicates) == 2 * 2 * 2 * 3

    X, y = tables["a"][["height"]].fillna(0).to_numpy(), tables["a"]["kind"].to_numpy()
    expected = []
    for _, split in pd.read_parquet(out / "splits/a.parquet").groupby(["repeat", "fold"]):
        train, test = split["row"][split["train"]], split["row"][~split["train"]]
        fern_probabilities = (
            LogisticRegression(alpha=0.01).fit(X[train], y[train]).predict_proba(X[test])[:, 0]
        )
        expected.append(np.mean((fern_probabilities > 0.5) == (y[test] == "fern")))
    query = "dataset == 'a' and method == 'logistic_alpha0.01'"
    np.testing.assert_allclose(replicates.query(query)["fern_hits"], expected)
    errors, repeat_means = (
        pd.read_parquet(out / "errors.parquet"),
        np.reshape(expected, (2, 3)).mean(1),
    )
    np.testing.assert_allclose(
        errors.query(query)[["fern_hits", "fern_hits_se"]],
        [[np.mean(expected), np.ptp(repeat_means) / 2]],
        atol=1e-12,
    )
    pd.testing.assert_frame_equal(errors, ss.evaluate(tmp_path / "study.yaml"))
    assert json.loads((out / "ranking.json").read_text())["mean_ranks"]["logistic_alpha0.01"] == 1
    report = (out / "report.html").read_text()
    assert report.index("logistic_alpha0.01 has the highest fern_hits on 2 of 2") < report.index(
        "AUC"
    )
    assert "Brier" not in report
