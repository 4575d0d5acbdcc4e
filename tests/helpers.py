"""What several test modules share."""

import gc
import json
import os
import signal
import subprocess
import sys
import tempfile
import traceback
from contextlib import ExitStack
from functools import cache, partial
from pathlib import Path
from types import SimpleNamespace
from typing import NamedTuple

import yaml
lazy from snakemake import cli

lazy from smallsample.cli import app
lazy from smallsample.pipeline.code_digest import find_sources
lazy from smallsample.pipeline.execution.client import WorkerClient
lazy from smallsample.pipeline.execution.preloading import (
    import_modules,
    list_script_imports,
    preload_reporting,
)
lazy from smallsample.studies.loading import load_study

ROOT = Path(__file__).resolve().parents[1]
EXAMPLES = ROOT / "examples"
GRID = [0.01, *(step / 20 for step in range(1, 20)), 0.99]

# What most runs import only when they first need it
LAZY_IMPORTS = """pandas pyarrow.csv pyarrow.pandas_compat pyarrow.parquet scipy.special smart_open
smallsample.cli.app smallsample.pipeline.configuration smallsample.pipeline.execution.script_jobs
smallsample.pipeline.freshness smallsample.pipeline.launch smallsample.ranking.api
snakemake.api snakemake.cli snakemake.executors.local snakemake.storage"""

ESTIMATORS = """\
from constants import WEIGHT


def shrink(successes, trials, prior):
    return (successes + prior * WEIGHT) / (trials + WEIGHT)


def other(successes, trials):
    return (successes + 0.3) / (trials + 0.6)
"""
SMALL_STUDY = {
    "seed": 1,
    "trials": 2000,
    "probabilities": [0.2, 0.5],
    "sizes": [2],
    "methods": [
        {"name": "Laplace", "estimator": "laplace"},
        {"name": "shrink", "estimator": "mine.py:shrink"},
        {"name": "other", "estimator": "mine.py:other"},
    ],
}


class CommandResult(NamedTuple):
    exit_code: int
    stdout: str
    stderr: str

    def parse_json(self):
        assert self.exit_code == 0, self.stderr
        return json.loads(self.stdout)

    def is_rejected(self, *words):
        """Return whether it failed with a short message that contains all `words`."""
        assert self.exit_code != 0
        assert "Traceback" not in self.stderr
        assert all(word in self.stderr for word in words), self.stderr
        return len(self.stderr.splitlines()) < 16


def run_command(*command, **options):
    process = subprocess.run(
        list(map(str, command)), capture_output=True, text=True, check=False, **options
    )
    return CommandResult(process.returncode, process.stdout, process.stderr)


def run_smallsample(*arguments, **options):
    """Run the command in a new process."""
    return run_command(sys.executable, "-m", "smallsample", *arguments, **options)


def get_shared_directory():
    """Return the directory that conftest.py creates for all processes of this test session."""
    return Path(os.environ["SHARED_BY_WORKERS"])


@cache
def _preload_workflow():
    """Import and cache once what every run in a fork would otherwise repeat."""
    outline = load_study("paper").plan_report()
    modules = [name for stage in outline.stages for name in outline.list_modules(stage)]
    import_modules([*LAZY_IMPORTS.split(), *modules])
    for script in (ROOT / "workflow" / "scripts").glob("*.py"):
        import_modules(list_script_imports(script))
        find_sources(script, modules)
    preload_reporting()


def reset_signals():
    """Undo inherited dispositions: a shell's background job, for example, ignores SIGINT."""
    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGINT, signal.SIGTERM])


