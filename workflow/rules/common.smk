# Validate the study, and define what all rules share. No job runs if the study is invalid.

import inspect
import math
import os
import shlex
import sys
from functools import cache
from pathlib import Path

from snakemake.settings.types import DeploymentMethod

from smallsample.bundled import ROOT
from smallsample.errors import exit_on_input_error
from smallsample.pipeline.code_digest import compute_code_digest
from smallsample.pipeline.configuration import configure_run, validate_dry_run_directory
from smallsample.pipeline.freshness import ExecutionMode, StampManager
from smallsample.pipeline.job_records import JobRecord, normalize_params
from smallsample.pipeline.output_directory import OutputDirectory
from smallsample.pipeline.staleness import StalenessChecker

RULES_DIRECTORY = Path(str(workflow.current_basedir))
SNAKEFILE_DIRECTORY = RULES_DIRECTORY.parents[1] if RULES_DIRECTORY.is_dir() else ROOT
with exit_on_input_error():
    RUN = configure_run(config, workflow.configfiles, SNAKEFILE_DIRECTORY)

study = RUN.loaded_study.study
outline = RUN.loaded_study.plan_report()
OUTPUT_DIRECTORY = RUN.output_directory
STATE_DIRECTORY = OUTPUT_DIRECTORY / ".smallsample"
CONDA_ENVIRONMENT = "../envs/smallsample.yaml"
USES_CONDA = DeploymentMethod.CONDA in workflow.deployment_settings.deployment_method
SCRIPT_DIRECTORY = SNAKEFILE_DIRECTORY / "workflow" / "scripts"
ERROR_ROW_COUNT = 0  # approximate rows of errors.parquet; a study type sets it if it may be large
SMALL_JOB_SECONDS = 60  # a cluster runs several shorter jobs in one allocation

# The storage of the `fs` plugin is a directory, so its files can be checked like local ones.
STORAGE_PROVIDER = workflow.storage_settings.default_storage_provider
STORAGE_PREFIX = workflow.storage_settings.default_storage_prefix if STORAGE_PROVIDER else ""
STORAGE_DIRECTORY = os.path.normpath(
    f"{STORAGE_PREFIX}/{OUTPUT_DIRECTORY}" if STORAGE_PREFIX else OUTPUT_DIRECTORY
)
STALENESS_CHECKER = StalenessChecker(
    OutputDirectory(Path(STORAGE_DIRECTORY) if STORAGE_PROVIDER == "fs" else OUTPUT_DIRECTORY),
    RUN.loaded_study.directory,
    SCRIPT_DIRECTORY,
    check_files=STORAGE_PROVIDER in (None, "fs"),
)
STAMP_MANAGER = StampManager(STALENESS_CHECKER, RUN.protected_paths, study.depends_on)

# Snakemake does not quote the interpreter's path when it starts a script. If the path has spaces,
# a shell function that is named after its first word drops the other words and runs the interpreter.
FIRST_WORD, *OTHER_WORDS = sys.executable.split()
if OTHER_WORDS:
    shell.prefix(
        f"set -euo pipefail; function {FIRST_WORD} "
        f'( shift {len(OTHER_WORDS)}; exec {shlex.quote(sys.executable)} "$@" ); '
    )


def get_study_directory(wildcards):
    """Return the study's directory. In a string param, Snakemake would expand its braces."""
    return str(RUN.loaded_study.directory)


def get_execution_mode():
    """Return what this process is doing, which is known only once Snakemake builds the DAG."""
    if not workflow.is_main_process:
        return ExecutionMode.JOB
    if workflow.executor_plugin is None or workflow.dryrun:
        return ExecutionMode.READ_ONLY
    return ExecutionMode.TOUCH if workflow.touch else ExecutionMode.RUN


