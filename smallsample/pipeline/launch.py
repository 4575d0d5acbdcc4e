"""Start Snakemake for `smallsample run`."""

import gc
import json
import logging
import os
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

lazy from snakemake import cli
lazy from snakemake.api import SnakemakeApi
lazy from snakemake.settings.types import (
    ConfigSettings,
    DAGSettings,
    ExecutionSettings,
    OutputSettings,
    RerunTrigger,
    ResourceSettings,
    SchedulingSettings,
)
lazy from snakemake.utils import available_cpu_count

from smallsample.bundled import ROOT
from smallsample.errors import InputError
from smallsample.pipeline import layout
from smallsample.pipeline.execution.client import WorkerClient
from smallsample.pipeline.execution.preloading import preload_reporting
from smallsample.pipeline.execution.progress import INTERRUPTED_MESSAGE, LogHandlerSettings
from smallsample.pipeline.output_directory import OutputDirectory
from smallsample.studies.loading import load_study, resolve_study_path
from smallsample.user_code.dependencies import find_declared_files

_PLUGIN_NAME = "smallsample"
_CONFIG_FLAGS = ("--config", "-C")


def run_workflow(
    study: str,
    output_directory: Path,
    cores: int | None,
    slurm: bool,
    snakemake_arguments: Sequence[str],
) -> bool:
    """Run `study`, a file or a bundled name, and return whether the run succeeded."""
    study_file = resolve_study_path(study).absolute()
    _redirect_unwritable_caches(output_directory.absolute() / ".snakemake" / "cache")
    is_first_run = not (
        slurm or snakemake_arguments or (output_directory / layout.MANIFEST).exists()
    )
    try:
        # Validation imports the user's code, whose threads and side effects must not be forked.
        with WorkerClient.prestart(preload_reporting if is_first_run else None):
            _validate_run(study, output_directory, snakemake_arguments)
            gc.set_threshold(100_000)  # collections would rescan the growing graph of jobs
            if not snakemake_arguments and not slurm:
                return _run_through_api(study_file, output_directory, cores)
            return _run_through_command_line(
                build_snakemake_arguments(
                    study_file, output_directory, cores, slurm, snakemake_arguments
                )
            )
    except KeyboardInterrupt:
        print(INTERRUPTED_MESSAGE, file=sys.stderr)
        return False


def _validate_run(study: str, output_directory: Path, snakemake_arguments: Sequence[str]) -> None:
    """Validate the study and `output_directory`, and then create that directory."""
    # With overrides, only the Snakefile can validate the study.
    if not any(argument in _CONFIG_FLAGS for argument in snakemake_arguments):
        loaded_study = load_study(study)
        find_declared_files(loaded_study.study.depends_on, loaded_study.directory)
    if output_directory.exists() and not output_directory.is_dir():
        raise InputError(f"--out {output_directory}: not a directory")
    OutputDirectory(output_directory).validate_manifest()
    _create_writable_directory(output_directory)


def _find_write_error(directory: Path) -> OSError | None:
    """Create `directory` and a temporary file in it, and return the error if either fails."""
    try:
        directory.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=directory).close()
    except OSError as error:
        return error
    return None


def _create_writable_directory(output_directory: Path) -> None:
    if error := _find_write_error(output_directory):
        raise InputError(
            f"--out {output_directory}: {error.strerror}; choose a directory that you can write to"
        )


def _redirect_unwritable_caches(fallback_directory: Path) -> None:
    """Move Snakemake's and Matplotlib's caches to `fallback_directory` if the home is read-only."""
    default = Path("~/Library/Caches" if sys.platform == "darwin" else "~/.cache")
    cache_directory = Path(os.path.expanduser(os.environ.get("XDG_CACHE_HOME") or default))  # noqa: PTH111
    if not cache_directory.is_absolute() or _find_write_error(cache_directory / "snakemake"):
        os.environ["XDG_CACHE_HOME"] = str(fallback_directory)
        os.environ.setdefault("MPLCONFIGDIR", str(fallback_directory / "matplotlib"))


def build_snakemake_arguments(
    study_file: Path,
    output_directory: Path,
    cores: int | None,
    slurm: bool,
    snakemake_arguments: Sequence[str],
) -> list[str]:
    """Return Snakemake's command-line arguments, which end with `snakemake_arguments`."""
    # Snakemake strips a value's quotes and parses it as YAML. The spaces preserve the quotes.
    config = [f"study= {json.dumps(str(study_file), ensure_ascii=False)} ", "out=."]
    arguments, user_arguments = [], list(snakemake_arguments)
    flag_indices = [index for index, flag in enumerate(user_arguments) if flag in _CONFIG_FLAGS]
    if flag_indices:  # only the last --config counts
        index = flag_indices[-1] + 1
        user_arguments[index:index] = config
    else:
        arguments += ["--config", *config]
    arguments += ["--snakefile", str(ROOT / "Snakefile"), "--directory", str(output_directory)]
    if slurm:
        arguments += ["--profile", str(ROOT / "profiles" / "slurm")]
    if cores or not slurm:
        arguments += ["--cores", str(cores or "all")]
    return [*arguments, "--workflow-profile", str(ROOT / "profiles" / "default"), *user_arguments]


def _run_through_command_line(arguments: list[str]) -> bool:
    sys.argv = ["snakemake", *arguments]  # profiles/default reads this
    try:
        cli.main(arguments)
    except SystemExit as exit_request:
        if isinstance(exit_request.code, str):
            raise
        return not exit_request.code
    return True


def _run_through_api(study_file: Path, output_directory: Path, cores: int | None) -> bool:
    """Run with the settings of profiles/default, but no rate limiter, which delays the exit."""
    logging.raiseExceptions = False  # on a full disk, each log line would print a traceback
    log_settings = {_PLUGIN_NAME: LogHandlerSettings(concise=True)}
    with SnakemakeApi(OutputSettings(log_handler_settings=log_settings)) as api:
        try:
            workflow = api.workflow(
                resource_settings=ResourceSettings(cores=cores or available_cpu_count()),
                config_settings=ConfigSettings(config={"study": str(study_file), "out": "."}),
                snakefile=ROOT / "Snakefile",
                workdir=output_directory,
            )
            triggers = frozenset([RerunTrigger.MTIME])
            dag = workflow.dag(DAGSettings(rerun_triggers=triggers, force_incomplete=True))
            dag.execute_workflow(
                executor=_PLUGIN_NAME,
                execution_settings=ExecutionSettings(lock=False),
                scheduling_settings=SchedulingSettings(scheduler=_PLUGIN_NAME),
            )
        except Exception as error:
            api.print_exception(error)
            return False
    return True
