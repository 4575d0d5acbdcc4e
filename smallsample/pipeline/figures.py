"""Draw the figures of a job in parallel."""

import multiprocessing
import sys
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from smallsample.pipeline.job import Job
from smallsample.plotting.charts import Chart
from smallsample.plotting.customization import FigureStyle
from smallsample.plotting.saving import save_chart
from smallsample.reporting.stages import read_charts
from smallsample.studies.styles import load_figure_style

type FigureTask = tuple[Chart, list[Path]]  # a chart, and the files to save it to


def draw_figures(
    job: Job,
    content_files: Iterable[Path],
    outputs: Sequence[str],
    style_options: Mapping[str, Any],
    cores: int,
) -> None:
    """Draw each chart in the stages' `content_files` to the `outputs` whose stem is its name."""
    tasks = [
        (chart, [job.get_temporary_path(path) for path in outputs if Path(path).stem == name])
        for content_file in content_files
        for name, chart in read_charts(content_file).items()
    ]
    style = load_figure_style(job.study_directory, job.record.dependencies, **style_options)
    draw_in_parallel(tasks, style, cores)


def draw_in_parallel(tasks: Sequence[FigureTask], style: FigureStyle, cores: int) -> None:
    """Divide `tasks` between this process and `cores - 1` forks.

    Forks share the loaded Matplotlib. A pool is avoided, as its workers would outlive a killed job.
    """
    local_batch, *batches = (tasks[offset::cores] for offset in range(cores))
    context = multiprocessing.get_context("fork")
    workers = [context.Process(target=_draw_in_worker, args=(batch, style)) for batch in batches]
    for worker in workers:
        worker.start()
    try:
        _draw_batch(local_batch, style)
    finally:
        for worker in workers:
            worker.join()
    for worker, batch in zip(workers, batches, strict=True):
        if worker.exitcode:  # repeat the batch, so that the exception is raised in the job
            _draw_batch(batch, style)


def _draw_batch(tasks: Iterable[FigureTask], style: FigureStyle) -> None:
    for chart, paths in tasks:
        save_chart(chart, paths, style)


def _draw_in_worker(tasks: Iterable[FigureTask], style: FigureStyle) -> None:
    """Draw `tasks`, and report a failure only by the exit code."""
    try:
        _draw_batch(tasks, style)
    except Exception, KeyboardInterrupt:
        sys.exit(1)