def make_stamp_input(rule_name, script=None, modules=(), data_files=()):
    """Return the input function that re-runs `rule_name` when its results are stale by content.

    `script` is the stem of the rule's script, by default `rule_name`. `modules` are those that the
    script imports by name, and `data_files` are the package's files that it reads.
    """
    script_path = SCRIPT_DIRECTORY / f"{script or rule_name}.py"
    if USES_CONDA:
        data_files = [*data_files, SCRIPT_DIRECTORY / CONDA_ENVIRONMENT]

    @cache
    def describe_rule():
        """Return the rule's params, its output patterns and its code digest, for all its jobs."""
        if workflow.is_main_process and workflow.executor_plugin and workflow.dryrun:
            validate_dry_run_directory()
        definition = getattr(rules, rule_name)
        params = {
            key: value
            for key, value in definition.params.items()
            if not callable(value) or len(inspect.signature(value).parameters) == 1
        }
        patterns = [get_result_name(file) for file in definition.output]
        return params, patterns, compute_code_digest(script_path, tuple(modules), tuple(data_files))

    @exit_on_input_error()
    def get_stamp_path(wildcards):
        params, patterns, code_digest = describe_rule()
        values = dict(wildcards.items())
        expected = JobRecord(
            normalize_params(
                {key: item(wildcards) if callable(item) else item for key, item in params.items()}
            ),
            code_digest,
            {pattern.format(**values): "" for pattern in patterns},
            script=script_path.name,
            uses_conda=USES_CONDA,
        )
        stamp = STAMP_MANAGER.get_stamp(rule_name, expected, get_execution_mode())
        path = local(str(stamp.path))
        return ancient(path) if stamp.is_fresh else path

    return get_stamp_path


def make_order_only_input(names, stamp_input):
    """Return an input function for the results `names`, which a rule waits for but does not read.

    They are ancient only for a fresh job, since Snakemake would skip a stale one behind them.
    """
    return lambda wildcards: [
        ancient(path) if "ancient" in stamp_input(wildcards).flags else path
        for path in get_result_paths(names)
    ]


def get_result_name(file):
    """Return the path of an output `file`, relative to the output directory."""
    if file.is_storage:
        return os.path.relpath(file.storage_object.query, STORAGE_DIRECTORY)
    return os.path.relpath(file, OUTPUT_DIRECTORY)


def get_result_paths(names):
    """Prefix each of `names` with the output directory."""
    return [str(OUTPUT_DIRECTORY / name) for name in names]


def format_names(pattern, jobs):
    """Format `pattern` with the wildcards of each of `jobs`."""
    return [pattern.format(**job) for job in jobs]


def make_results_input(pattern, list_jobs):
    """Return an input function for the results of the jobs in `list_jobs(wildcards)`."""
    return exit_on_input_error()(
        lambda wildcards: get_result_paths(format_names(pattern, list_jobs(wildcards)))
    )


def request_memory(estimate_megabytes=lambda wildcards: 0):
    """Return a function for `mem_mb`, given a job's needs beyond Python and its libraries."""
    return exit_on_input_error()(lambda wildcards: 400 + math.ceil(estimate_megabytes(wildcards)))


def request_runtime(estimate_seconds):
    """Return a function for `runtime` in minutes, for a node five times slower than a laptop."""
    return exit_on_input_error()(
        lambda wildcards: 2 + int(5 * (1 + estimate_seconds(wildcards)) / 60)
    )


def request_resources(estimate_seconds, estimate_megabytes=lambda wildcards: 0):
    """Return a rule's `resources`, from functions of its wildcards."""
    return {
        "mem_mb": request_memory(estimate_megabytes),
        "runtime": request_runtime(estimate_seconds),
    }


def get_group_if_small(group_name, estimate_seconds, jobs):
    """Return `group_name` if all `jobs` are short enough to share an allocation, or else None."""
    return group_name if all(estimate_seconds(job) < SMALL_JOB_SECONDS for job in jobs) else None


def mark_for_report(names, items):
    """Return the paths of `names`, with the first file of each item marked for `--report`.

    `items` are tables or figures, whose first files are CSV or PNG.
    """
    items_by_file = {item.files[0]: item for item in items}
    outputs = []
    for name, path in zip(names, get_result_paths(names)):
        if item := items_by_file.get(name):
            category = name.partition("s/")[0]  # "table" or "figure"
            labels = {"name": item.name, "caption": item.caption}
            path = report(path, f"../report/{category}.rst", f"{category.title()}s", labels=labels)
        outputs.append(path)
    return outputs


def list_figure_files(figures):
    """Return the files of all `figures`, in every format."""
    return [name for figure in figures for name in figure.files]
