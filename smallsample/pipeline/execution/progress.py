"""The logger plugin, which replaces Snakemake's messages about each job with one progress bar."""

import logging
import sys
from dataclasses import dataclass, field
from pathlib import Path

from snakemake_interface_logger_plugins.base import LogHandlerBase
from snakemake_interface_logger_plugins.common import LogEvent
from snakemake_interface_logger_plugins.settings import LogHandlerSettingsBase
lazy from rich import progress
lazy from rich.console import Console

INTERRUPTED_MESSAGE = "Interrupted. Run the same command again to continue."


@dataclass
class LogHandlerSettings(LogHandlerSettingsBase):  # type: ignore[misc]
    """The settings of `LogHandler`."""

    concise: bool = field(
        default=False, metadata={"help": "Show only the progress, and the causes of failures."}
    )


class _ProgressLines:
    """Progress for a log file: a line for each new percentage."""

    def __init__(self, total: int) -> None:
        self._percentage = -1

    def update(self, completed: int, total: int) -> None:
        if (percentage := 100 * completed // total) != self._percentage:
            self._percentage = percentage
            sys.stderr.write(f"{completed} of {total} steps ({percentage}%) done\n")

    def close(self) -> None:
        pass


class _ProgressBar:
    """Progress for a terminal. What is written to sys.stderr appears above it."""

    def __init__(self, total: int) -> None:
        self._bar = progress.Progress(
            progress.BarColumn(),
            progress.TextColumn("{task.completed:,} of {task.total:,} steps,"),
            progress.TimeElapsedColumn(),
            progress.TextColumn("elapsed,"),
            progress.TimeRemainingColumn(),
            progress.TextColumn("left"),
            console=Console(stderr=True, soft_wrap=True, highlight=False),
            refresh_per_second=4,
            speed_estimate_period=600,
            redirect_stdout=False,
        )
        self._task = self._bar.add_task("", total=total)
        self._bar.start()

    def update(self, completed: int, total: int) -> None:
        self._bar.update(self._task, completed=completed, total=total)

    def close(self) -> None:
        self._bar.stop()


class LogHandler(LogHandlerBase):  # type: ignore[misc]
    """A handler that shows the progress while jobs run, and Snakemake's other messages."""

    writes_to_stream = True
    writes_to_file = has_filter = has_formatter = needs_rulegraph = False

    def __post_init__(self) -> None:
        self._display: _ProgressBar | _ProgressLines | None = None
        self._is_concise = bool(self.settings and self.settings.concise)
        options = self.common_settings
        self._is_detailed = options.dryrun or options.verbose or options.printshellcmds
        self._errors: list[str] = []  # shown only if no failed job has printed its own message
        self._has_job_log = False

    def emit(self, record: logging.LogRecord) -> None:
        """Update the progress with `record`, or print it."""
        event = getattr(record, "event", None)
        if self._is_detailed:
            self._print_record(record)
        elif event == LogEvent.PROGRESS and self._display:
            self._display.update(vars(record)["done"], vars(record)["total"])
            if vars(record)["done"] == vars(record)["total"]:
                self._close_display()
        elif self._is_concise:
            self._handle_concisely(record)
        elif self._display is None or record.levelno >= logging.WARNING:
            self._print_record(record)
        if event == LogEvent.RUN_INFO and "stats" in vars(record) and not self._is_detailed:
            display_type = _ProgressBar if sys.stderr.isatty() else _ProgressLines
            self._display = display_type(vars(record)["stats"]["total"])

    def close(self) -> None:
        """End the progress bar, and print the errors that no job has explained."""
        self._close_display()
        if self._errors and not self._has_job_log:
            print(self._errors[0], file=sys.stderr)
        self._errors.clear()
        super().close()

    def _close_display(self) -> None:
        if self._display:
            self._display.close()
        self._display = None

    def _print_record(self, record: logging.LogRecord) -> None:
        if (text := self.format(record)) not in ("", "None"):
            print(text, file=sys.stdout if self.common_settings.stdout else sys.stderr)

    def _handle_concisely(self, record: logging.LogRecord) -> None:
        message = record.getMessage()
        if getattr(record, "event", None) == LogEvent.JOB_ERROR:
            for log_file in (Path(name).resolve() for name in vars(record)["log"]):
                if log_file.is_file():  # otherwise the disk may be full
                    self._has_job_log = True
                    rule = vars(record)["rule_name"]
                    sys.stderr.write(f"The rule {rule} failed; its log is {log_file}\n")
        elif record.levelno >= logging.ERROR:
            self._errors.append(message.removeprefix("WorkflowError:\n"))
        elif message.startswith("Nothing to be done"):
            print("Nothing to be done.", file=sys.stderr)
        elif message.startswith("Terminating processes on user request"):
            self._errors.insert(0, INTERRUPTED_MESSAGE)
