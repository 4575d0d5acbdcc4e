"""Translate between Snakemake's jobs and the worker's requests and results."""

import os
import pickle
import sys
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from snakemake.benchmark import BenchmarkRecord, write_benchmark_records
from snakemake.iocontainers import Snakemake

from smallsample.bundled import ROOT
from smallsample.pipeline.execution.client import describe_exit
from smallsample.pipeline.execution.messages import THREAD_VARIABLES, JobRequest, JobResult
from smallsample.pipeline.execution.preloading import list_script_imports

_TEMPORARY_DIRECTORY_VARIABLES = ("TMPDIR", "TMP", "TEMPDIR", "TEMP")
_BUNDLED_SCRIPT_DIRECTORY = (ROOT / "workflow" / "scripts").resolve()


def find_worker_script(job: Any, workflow: Any) -> Path | None:
    """Return the script of `job`, or None if the job needs Snakemake's own executor."""
    if job.is_group() or not job.rule.script or job.is_shadow or (job.benchmark_repeats or 1) > 1:
        return None
    rule, settings = job.rule, workflow.execution_settings
    has_environment = rule.conda_env or rule.container_img or rule.env_modules
    if has_environment and workflow.deployment_settings.deployment_method:
        return None
    if settings.debug or (rule.cache and workflow.workflow_settings.cache is not None):
        return None
    return _resolve_script(rule.basedir.get_path_or_uri(secret_free=True), str(rule.script))


@cache
def _resolve_script(rule_directory: str, name: str) -> Path | None:
    """Return the path of the script `name`, if it is a local file that imports smallsample."""
    script = Path(rule_directory, name).resolve()
    with suppress(OSError, SyntaxError):
        if script.suffix == ".py":
            packages = {module.partition(".")[0] for module in list_script_imports(script)}
            return script if "smallsample" in packages else None
    return None


def build_request(job: Any, script: Path, config: dict[str, Any]) -> JobRequest:
    """Build the request that gives `script` the object and variables that Snakemake would."""
    snakemake = Snakemake(
        *(job.input, job.output, job.params, job.wildcards, job.threads, job.resources, job.log),
        config=config,
        rulename=job.rule.name,
        bench_iteration=0 if job.benchmark else None,
        scriptdir=str(script.parent),
    )
    environment = {**os.environ, **dict.fromkeys(THREAD_VARIABLES, str(job.threads))}
    if temporary_directory := job.resources.get("tmpdir"):
        environment |= dict.fromkeys(_TEMPORARY_DIRECTORY_VARIABLES, temporary_directory)
    # Any other script is the user's code. A rule without wildcards has no next job.
    is_bundled = script.parent == _BUNDLED_SCRIPT_DIRECTORY
    return JobRequest(
        job.jobid,
        script,
        pickle.dumps(snakemake),
        job.threads,
        Path.cwd(),
        environment,
        allows_reuse=is_bundled and bool(job.wildcards),
    )


def write_benchmark(job: Any, result: JobResult, extended: bool) -> None:
    """Write the benchmark file of `job`, from the kernel's totals for its process."""
    usage = result.usage
    record = BenchmarkRecord(
        running_time=result.seconds,
        max_rss=usage.peak_megabytes,
        io_in=usage.read_megabytes,
        io_out=usage.written_megabytes,
        cpu_usage=100 * usage.cpu_seconds,
        cpu_time=usage.cpu_seconds,
        input=job.input,
    )
    # The constructor would wrap each of these in a tuple.
    record.jobid, record.rule_name, record.threads = job.jobid, job.rule.name, job.threads
    record.wildcards, record.params, record.resources = job.wildcards, job.params, job.resources
    record.data_collected = True
    write_benchmark_records([record], str(job.benchmark), extended)


def find_failure(job: Any, result: JobResult) -> str | None:
    """Return why `job` failed, or None if it succeeded."""
    if result.exit_code:
        return f"the job {describe_exit(result.exit_code)}"
    if not all(Path(output).exists() for output in job.output if not output.is_flagged("touch")):
        return "the job exited with status 0 before it wrote its outputs"
    return None


def log_crash(job: Any, result: JobResult, cause: str) -> None:
    """Print `cause` and write it to the log of `job`, unless the job wrote that log itself."""
    log_file = Path(job.log[0]) if job.log else None
    if log_file and log_file.exists() and result.exit_code > 0:
        return
    message = f"error: {cause}\n"
    sys.stderr.write(message)
    if log_file:
        with suppress(OSError), log_file.open("a", encoding="utf-8") as log:
            log.write(message + result.crash_report)
