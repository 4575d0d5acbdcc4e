"""What the figures and tables of a study of errors show, and how a study restyles them."""

import io
import itertools
import json

import numpy as np
import pytest
from PIL import Image

import smallsample as ss
from smallsample.errors import InputError
from smallsample.plotting import charts
from smallsample.plotting.customization import FigureStyle, validate_label
from smallsample.plotting.lines import draw_line_chart
from smallsample.plotting.saving import save_chart
from smallsample.plotting.style import format_label, get_series_style
from smallsample.reporting.html import render_label
from smallsample.reporting.sections import Results, restore_section
from smallsample.studies.loading import load_study
from smallsample.studies.styles import load_figure_style, validate_style
from smallsample.user_code.dependencies import Dependencies

LAPLACE = {"name": "Laplace", "estimator": "laplace"}
RELFR = {"name": "relfr", "estimator": "relative_frequency"}


def build_items(stage="tables", **keys):
    study = {"trials": 0, "probabilities": [0.05, 0.3, 0.5, 0.95], "sizes": [1, 3]} | keys
    loaded = load_study(study)
    methods = {entry.name: entry.load_method(loaded.directory) for entry in loaded.study.variants}
    results = Results(ss.evaluate(study), None, methods.get)
    settings = json.loads(json.dumps(loaded.plan_report().get_settings(stage)))
    return {
        item.name: item
        for entry in settings
        for item in restore_section(entry, results).list_items()
    }


def get_legend_labels(chart):
    return [[series.label for series in panel.series] for panel in chart.panels]


def test_exact_curve_is_dense_and_includes_its_kinks():
    ((series,),) = (p.series for p in build_items(methods=[LAPLACE])["mae_size1"].build().panels)
    p = np.array(series.line_x)
    assert series.line == pytest.approx((1 - p) * abs(1 / 3 - p) + p * abs(2 / 3 - p), abs=1e-12)
    assert min(series.line) == pytest.approx(1 / 9, abs=1e-12)
    assert np.diff(p).max() < 0.01
    assert series.points is None  # nothing was simulated


def test_estimator_defined_only_on_grid_is_drawn_on_grid():
    def lookup(successes, trials, prior):
        return np.where(np.isin(prior, [0.05, 0.3, 0.5, 0.95]), prior, np.nan)

    study = {"trials": 0, "probabilities": [0.3, 0.5], "sizes": [1]}
    study["methods"] = [{"name": "own", "estimator": lookup, "prior": "actual"}]
    loaded = load_study(study)
    results = Results(ss.evaluate(study), None, lambda _: loaded.study.variants[0].load_method("."))
    sections = [
        restore_section(entry, results) for entry in loaded.plan_report().get_settings("tables")
    ]
    (figure,) = (
        item for entry in sections for item in entry.list_items() if item.name == "mae_size1"
    )
    assert list(figure.build().panels[0].series[0].line_x) == [0.3, 0.5]


def test_method_that_exists_only_with_a_distorted_prior_is_in_the_main_results():
    median = {"name": "new", "estimator": "noisy_prior_median", "p_d": [0.2, 0.4]}
    wrong = median | {"name": "wrong", "p_d": 0.2, "assumed_p_d": 0.6}
    baseline = {"name": "m", "estimator": "m_estimate", "p_d": [0, 0.2]}
    items = build_items(methods=[LAPLACE, median, wrong, baseline])
    main = ["Laplace", "new_pd0.2", "new_pd0.4", "wrong", "m_pd0"]
    assert list(items["amae"].build().columns[1:]) == list(items["adiff"].build()["method"]) == main
    assert (
        get_legend_labels(items["amae_by_size"].build())
        == get_legend_labels(items["mae_size1"].build())
        == [main]
    )
    assert "p_d = 0, 0.2" in items["amae"].caption
    assert items["amae"].caption.endswith("Values are exact.")
    assert get_legend_labels(items["misjudged"].build())[0] == [
        "noisy_prior_median",
        "Laplace",
        "m_pd0.2",
    ]


def test_sweep_over_d_s_shows_its_bias_and_repeats_no_method():
    items = build_items(methods=[RELFR | {"d_s": [0, 1, 2], "d_s_form": ["uniform", "extreme"]}])
    for name in ("amae_by_size", "mae_size3"):
        panels = items[name].build().panels
        assert len({np.max(panel.series[0].line).round(9) for panel in panels}) == len(panels) == 4
    for name in ("parameters", "overview", "adiff"):
        assert len(items[name].build()) == 5


