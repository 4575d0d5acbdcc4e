"""The entry point of the `smallsample` command."""

import atexit
import gc
import io
import os
import sys
from collections.abc import Iterator, Mapping
from functools import cache
from importlib import import_module
from typing import Annotated, Any, NamedTuple
lazy from importlib import metadata

import typer
from typer.core import TyperGroup

from smallsample.errors import InputError, format_error
from smallsample.io.memory import is_out_of_memory
lazy from smallsample.cli.parsing import Command
lazy from smallsample.io.text import escape_control_characters


class _CommandEntry(NamedTuple):
    """A command's module in `smallsample.cli`, its function, and its line in the main help."""

    module: str
    function: str
    summary: str


_COMMANDS = {
    "plan": _CommandEntry(
        "plan",
        "plan_trials",
        "Compute the trials needed for an interval's width, to show a bound, or to detect a lift.",
    ),
    "estimate": _CommandEntry(
        "estimate.command",
        "estimate_rates",
        "Estimate each group's rate, with an interval, from counts or from raw rows.",
    ),
    "decide": _CommandEntry(
        "decide",
        "choose_action",
        "Choose the action with the lowest expected cost, from probabilities or from counts.",
    ),
    "unseen": _CommandEntry(
        "unseen",
        "estimate_unseen_mass",
        "Estimate the probability of what was never seen, and of each type that was.",
    ),
    "rank": _CommandEntry(
        "rank", "rank_methods", "Rank methods over problems, and test which of them differ."
    ),
    "init": _CommandEntry(
        "init", "create_project", "Write a study and an estimator to start from."
    ),
    "run": _CommandEntry(
        "run",
        "run_study",
        "Run a study into a directory: errors, tables, figures, ranking and report.",
    ),
    "archive": _CommandEntry(
        "archive",
        "archive_results",
        "Pack results, with all that is needed to check and repeat them, into one zip.",
    ),
    "verify": _CommandEntry(
        "verify", "verify_archive", "Check an archive's checksums, without running any of its code."
    ),
    "compare": _CommandEntry(
        "compare",
        "compare_runs",
        "Show what differs between two results or archives, in settings and in numbers.",
    ),
}
_TYPER_SETTINGS: dict[str, Any] = {
    "add_completion": False,
    "pretty_exceptions_enable": False,
    "rich_markup_mode": None,
}


@cache
def _load_command(name: str) -> Any:
    """Import the module of the command `name`, and build its parser."""
    entry = _COMMANDS[name]
    function = getattr(import_module(f"smallsample.cli.{entry.module}"), entry.function)
    command_app = typer.Typer(**_TYPER_SETTINGS)
    command_app.command(name, cls=Command)(function)
    return typer.main.get_command(command_app)


class _LazyCommands(Mapping[str, Any]):
    """The commands by name, each loaded on first access."""

    def __getitem__(self, name: str) -> Any:
        return _load_command(name)

    def __iter__(self) -> Iterator[str]:
        return iter(_COMMANDS)

    def __len__(self) -> int:
        return len(_COMMANDS)


class _LazyGroup(TyperGroup):
    """A group that loads only the command that runs, and none for its own help."""

    def __init__(self, **settings: Any) -> None:
        super().__init__(**settings)
        self.commands = _LazyCommands()  # type: ignore[assignment]

    def format_commands(self, ctx: Any, formatter: Any) -> None:
        """List the commands with their summaries."""
        with formatter.section("Commands"):
            formatter.write_dl([(name, entry.summary) for name, entry in _COMMANDS.items()])


app = typer.Typer(
    cls=_LazyGroup,
    no_args_is_help=True,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    **_TYPER_SETTINGS,
)


def _print_version(requested: bool) -> None:
    if requested:
        print(f"smallsample {metadata.version('smallsample')}")
        raise typer.Exit


@app.callback()
def _declare_global_options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """Estimate probabilities from few observations, and prove which estimator to trust."""


def _configure_process() -> None:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")
    # The matrices are so small that BLAS threads only add overhead.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Skip the garbage collector's traversal of the loaded libraries at exit.
    atexit.register(gc.freeze)


def main() -> None:
    """Run the command in `sys.argv`. Invalid input exits with one message and status 1."""
    _configure_process()
    try:
        app(prog_name="smallsample")
    except (InputError, OSError) as error:
        lines = f"error: {format_error(error)}".split("\n")
        sys.exit("\n".join(map(escape_control_characters, lines)))
    except Exception as error:
        if not is_out_of_memory(error):
            raise
        sys.exit("error: out of memory; raise the memory limit, or use fewer rows or groups")
