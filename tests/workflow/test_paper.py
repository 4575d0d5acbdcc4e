"""Run the bundled studies end to end, from the command to the report."""

import json
import re

import numpy as np
import pandas as pd
import pytest
from helpers import ROOT, run_command, run_forked, run_snakemake

import smallsample as ss

same_worker = pytest.mark.xdist_group("paper")


@pytest.fixture(scope="module")
def paper_directory(tmp_path_factory):
    output_directory = tmp_path_factory.mktemp("paper")
    result = run_command(
        "snakemake", "-s", ROOT / "Snakefile", "--cores", "all", cwd=output_directory
    )
    assert result.exit_code == 0, result.stderr
    return output_directory / "results" / "paper"


def read_findings(output_directory):
    return " ".join(re.findall(r"<li>(.*?)</li>", (output_directory / "report.html").read_text()))


@same_worker
def test_writes_all_paper_tables_and_figures(paper_directory):
    tables = [
        f"tables/table{number}.{extension}"
        for number in range(1, 7)
        for extension in ("csv", "tex")
    ]
    figures = [
        f"figures/figure{number}.{extension}"
        for number in range(1, 11)
        for extension in ("png", "pdf")
    ]
    assert all((paper_directory / name).stat().st_size for name in tables + figures)
    page = (paper_directory / "report.html").read_text()
    assert page.count('src="data:image/png') >= 10
    assert not re.search(r'(src|href)="(?!data:|#)', page)


@same_worker
def test_workflow_matches_evaluate(paper_directory):
    pd.testing.assert_frame_equal(
        pd.read_parquet(paper_directory / "errors.parquet"), ss.evaluate("paper"), check_exact=True
    )


@same_worker
def test_reproduces_published_values(paper_directory):
    rows = pd.read_csv(paper_directory / "tables" / "published.csv")
    differences = (rows["ours"] - rows["published"]).abs().groupby(rows["where"]).max()
    match_counts = (rows["same digits"] == "yes").groupby(rows["where"]).sum()
    assert match_counts[["Table 2", "Table 3", "Table 5", "Table 6"]].tolist() == [28, 15, 44, 30]
    assert differences["Table 4"] < 2e-4
    ranking = json.loads((paper_directory / "ranking.json").read_text())
    assert round(ranking["critical_difference"], 4) == 0.8724
    assert ranking["groups"] == [["Laplace", "Cestnik_pd0.5", "Piegat"], ["relfr", "Cestnik_pd1.0"]]


@same_worker
def test_tables_match_reference_data(paper_directory, reference):
    for number, name, tolerance in (
        (2, "table2_amae", 0),
        (4, "table4_distorted_amae", 2e-4),
        (6, "table6_amae", 1e-4),
    ):
        expected = pd.read_csv(reference / "paper" / f"{name}.csv", index_col="size")
        actual = pd.read_csv(paper_directory / "tables" / f"table{number}.csv", index_col="size")
        actual = actual.pivot(columns="method", values="AMAE") if number == 6 else actual
        np.testing.assert_allclose(
            actual.loc[expected.index, expected.columns], expected, atol=tolerance, rtol=0
        )


@same_worker
def test_snakemake_report_has_captions(paper_directory):
    run_snakemake("--report", "own.html", cwd=paper_directory.parents[1])
    assert (
        "Mean absolute error at sample size 4s4f"
        in (paper_directory.parents[1] / "own.html").read_text()
    )


@pytest.mark.parametrize(
    ("name", "config", "expected_text"),
    [
        ("biased-samples", ["trials=0"], "Laplace overtakes Piegat by d_s = 6"),
        ("optimal-m", ["trials=0", "sizes=[1]"], "8.9 at p_d = 0.2, 4.2 at p_d = 0.3"),
        ("new-estimators", ["trials=0", "second_grid=[0.004,0.477]"], "median_pd0.3 0.1001"),
        (
            "calibration",
            ["repeats=2", "groups=[5]", "rare_groups=[5]", "population_groups=[100]"],
            "unusual groups they cover",
        ),
        ("unseen", ["repeats=3", "sizes=[300,3000]"], "Good-Turing has the lowest mean mass_error"),
    ],
)
def test_other_bundled_studies_report_findings(tmp_path, rough_charts, name, config, expected_text):
    result = run_forked(
        "smallsample", "run", name, "--out", ".", "--", "--config", *config, cwd=tmp_path
    )
    assert result.exit_code == 0, result.stderr
    assert expected_text in read_findings(tmp_path)
    expected = ss.evaluate(tmp_path / "provenance" / "study.yaml")
    pd.testing.assert_frame_equal(
        pd.read_parquet(tmp_path / "errors.parquet"), expected, check_exact=True
    )
