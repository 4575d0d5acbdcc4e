"""Finish a run: list its files with their checksums, and remove those of earlier runs."""

from smallsample.errors import InputError
from smallsample.pipeline import layout
from smallsample.pipeline.job import run_job
from smallsample.pipeline.job_records import JobRecord
from smallsample.pipeline.manifest import format_manifest
from smallsample.pipeline.versions import parse_requirements
from smallsample.user_code.dependencies import build_modified_error

params = snakemake.params


def track_results(output_directory, checksums):
    """Check that each result is as its job left it, and track any from a cache or a host's rule."""
    tracked_files = output_directory.read_tracked_files()
    if modified := [
        name
        for name, checksum in checksums.items()
        if tracked_files.get(name, checksum) != checksum
    ]:
        raise build_modified_error(modified)
    for name in checksums:
        record = JobRecord.read_for_output(output_directory, name)
        if record and not record.finish_time and not (output_directory.path / name).is_symlink():
            raise InputError(f"{name} is stale, and its job was skipped; run the study again")
    for name in checksums.keys() - tracked_files.keys():
        output_directory.track_file(name, checksums[name])


def remove_obsolete_files(output_directory, current_names, input_paths):
    """Remove the results of earlier runs. Those that this run read are only untracked."""
    protected_paths = {path.resolve() for path in input_paths}
    for name in output_directory.find_obsolete_files(current_names):
        is_study_file = params.in_place and name.startswith(layout.PROVENANCE)
        if is_study_file or (output_directory.path / name).resolve() in protected_paths:
            output_directory.untrack_file(name)
        else:
            output_directory.remove_file(name)


with run_job(snakemake) as job:
    track_results(job.output_directory, job.record.inputs)
    provenance = JobRecord.read_for_output(job.output_directory, layout.REQUIREMENTS) or JobRecord()
    job.record.inputs |= provenance.copies  # so that a changed copy makes the manifest stale
    input_paths = provenance.dependencies.get_file_paths(job.study_directory)
    remove_obsolete_files(job.output_directory, job.record.inputs, input_paths)

    requirements = (job.staging_directory / layout.REQUIREMENTS).read_text(encoding="utf-8")
    versions = parse_requirements(requirements)
    text = format_manifest(params.study, versions, job.record.inputs, provenance.omissions)
    job.get_temporary_path(snakemake.output[0]).write_text(text, encoding="utf-8")
