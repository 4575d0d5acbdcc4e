import io
import warnings

import pytest
from fontTools.fontBuilder import FontBuilder
from fontTools.pens.ttGlyphPen import TTGlyphPen
from matplotlib import image
from matplotlib.figure import Figure

from smallsample.plotting import fonts, saving
from smallsample.plotting.charts import LineChart, Panel, Series
from smallsample.plotting.lines import plot_lines
from smallsample.plotting.saving import save_chart


def build_chart(label, labels=None):
    panel = Panel([Series.with_markers(label, [-1, 2], [1, 2])], title="AVoffice, $x$ = 0.3")
    return LineChart("size", "é ≥ 1", [panel], labels=labels or {})


def render_chart(chart, directory):
    save_chart(chart, [directory / "chart.png", directory / "chart.pdf"])
    return image.imread(directory / "chart.png")


@pytest.fixture
def square_font(tmp_path, monkeypatch):
    """The only installed font, which draws 北 as a filled square and has no other character."""
    pen = TTGlyphPen(None)
    pen.moveTo((0, 0))
    for point in ((0, 1000), (1000, 1000), (1000, 0)):
        pen.lineTo(point)
    pen.closePath()
    builder = FontBuilder(1000, isTTF=True)
    builder.setupGlyphOrder([".notdef", "square"])
    builder.setupCharacterMap({ord("北"): "square"})
    builder.setupGlyf({".notdef": TTGlyphPen(None).glyph(), "square": pen.glyph()})
    builder.setupHorizontalMetrics({".notdef": (1000, 0), "square": (1000, 0)})
    builder.setupHorizontalHeader(ascent=1000, descent=0)
    name = f"Square{tmp_path.name}"
    builder.setupNameTable({"familyName": name, "styleName": "Regular", "psName": name})
    builder.setupOS2()
    builder.setupPost()
    builder.save(tmp_path / "square.ttf")
    monkeypatch.setattr(fonts, "_list_installed_fonts", lambda: [str(tmp_path / "square.ttf")])
    return name


@pytest.mark.parametrize("labels", [{}, {"a": "$m = 2$"}, {"a": r"$\alpha \sum$"}])
def test_latin_subset_draws_same_pixels_as_full_font(tmp_path, monkeypatch, labels):
    assert fonts.get_latin_font_params("é ≥ 1")
    with_subset = render_chart(build_chart("a", labels), tmp_path)
    monkeypatch.setattr(saving, "get_latin_font_params", lambda text: {})
    assert (with_subset == render_chart(build_chart("a", labels), tmp_path)).all()


def test_draws_chinese_label_in_installed_font(tmp_path, square_font, capsys):
    render_chart(build_chart("北"), tmp_path)
    assert square_font.encode() in (tmp_path / "chart.pdf").read_bytes()
    assert capsys.readouterr().err == ""


def test_notes_characters_that_no_font_has(tmp_path, square_font, capsys):
    render_chart(build_chart("北京"), tmp_path)
    assert capsys.readouterr().err.startswith("note: no installed font has 京,")


def test_plot_function_uses_installed_font(square_font):
    figure = Figure()
    plot_lines(build_chart("北"), figure.add_subplot())
    with warnings.catch_warnings(action="error"):  # Matplotlib warns of each missing glyph
        figure.savefig(io.BytesIO(), format="png")
