"""The executor, scheduler and logger plugins, on workflows whose scripts report their state."""

import itertools
import json
import os
import pickle
import pty
import re
import signal
import sys
import textwrap
import time
from contextlib import suppress
from pathlib import Path

import psutil
import pytest
from helpers import (
    ROOT,
    find_differing_keys,
    read_results,
    run_command,
    run_forked,
    run_project,
    run_smallsample,
    run_snakemake,
    start_forked,
    wait_for_exit,
    write_project,
)

from smallsample.pipeline.execution.worker import _Worker

PLUGINS = ("--executor", "smallsample", "--scheduler", "smallsample")
SNAKEFILE = """
rule all:
    input: expand("out/{{name}}.json", name={names})

rule work:
    output: "out/{{name}}.json"
    log: "logs/{{name}}.log"
    benchmark: "benchmarks/{{name}}.tsv"
    threads: lambda wildcards: 2 if wildcards.name.startswith("wide") else 1
    resources: mem_mb=100
    script: "work.py"
"""
SCRIPT = """
import json, os, signal, subprocess, sys, time
from pathlib import Path
import numpy as np
import numpy.random
import smallsample.estimators

name, state = snakemake.wildcards.name, {{"start": time.time(), "parent": os.getppid()}}
{body}
state["end"] = time.time()
Path(snakemake.output[0]).write_text(json.dumps(state))
"""
# A job that starts a child, and then both sleep
SLEEPING_JOB = """
child = subprocess.Popen(["sleep", "600"])
Path(f"{name}.tmp").write_text(f"{os.getppid()} {os.getpid()} {child.pid}")
os.rename(f"{name}.tmp", f"{name}.pids")
time.sleep(600)
"""


def write_workflow(directory, names, body, more_rules=""):
    (directory / "Snakefile").write_text(SNAKEFILE.format(names=list(names)) + more_rules)
    (directory / "work.py").write_text(SCRIPT.format(body=textwrap.dedent(body)))
    return directory


def run_workflow(directory, *arguments):
    return run_forked("snakemake", *PLUGINS, *arguments, cwd=directory)


def read_states(directory):
    return {path.stem: json.loads(path.read_text()) for path in (directory / "out").glob("*.json")}


def read_benchmark(path):
    return dict(zip(*map(str.split, path.read_text().splitlines()), strict=True))


def wait_until(condition):
    for _ in range(6000):
        if condition():
            return
        time.sleep(0.01)
    pytest.fail("timed out")


def is_running(process_id):
    with suppress(psutil.NoSuchProcess):
        return psutil.Process(process_id).status() != psutil.STATUS_ZOMBIE
    return False


def compute_peak_load(states):
    """Return the largest sum of the `threads` of jobs that ran at the same time."""
    return max(
        sum(other["threads"] for other in states if other["start"] <= job["start"] < other["end"])
        for job in states
    )


def test_job_cannot_affect_later_job(tmp_path):
    body = """
    state["seen"] = [os.environ.get("LEAK"), hasattr(np, "leak"), os.getcwd()]
    state["seen"].append(sys.getrecursionlimit())
    state["draw"] = np.random.random()
    state["child"] = subprocess.Popen(["sleep", "600"]).pid
    snakemake.output[0] = os.path.abspath(snakemake.output[0])
    os.environ["LEAK"] = np.leak = "yes"
    os.chdir("/")
    sys.setrecursionlimit(77)
    """
    assert run_workflow(write_workflow(tmp_path, "abcd", body), "-c1").exit_code == 0
    states = read_states(tmp_path).values()
    expected = [None, False, str(tmp_path), sys.getrecursionlimit()]
    assert [state["seen"] for state in states] == [expected] * 4
    assert len({state["parent"] for state in states}) == 1
    assert len({state["draw"] for state in states}) == 4
    wait_until(lambda: not any(is_running(state["child"]) for state in states))


def test_job_sees_same_object_and_variables_as_under_local_executor(tmp_path):
    body = """
    import atexit
    atexit.register(Path(f"{name}.exited").touch)
    state = {key: str(getattr(snakemake, key)) for key in dir(snakemake) if key[0] != "_"
             and not callable(getattr(snakemake, key))}
    state |= {key: value for key, value in os.environ.items() if "THREADS" in key or "TMP" in key}
    state |= {"name": __name__, "file": __file__, "mine": os.environ["MINE"]}
    """
    write_workflow(tmp_path, ["wide"], body)
    states = []
    for executor in ("smallsample", "local"):
        arguments = ("--executor", executor, "--scheduler", "smallsample", "-c2", "-F")
        assert run_forked("snakemake", *arguments, cwd=tmp_path, env={"MINE": "é"}).exit_code == 0
        states.append(read_states(tmp_path)["wide"] | {"end": None})
        (tmp_path / "wide.exited").unlink()
    assert states[0] == states[1]
    assert states[0]["OMP_NUM_THREADS"] == states[0]["threads"] == "2"


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [(["-c3"], 3), (["-c1"], 1), (["-c4", "--resources", "mem_mb=100"], 2)],
)
def test_respects_cores_threads_and_resources(tmp_path, arguments, expected):
    body = "state['threads'] = snakemake.threads; time.sleep(0.2)"
    shell_rule = """
rule other:
    output: "out/shell.json"
    resources: mem_mb=100
    shell: '''s=$(date +%s.%N); sleep 0.2
        echo '{{"threads": 1, "start": '$s', "end": '$(date +%s.%N)'}}' > {output}'''
ruleorder: other > work
"""
    write_workflow(tmp_path, ["a", "wide1", "shell", "b", "wide2", "c"], body, shell_rule)
    result = run_workflow(tmp_path, *arguments)
    assert result.exit_code == 0, result.stderr
    states = read_states(tmp_path).values()
    assert len(states) == 6
    assert min(2, expected) <= compute_peak_load(states) <= expected


