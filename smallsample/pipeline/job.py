"""The context of every rule's script: atomic outputs, one-line errors, and the job's record."""

import gc
import os
import platform
import sys
import time
import traceback
from collections.abc import Iterable, Iterator, Sized
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from smallsample.errors import InputError, format_error
from smallsample.io.atomic import compute_checksum, write_atomically
from smallsample.pipeline import layout
from smallsample.pipeline.job_records import (
    PRESENT,
    STUDY_DIRECTORY_PARAM,
    JobRecord,
    normalize_params,
)
from smallsample.pipeline.locking import hold_job_lock
from smallsample.pipeline.output_directory import OutputDirectory
from smallsample.pipeline.probe import Probe, ProbeContext, ScriptArguments, map_paths
from smallsample.user_code.dependencies import (
    COMMON_DISTRIBUTIONS,
    Dependencies,
    get_distribution_versions,
)
from smallsample.user_code.recording import record_dependencies
from smallsample.user_code.result_digests import ResultRecorder

_SIGINT_EXIT_CODE = 130
_PROGRESS_INTERVAL_SECONDS = 2


@dataclass
class Job:
    """A running job.

    Attributes
    ----------
    output_directory
        The directory of the results and their state.
    staging_directory
        Where Snakemake has the job's files: the output directory, or a storage plugin's copy.
    study_directory
        The directory of the study file, if the rule has the param `STUDY_DIRECTORY_PARAM`.
    record
        The record, which is written if the job succeeds.
    temporary_paths
        The path to write to, for each of the rule's outputs.
    """

    output_directory: OutputDirectory
    staging_directory: Path
    study_directory: Path
    record: JobRecord
    temporary_paths: dict[str, Path] = field(default_factory=dict)

    def get_temporary_path(self, output: str) -> Path:
        """Return the path to write `output` to. It is moved into place if the job succeeds."""
        return self.temporary_paths[output]

    def get_temporary_paths(self, outputs: Iterable[str]) -> dict[str, Path]:
        """Return the temporary path of each of `outputs`, keyed by `get_result_name`."""
        return {self.get_result_name(output): self.get_temporary_path(output) for output in outputs}

    def get_result_name(self, path: str | Path) -> str:
        """Return the `path` of an input or output, relative to the output directory."""
        is_staged = Path(path).absolute().is_relative_to(self.staging_directory.absolute())
        start = self.staging_directory if is_staged else self.output_directory.path
        return os.path.relpath(path, start)


@contextmanager
def run_job(snakemake: Any) -> Iterator[Job]:
    """Run the body of a script, given Snakemake's `snakemake` object.

    If the body fails, no output is written, and the process exits with a one-line message. The
    traceback of an unexpected exception goes to the rule's log. The job's record lists what the
    user's code used in the body.
    """
    if isinstance(snakemake, ProbeContext):
        yield from _repeat_job(snakemake)
        return
    gc.freeze()  # otherwise a small job spends a fifth of its time scanning the loaded libraries
    try:
        with _open_job(snakemake) as job:
            yield job
    except KeyboardInterrupt:
        sys.exit(_SIGINT_EXIT_CODE)
    except Exception as error:
        message = f"error: {format_error(error)}"
        with suppress(OSError, IndexError):
            details = "" if isinstance(error, InputError | OSError) else traceback.format_exc()
            Path(snakemake.log[0]).write_text(f"{message}\n{details}", encoding="utf-8")
        sys.exit(message)


