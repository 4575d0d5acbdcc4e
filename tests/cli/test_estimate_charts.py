"""The charts of `estimate --plot` and `--funnel`."""

import numpy as np
import pandas as pd
import pytest

from smallsample.cli.estimate.charts import ChartBuilder
from smallsample.cli.estimate.model import ModelOptions, fit_models
from smallsample.cli.estimate.sampling import SamplingDesign
from smallsample.cli.estimate.summary import InferenceSummary
from smallsample.io.groups import Groups
from smallsample.rates.funnel import FunnelModel
from smallsample.rates.options import EstimateOptions


def test_each_class_has_panel_with_its_rows_in_sorted_order():
    counts = np.array([[1.0, 2, 7], [6, 3, 1]])
    groups = Groups(pd.DataFrame({"shop": ["a", "b"]}), ["shop"], counts, list("xyz"))
    fit = fit_models(ModelOptions(), EstimateOptions(m=2), groups)
    row_order = np.argsort(fit.estimates["rate"].to_numpy())
    summary = InferenceSummary(
        fit, SamplingDesign(groups, groups), None, funnels=list(map(FunnelModel, fit.models))
    )
    builder = ChartBuilder(summary, row_order, None)
    intervals, funnels = builder.build_interval_chart().panels, builder.build_funnel_chart().panels
    assert list(intervals) == list(funnels) == list("xyz")
    assert intervals["z"].names == ["b", "a"]
    assert intervals["z"].rate == pytest.approx([0.1, 0.7])
    assert intervals["z"].prior == pytest.approx([0.4, 0.4])
    assert funnels["y"].rate == pytest.approx([0.2, 0.3])


def test_both_charts_name_outlier(cli, tmp_path):
    rows = [f"shop {index},{18 + index % 5},100" for index in range(60)]
    path, plot, funnel = (tmp_path / name for name in ("a.csv", "i.svg", "f.svg"))
    path.write_text("\n".join(["shop,successes,trials", *rows, "$a_b$,90,100"]))
    cli("estimate", path, "--plot", plot, "--funnel", funnel, "--top", "3")
    assert "$a_b$" in plot.read_text() and "55 more in between" in plot.read_text()
    assert "1) $a_b$" in funnel.read_text() and "1 of 61 outside" in funnel.read_text()