def test_benchmark_holds_memory_and_cpu_time_of_job(tmp_path):
    body = """
    if name == "large":
        np.ones(25_000_000).sum()
        while time.process_time() < 0.5: pass
    """
    assert run_workflow(write_workflow(tmp_path, ["large", "small"], body), "-c1").exit_code == 0
    large, small = map(read_benchmark, sorted((tmp_path / "benchmarks").iterdir()))
    assert float(large["max_rss"]) - float(small["max_rss"]) == pytest.approx(191, abs=25)
    assert float(large["s"]) >= 0.5 <= float(large["cpu_time"])


@pytest.mark.parametrize(
    ("statement", "cause"),
    [
        ("import ctypes; ctypes.string_at(0)", "signal 11 (Segmentation fault"),
        ("os.kill(os.getpid(), signal.SIGKILL)", "ran out of memory"),
        ("os._exit(3)", "exited with status 3"),
        ("os._exit(0)", "before it wrote its outputs"),
    ],
)
def test_crash_fails_only_its_job_and_logs_cause(tmp_path, statement, cause):
    write_workflow(tmp_path, "abc", f"if name == 'b': {statement}")
    result = run_workflow(tmp_path, "-c1", "--keep-going")
    log = (tmp_path / "logs" / "b.log").read_text()
    assert result.exit_code == 1
    assert cause in result.stderr
    assert cause in log
    assert ("work.py" in log) == ("signal 11" in cause)
    assert set(read_states(tmp_path)) == {"a", "c"}


def test_failure_starts_no_queued_job(tmp_path):
    write_workflow(tmp_path, "abcdef", "Path(f'{name}.started').touch(); sys.exit(1)")
    assert run_workflow(tmp_path, "-c1").exit_code == 1
    assert len(list(tmp_path.glob("*.started"))) == 1


def test_retries_failed_job(tmp_path):
    body = "if not Path(name).exists(): Path(name).touch(); sys.exit(1)"
    assert run_workflow(write_workflow(tmp_path, "abc", body), "-c1", "--retries=1").exit_code == 0
    assert len(read_states(tmp_path)) == 3


@pytest.mark.parametrize(
    ("target", "signal_number"),
    [
        ("run", signal.SIGKILL),
        ("run", signal.SIGTERM),
        ("group", signal.SIGKILL),
        ("group", signal.SIGINT),
        ("worker", signal.SIGKILL),
    ],
)
def test_no_process_outlives_killed_run(tmp_path, target, signal_number):
    write_workflow(tmp_path, "abc", SLEEPING_JOB)
    with (tmp_path / "output.txt").open("w") as output:
        run_id = start_forked(("snakemake", *PLUGINS, "-c2"), tmp_path, output, output)
    wait_until(lambda: len(list(tmp_path.glob("*.pids"))) == 2)
    process_ids = [
        int(word) for path in tmp_path.glob("*.pids") for word in path.read_text().split()
    ]
    os.kill({"run": run_id, "group": -run_id, "worker": process_ids[0]}[target], signal_number)
    assert wait_for_exit(run_id) != 0
    wait_until(lambda: not any(map(is_running, process_ids)))
    assert len(list(tmp_path.glob("*.pids"))) == 2
    assert ("worker process was killed" in Path(output.name).read_text()) == (target == "worker")


def test_job_handles_sigint_although_run_ignores_it(tmp_path):
    body = "state['handled'] = signal.getsignal(signal.SIGINT) is signal.default_int_handler"
    command = (sys.executable, "-m", "snakemake", *PLUGINS, "-c1")
    result = run_command(
        *command,
        cwd=write_workflow(tmp_path, "a", body),
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_IGN),
    )
    assert result.exit_code == 0, result.stderr
    assert read_states(tmp_path)["a"]["handled"]


def test_results_equal_those_of_local_executor(tmp_path, finished):
    out = run_project(write_project(tmp_path), "--", "--executor", "local")
    assert not find_differing_keys(read_results(out), read_results(finished / "out"))


def test_estimator_that_exhausts_memory_fails_with_cause(tmp_path):
    write_project(tmp_path, methods=[{"name": "huge", "estimator": "huge.py:f"}], trials=0)
    (tmp_path / "huge.py").write_text("def f(successes, trials):\n    return bytes(2**60)\n")
    result = run_forked("smallsample", "run", "study.yaml", cwd=tmp_path)
    assert result.is_rejected("mae")
    assert "memory" in result.stderr.lower()