@contextmanager
def _open_job(snakemake: Any) -> Iterator[Job]:
    """Yield the job, then move its outputs into place and complete its record."""
    outputs = [str(path) for path in snakemake.output]
    study_directory = Path(snakemake.params.get(STUDY_DIRECTORY_PARAM, ""))
    stamp = Path(snakemake.input.get("stamp", ""))
    pending = JobRecord.read(stamp.parent) if stamp.name else None
    first_output = next(iter(pending.outputs)) if pending else ""
    if pending is None or not f"/{outputs[0]}".endswith(f"/{first_output}"):
        with _open_unrecorded_job(outputs, study_directory) as job:
            yield job
        return

    params = normalize_params(dict(snakemake.params.items()))
    if any(params.get(key) != value for key, value in pending.settings.items()):
        raise InputError("the study changed during the run; run it again")
    output_directory = OutputDirectory(stamp.parent.parents[len(Path(layout.JOBS).parts)])
    staging_directory = OutputDirectory(Path(outputs[0].removesuffix(first_output)))
    record = JobRecord(
        pending.settings,
        pending.code_digest,
        depends_on_digest=pending.depends_on_digest,
        script=pending.script,
        uses_conda=pending.uses_conda,
    )
    job = Job(output_directory, staging_directory.path, study_directory, record)
    with hold_job_lock(output_directory.path):
        with ExitStack() as stack:
            for output in outputs:
                writer = staging_directory.write_atomically(job.get_result_name(output))
                job.temporary_paths[output] = stack.enter_context(writer)
            record.inputs = _compute_input_checksums(job, snakemake.input)
            with _record_user_code(job, snakemake):
                yield job
            if record.uses_conda:
                _record_environment(record)
            for name, temporary_path in job.get_temporary_paths(outputs).items():
                record.outputs[name] = compute_checksum(temporary_path)
            for name, checksum in record.outputs.items():
                output_directory.track_file(name, checksum)
        record.finish_time = time.time()
        record.write(output_directory)


@contextmanager
def _record_user_code(job: Job, snakemake: Any) -> Iterator[None]:
    """Add what the user's code uses in the block to the job's record, with a probe if it loads."""
    results, start_time = ResultRecorder(), time.monotonic()
    with record_dependencies(job.study_directory, results) as dependencies:
        yield
    job.record.dependencies = Dependencies.merge([job.record.dependencies, dependencies])
    if digests := results.get_digests():
        arguments = ScriptArguments(
            map_paths(snakemake.input, job.get_result_name),
            map_paths(snakemake.output, job.get_result_name),
            dict(snakemake.params.items()),
            dict(snakemake.wildcards.items()),
        )
        duration_seconds = time.monotonic() - start_time
        job.record.probe = Probe(arguments.encode(), digests, duration_seconds, platform.node())


def _record_environment(record: JobRecord) -> None:
    """Record where a job in a conda environment found its libraries, and their versions."""
    record.interpreter, record.search_path = sys.executable, list(sys.path)
    loaded_libraries = COMMON_DISTRIBUTIONS.keys() & sys.modules.keys()
    record.dependencies.libraries |= get_distribution_versions(loaded_libraries)


def _repeat_job(context: ProbeContext) -> Iterator[Job]:
    """Yield a job that writes only to the probe's scratch directory."""
    job = Job(
        OutputDirectory(context.output_directory),
        context.scratch_directory,
        Path(context.params.get(STUDY_DIRECTORY_PARAM, "")),
        JobRecord(),
        {output: Path(output) for output in context.output},
    )
    yield job
    context.dependencies = job.record.dependencies


@contextmanager
def _open_unrecorded_job(outputs: list[str], study_directory: Path) -> Iterator[Job]:
    """Yield a job whose files a host workflow has overridden. Snakemake decides its freshness."""
    with ExitStack() as stack:
        paths = {output: stack.enter_context(write_atomically(Path(output))) for output in outputs}
        yield Job(OutputDirectory(Path()), Path(), study_directory, JobRecord(), paths)


def _compute_input_checksums(job: Job, inputs: Any) -> dict[str, str]:
    """Return the checksum of each input but the stamp. Inputs named `after` only have to exist."""
    order_only = inputs.get("after", [])
    return {
        job.get_result_name(path): PRESENT if path in order_only else compute_checksum(Path(path))
        for path in inputs
        if path != inputs.stamp
    }


def report_progress[Chunk: Sized](
    chunks: Iterable[Chunk], total: int, label: str
) -> Iterator[Chunk]:
    """Yield `chunks`, and print the completed share of `total` items to stderr at intervals."""
    completed_count, last_report_time = 0, time.monotonic()
    for chunk in chunks:
        yield chunk
        completed_count += len(chunk)
        if time.monotonic() - last_report_time > _PROGRESS_INTERVAL_SECONDS:
            last_report_time = time.monotonic()
            print(f"{label}: {min(completed_count / total, 1):.0%}", file=sys.stderr)