def test_figure_methods_selects_series():
    items = build_items(methods=[LAPLACE, RELFR], figure_methods=["relfr"])
    assert get_legend_labels(items["mae_size1"].build()) == [["relfr"]]
    assert list(items["amae"].build().columns[1:]) == ["Laplace", "relfr"]


@pytest.mark.parametrize("sizes", [[1, 10, 100], [0, 1, 10, 100]])
def test_size_axis_is_logarithmic_and_panels_share_y_limits(sizes):
    chart = build_items(methods=[LAPLACE], sizes=[*sizes, "2s2f"])["amae_by_size"].build()
    fixed, rules = draw_line_chart(chart).axes
    one, ten, hundred = fixed.transData.transform([(n, 0) for n in (1, 10, 100)])[:, 0]
    assert hundred - ten == pytest.approx(ten - one)
    assert list(fixed.lines[0].get_xdata()) == sizes
    assert fixed.get_xlim()[0] < sizes[0]
    assert fixed.get_ylim() == rules.get_ylim()


def test_ends_of_p_and_size_0_can_be_drawn():
    items = build_items(methods=[LAPLACE], sizes=[0, 2], probabilities=[0, 0.001, 0.01, 1])
    (axes,) = draw_line_chart(items["mae_size0"].build()).axes
    p, mae = axes.lines[0].get_data()
    assert (p[0], p[-1], axes.get_xscale()) == (0, 1, "linear")
    assert mae == pytest.approx(abs(p - 0.5))


def test_shaded_region_contains_rule_and_optimal_m():
    items = build_items("optimal_m", methods=[LAPLACE], sizes=[2], optimal_m=[0.2, 0.6])
    rule, best, _, shaded = items["best_m"].build().panels[0].series
    low, high = shaded.area
    assert all((low <= rule.line) & (rule.line <= high))
    assert all((low <= best.points) & (best.points <= high) & (high < 5 * low))


def test_series_styles_are_distinct():
    for a, b in itertools.combinations(map(get_series_style, range(8)), 2):
        assert all(a[key] != b[key] for key in a)


def render_image(chart, directory, figure_style=None):
    save_chart(chart, [directory / "chart.png"], figure_style)
    return Image.open(io.BytesIO((directory / "chart.png").read_bytes())).convert("RGB")


def test_label_is_mathtext_and_name_is_literal(tmp_path):
    def chart(name, labels):
        panel = charts.Panel([charts.Series(name, [0, 1], [0, np.inf])])
        return render_image(charts.LineChart("x", "y", [panel], labels=labels), tmp_path).tobytes()

    assert chart("a", {"a": "$x^2$"}) == chart("b", {"b": "$x^{2}$"}) != chart("$x^2$", {})
    assert chart("$x^2$", {"other": "b"}) == chart("$x^2$", {})
    assert format_label("a_p_d", {"b": "c"}) == "a_p_d"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (r"$\nosuch$", "Unknown symbol"),
        ("$5", "unmatched"),
        ("a\tb", "control"),
        ("$x$ 漢", "font"),
    ],
)
def test_rejects_label_that_cannot_be_rendered(text, message):
    with pytest.raises(InputError, match=message):
        validate_label(text)
    with pytest.raises(InputError, match=r"methods\[0\]"):
        build_items(methods=[LAPLACE | {"label": text}])


def test_label_is_escaped_in_html():
    assert render_label(r"<b> $p_d$ \$") == "&lt;b&gt; <i>p<sub>d</sub></i> $"
    assert render_label(r'"> $\hat p$').endswith(r'alt="&#34;&gt; $\hat p$">')


def test_applies_width_and_style(tmp_path):
    (tmp_path / "own.mplstyle").write_text('# ours\nfigure.facecolor: "#ff0000"  # red\n')
    dependencies = Dependencies()
    figure_style = load_figure_style(tmp_path, dependencies, 3.3, "own.mplstyle")
    chart = build_items(methods=[LAPLACE, RELFR])["mae_size1"].build()
    image = render_image(chart, tmp_path, figure_style)
    assert (image.width, image.getpixel((0, 0))) == (990, (255, 0, 0))
    assert render_image(chart, tmp_path, FigureStyle(style="dark_background")).getpixel((0, 0)) == (
        0,
        0,
        0,
    )
    assert not dependencies.find_changed(tmp_path)
    (tmp_path / "own.mplstyle").write_text("font.size: 7\nfont.sise: 8\n")
    assert dependencies.find_changed(tmp_path) == ["own.mplstyle"]
    with pytest.raises(InputError, match=r"line 2: .*font\.sise"):
        validate_style("own.mplstyle", tmp_path)
    with pytest.raises(InputError, match="ggplot"):
        validate_style("gplot", tmp_path)
