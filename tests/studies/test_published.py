"""`published: FILE.csv`, and reports that rank by a metric other than the MAE."""

import pandas as pd
import pytest
import yaml
from helpers import run_project, run_smallsample

import smallsample as ss
from smallsample.reporting.sections import Figure, Results, restore_section
from smallsample.studies.loading import load_study

STUDY = {
    "trials": 0,
    "probabilities": [0.25, 0.5],
    "sizes": [1, 2],
    "methods": [
        {"name": "Laplace", "estimator": "laplace"},
        {"name": "raw", "estimator": "relative_frequency"},
    ],
}


def build_sections(write, **changes):
    path = write(yaml.safe_dump(STUDY | changes), "study.yaml")
    settings = load_study(path).plan_report().get_settings("tables")
    return [restore_section(section, Results(ss.evaluate(path))) for section in settings]


def compare(write, text):
    write(text, "paper.csv")
    section = build_sections(write, published="paper.csv")[-1]
    return section.list_items()[0].build(), section.format_findings()


def test_long_table_agrees_to_its_printed_digits(write):
    # From one trial, the MAE of the relative frequency is 2 p (1 - p).
    table, findings = compare(
        write, "Method,p,size,mae\nraw,0.25,1,0.38\nraw,.50,1,50%\nRAW,0.25,1,0.380\n"
    )
    assert table["agrees"].tolist() == ["yes", "yes", "no"]
    assert table["computed"].tolist() == ["0.3750", "0.5000", "0.3750"]
    assert findings[0] == "2 of 3 published values agree."
    assert "p 0.25, size 1: 0.3750 here, against 0.380" in findings[1]


def test_wide_table_is_averaged_over_omitted_keys(write):
    table, findings = compare(write, "size;raw;Laplace\n1;0,4375;\n")
    assert table[["method", "computed"]].to_numpy().tolist() == [["raw", "0.4375"]]
    assert findings == ["1 of 1 published values agree."]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("size,Laplase\n1,0.2\n", "unknown column 'Laplase'"),
        ("size,raw\n7,0.2\n", "no result at size 7, method raw"),
        ("size,raw\n1,low\n", "'low' in column 'raw'"),
        ("size,mae\n1,0.2\n", "add a column 'method'"),
    ],
)
def test_rejects_table_that_does_not_match_study(write, text, message):
    with pytest.raises(ss.InputError, match=f"paper.csv: .*{message}"):
        compare(write, text)


def test_published_table_is_tracked_and_archived(write, tmp_path):
    write(yaml.safe_dump(STUDY | {"published": "paper.csv"}), "study.yaml")
    for value, expected in (("0.44", "yes"), ("0.45", "no")):
        write(f"size,raw\n1,{value}\n", "paper.csv")
        table = pd.read_csv(run_project(tmp_path) / "tables" / "published.csv")
        assert table["agrees"].tolist() == [expected]
    assert run_smallsample("archive", "out", "-o", "a.zip", cwd=tmp_path).exit_code == 0
    (tmp_path / "paper.csv").unlink()
    result = run_smallsample("verify", "a.zip", "--rerun", cwd=tmp_path)
    assert result.exit_code == 0, result.stderr


@pytest.mark.parametrize(
    ("rank_by", "label"), [("exact_kl", "mean KL divergence"), ("rmse", "mean RMSE")]
)
def test_report_leads_with_ranked_metric(write, rank_by, label):
    section, *_ = build_sections(write, losses=["kl"], rank_by=rank_by)
    assert f"Laplace has the lowest exact {label}" in section.format_findings()[0]
    charts = [item.build() for item in section.list_items() if isinstance(item, Figure)]
    assert charts
    assert not [chart.y_label for chart in charts if "MAE" in chart.y_label]


def test_range_sweeps_an_estimator_parameter():
    method = {"name": "m", "estimator": "m_estimate", "m": {"from": 1, "to": 3}}
    assert load_study(STUDY | {"methods": [method]}).study.method_names == ["m_m1", "m_m2", "m_m3"]
