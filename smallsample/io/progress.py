"""A progress bar for large inputs."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

lazy from rich.console import Console
lazy from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

from smallsample.io.text import escape_control_characters

type ProgressCallback = Callable[[str, int, float | None], None]


@contextmanager
def show_progress(unit: str) -> Iterator[ProgressCallback]:
    """Show a progress bar that counts in `unit`, if standard error is a terminal.

    Yields a callback that takes the name of the input, the number of units read since the last
    call, and the fraction completed (None if unknown).
    """
    if not sys.stderr.isatty():
        yield lambda name, increment, fraction: None
        return
    columns = [
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        TextColumn(f"{{task.fields[unit_count]:,}} {unit}"),
        TimeElapsedColumn(),
    ]
    with Progress(*columns, console=Console(stderr=True), transient=True) as progress:
        task = progress.add_task("", total=None, visible=False, unit_count=0)
        unit_count = 0

        def update_progress(name: str, increment: int, fraction: float | None) -> None:
            nonlocal unit_count
            unit_count += increment
            progress.update(
                task,
                description=escape_control_characters(name),
                total=None if fraction is None else 1,
                completed=fraction,
                unit_count=unit_count,
                visible=True,
            )

        yield update_progress
