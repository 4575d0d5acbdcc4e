"""Figures drawn on several cores."""

import pytest

from smallsample.pipeline.figures import draw_in_parallel
from smallsample.plotting.charts import LineChart, Panel, Series
from smallsample.plotting.customization import FigureStyle

CHARTS = [LineChart("x", "y", [Panel([Series.with_markers("a", [1, 2], [1, n])])]) for n in (2, 3)]


def test_output_does_not_depend_on_core_count(tmp_path):
    for cores in (1, 3):
        tasks = [(chart, [tmp_path / f"{cores}-{n}.png"]) for n, chart in enumerate(CHARTS)]
        draw_in_parallel(tasks, FigureStyle(2), cores)
    first, second, *parallel_images = (path.read_bytes() for path in sorted(tmp_path.iterdir()))
    assert first != second
    assert parallel_images == [first, second]


def test_raises_worker_exception_in_job(tmp_path, capfd):
    paths = [[tmp_path / "a.png"], [tmp_path / "absent" / "b.png"]]
    with pytest.raises(FileNotFoundError, match="absent"):
        draw_in_parallel(list(zip(CHARTS, paths, strict=True)), FigureStyle(2), 2)
    assert not capfd.readouterr().err
