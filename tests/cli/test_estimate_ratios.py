"""`estimate --expected`, `--adjust-for` and `--funnel-limits`."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest


@pytest.fixture
def cases_path(tmp_path):
    """Ward 0 has twice the risk on mild cases; ward 1 has the most deaths, all of them expected."""
    rng = np.random.default_rng(0)
    ward = np.repeat(np.arange(8), 600)
    is_severe = rng.random(ward.size) < np.select([ward == 0, ward == 1], [0.05, 0.9], 0.4)
    risk = np.where(is_severe, 0.4, 0.08)
    died = rng.binomial(1, risk * np.where(ward == 0, 2.2, 1))
    cases = pd.DataFrame({"ward": ward, "severe": is_severe, "risk": risk, "died": died})
    cases.assign(ward="w" + cases["ward"].astype(str)).to_csv(tmp_path / "cases.csv", index=False)
    return tmp_path / "cases.csv"


@pytest.mark.parametrize("flags", [("--expected", "risk"), ("--adjust-for", "severe")])
def test_worse_unit_is_named_in_columns_plot_and_page(cli, cases_path, tmp_path, flags):
    arguments = ("estimate", cases_path, "--outcome", "died", "--by", "ward", *flags)
    table, funnel, page = (tmp_path / name for name in ("a.csv", "a.svg", "a.html"))
    cli(*arguments, "--funnel", funnel, "--out", table)
    rows = pd.read_csv(table, index_col="ward")
    assert (rows["rate"].idxmax(), rows["ratio"].idxmax()) == ("w1", "w0")
    assert rows.index[rows["outlier"]].tolist() == ["w0"]
    assert "1) w0" in funnel.read_text() and "expected died" in funnel.read_text()
    cli(*arguments, "--best", "lowest", "--out", page)
    assert "is worse than expected, with a higher rate of died: w0" in page.read_text()


def test_twelve_units_flags_only_unit_a(cli, tmp_path):
    if not (path := Path(__file__).parents[3] / "shared/cases/twelve-units.csv").exists():
        pytest.skip("the shared cases are absent")
    flags = ("--successes", "deaths", "--trials", "operations", "--funnel-limits", "prior")
    cli("estimate", path, *flags, "--out", tmp_path / "a.csv")
    assert pd.read_csv(tmp_path / "a.csv").query("outlier")["unit"].tolist() == ["A"]