def start_forked(command, cwd, stdout, stderr, env=None):
    """Start `smallsample` or `snakemake` in a fork, in a new session. Return its process ID.

    The fork spares the command its imports. It uses the real executor, whose worker forks from it.
    """
    _preload_workflow()
    if process_id := os.fork():
        return process_id
    exit_code = 1
    try:
        gc.disable()  # a collection would copy every page
        os.setsid()
        reset_signals()
        os.chdir(cwd)
        os.environ.update(env or {})
        os.dup2(stdout.fileno(), 1)
        os.dup2(stderr.fileno(), 2)
        sys.stdout, sys.stderr = (os.fdopen(fd, "w", 1, closefd=False) for fd in (1, 2))
        sys.argv = list(map(str, command))
        if command[0] == "smallsample":
            app.main()
        with WorkerClient.prestart():
            cli.main(sys.argv[1:])
    except SystemExit as exit_request:
        if isinstance(exit_request.code, str):
            print(exit_request.code, file=sys.stderr)
        else:
            exit_code = exit_request.code or 0
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(exit_code)


def wait_for_exit(process_id):
    """Wait for the child `process_id`, and return its exit code."""
    return os.waitstatus_to_exitcode(os.waitpid(process_id, 0)[1])


def run_forked(*command, cwd, env=None):
    """Run `smallsample` or `snakemake` in a fork. `env` adds to the environment.

    It runs in a new interpreter if `env` has PYTHONPATH, which selects another copy of the package,
    or if the variable NEW_INTERPRETER is set.
    """
    env = env or {}
    if "PYTHONPATH" in env or "NEW_INTERPRETER" in os.environ:
        return run_command(sys.executable, "-P", "-m", *command, cwd=cwd, env=os.environ | env)
    with ExitStack() as stack:
        streams = [stack.enter_context(tempfile.TemporaryFile("w+")) for _ in range(2)]
        exit_code = wait_for_exit(start_forked(command, cwd, *streams, env))
        for stream in streams:
            stream.seek(0)
        return CommandResult(exit_code, *(stream.read() for stream in streams))


def _run_module_forked(command, cwd=".", env=None, **_):
    result = run_forked(*command[command.index("-m") + 1 :], cwd=cwd, env=env)
    return subprocess.CompletedProcess(command, *result)


# A substitute for the module `subprocess`, in code that runs `python -m smallsample`
FORKING_SUBPROCESS = SimpleNamespace(run=_run_module_forked)


def run_snakemake(*arguments, cwd):
    """Snakemake on our Snakefile. Both streams are returned as `stderr`."""
    result = run_forked("snakemake", "-s", ROOT / "Snakefile", "-c2", *arguments, cwd=cwd)
    assert result.exit_code == 0, result.stderr
    return result._replace(stderr=result.stderr + result.stdout)


def write_project(directory, **changes):
    """A small study with two estimators of the user's, which import a third file."""
    directory.mkdir(parents=True, exist_ok=True)
    (directory / "study.yaml").write_text(yaml.safe_dump(SMALL_STUDY | changes))
    if not (directory / "mine.py").exists():
        (directory / "mine.py").write_text(ESTIMATORS)
        (directory / "constants.py").write_text("WEIGHT = 3\n")
    return directory


def run_project(directory, *extra, out="out", in_subprocess=False, env=None):
    """Run the study in `directory`, and return the output directory."""
    command = (
        run_smallsample
        if in_subprocess or "--slurm" in extra
        else partial(run_forked, "smallsample")
    )
    result = command("run", "study.yaml", "--out", out, *extra, cwd=directory, env=env)
    assert result.exit_code == 0, result.stderr
    return directory / out


def list_result_files(out):
    """The results, by relative path, without the hidden state directories."""
    paths = {path.relative_to(out).as_posix(): path for path in out.rglob("*") if path.is_file()}
    return {name: path for name, path in paths.items() if not name.startswith(".")}


def read_results(out):
    return {name: path.read_bytes() for name, path in list_result_files(out).items()}


def read_modification_times(out):
    return {name: path.stat().st_mtime_ns for name, path in list_result_files(out).items()}


def find_differing_keys(first, second):
    """The names whose values differ, or that only one of two mappings has."""
    return {name for name in first | second if first.get(name) != second.get(name)}