@pytest.mark.parametrize(("arguments", "expected"), [([], True), (["--profile", "mine"], False)])
def test_default_profile_selects_executor_unless_user_has_profile(tmp_path, arguments, expected):
    write_workflow(tmp_path, "a", "state['forked'] = 'snakemake.cli' in sys.modules")
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine" / "config.yaml").write_text("executor: local")
    profile = ("--workflow-profile", ROOT / "profiles" / "default")
    assert run_forked("snakemake", "-c1", *profile, *arguments, cwd=tmp_path).exit_code == 0
    assert read_states(tmp_path)["a"]["forked"] == expected


def test_catalog_snakefile_has_same_default_target(tmp_path):
    result = run_snakemake("-n", "-s", ROOT / "workflow" / "Snakefile", cwd=tmp_path)
    assert "results/paper/manifest.json" in result.stderr


@pytest.mark.parametrize("arguments", [[], ["--", "--keep-going"]])
def test_terminal_shows_one_bar_below_output_of_jobs(tmp_path, rough_charts, arguments):
    write_project(tmp_path)
    (tmp_path / "constants.py").write_text("WEIGHT = 3\nprint('[red]from a job')\n")
    controller, terminal = pty.openpty()
    with os.fdopen(terminal, "w") as stream:
        command = ("smallsample", "run", "study.yaml", *arguments)
        run_id = start_forked(command, tmp_path, stream, stream, {"TERM": "xterm", "COLUMNS": "99"})
    output = b""
    with os.fdopen(controller, "rb", 0) as stream, suppress(OSError):
        while chunk := stream.read(4096):
            output += chunk
    assert wait_for_exit(run_id) == 0
    # What remains of each line after it has been erased and redrawn
    lines = [line.rpartition("\x1b[2K")[2] for line in output.decode().split("\r\n")]
    lines = [re.sub(r"\x1b\[[\d;?]*\w", "", line) for line in lines]
    (bar,) = (line for line in lines if "steps" in line)
    assert re.fullmatch(r"━+ (\d+) of \1 steps, [\d:]+ elapsed, 0:00:00 left", bar)
    assert lines.index("[red]from a job") < lines.index(bar)
    assert not any("rule mae" in line for line in lines)


def test_fork_is_reused_until_it_loads_user_code(tmp_path, monkeypatch):
    start_job = _Worker._start_job

    def start_and_record_job(worker, request):
        start_job(worker, request)
        (fork,) = (fork for fork in worker._forks if fork.request.job_id == request.job_id)
        wildcards = pickle.loads(request.pickled_snakemake).wildcards
        with (tmp_path / "starts.txt").open("a") as file:
            print(fork.process_id, wildcards.get("method"), file=file)

    monkeypatch.setattr(_Worker, "_start_job", start_and_record_job)
    built_in = [{"name": name, "estimator": name} for name in ("laplace", "piegat", "jeffreys")]
    study = {
        "methods": [*built_in, {"name": "mine", "estimator": "mine.py:other"}],
        "sizes": [1, 2],
    }
    write_project(tmp_path, **study, trials=0, split_by=["method", "p", "size"])
    out = run_project(tmp_path, "--cores", "1", "--", "errors.parquet")

    starts = [line.split() for line in (tmp_path / "starts.txt").read_text().splitlines()]
    cell_starts = [start for start in starts if start[1] != "None"]
    assert len(cell_starts) == 16
    for (process_id, method), (next_process_id, _) in itertools.pairwise(cell_starts):
        assert (process_id == next_process_id) == (method != "mine")
    for path in (out / ".smallsample" / "benchmarks").rglob("*.tsv"):
        benchmark = read_benchmark(path)
        assert float(benchmark["cpu_time"]) <= float(benchmark["s"]) + 0.02


def test_reports_every_job_of_long_queue_despite_failures(tmp_path):
    names = [f"n{index}" for index in range(60)]
    write_workflow(tmp_path, names, "if name in ('n7', 'n31'): sys.exit(1)")
    result = run_workflow(tmp_path, "-c2", "--keep-going")
    assert result.exit_code == 1
    assert "58 of 61 steps" in result.stderr


def test_threads_started_by_user_module_do_not_reach_jobs(tmp_path):
    # A fork of a process in which polars has started its threads waits for them forever.
    write_project(tmp_path, methods=[{"name": "a", "estimator": "mine.py:f"}], trials=0)
    (tmp_path / "m.csv").write_text("m\n2\n")
    (tmp_path / "mine.py").write_text(
        "import polars as pl\n"
        "M = pl.scan_csv('m.csv').collect().item()\n"
        "def f(s, n):\n"
        "    return (s + M / 2) / (n + M)\n"
    )
    command = ["run", "study.yaml", "--out", "out", "--", "errors.parquet"]
    result = run_smallsample(*command, cwd=tmp_path, timeout=120)
    assert result.exit_code == 0, result.stderr
