"""Record the study, the versions, and the user's files as the jobs read them."""

from dataclasses import replace

from smallsample.errors import InputError
from smallsample.pipeline.job import run_job
from smallsample.pipeline.job_records import collect_dependencies
from smallsample.pipeline.provenance import format_study, write_copies
from smallsample.pipeline.redaction import redact_ignored_columns
from smallsample.pipeline.versions import format_requirements
from smallsample.user_code.archiving import lay_out_copies, select_files
from smallsample.user_code.dependencies import (
    Dependencies,
    build_modified_error,
    compute_depends_on_digest,
    fingerprint_declared_files,
    list_declared_variables,
)
from smallsample.user_code.paths import POINTER_FILE

params, output = snakemake.params, snakemake.output
depends_on = params.study.get("depends_on", [])


def read_declared_files(job):
    """Return the checksums of the files in `depends_on`, which must not have changed in the run."""
    checksums = fingerprint_declared_files(depends_on, job.study_directory)
    if job.record.depends_on_digest not in ("", compute_depends_on_digest(depends_on, checksums)):
        raise build_modified_error(["a file in depends_on"])
    return checksums


with run_job(snakemake) as job:
    study_directory = job.study_directory
    declared_files = read_declared_files(job)
    recorded = collect_dependencies(job.output_directory, job.record.inputs)
    dependencies = Dependencies.merge([recorded, Dependencies(declared_files)])
    selection = select_files(dependencies, study_directory, declared_files)
    study = redact_ignored_columns(
        selection, params.study, study_directory, declared_files, can_edit_study=not params.in_place
    )
    copies = lay_out_copies(selection.contents, study_directory)
    input_paths = dependencies.get_file_paths(study_directory)

    requirements = format_requirements(dependencies.libraries, job.record.uses_conda)
    job.get_temporary_path(output[0]).write_text(requirements, encoding="utf-8")
    if not params.in_place:
        job.get_temporary_path(output[1]).write_text(format_study(study), encoding="utf-8")
    elif POINTER_FILE in copies and not (study_directory / POINTER_FILE).exists():
        raise InputError(
            "the study reads files outside its own results; choose another output directory"
        )
    else:
        copies["study.yaml"] = (study_directory / "study.yaml").read_bytes()
        input_paths += study_directory.rglob("*")

    job.record.copies = write_copies(job.output_directory, copies, input_paths)
    # The jobs' own records cover the package. Its digest here would only repeat this job.
    job.record.dependencies = replace(dependencies, package_digest="")
    job.record.omissions = selection.omissions + [
        {"path": f"${name}", "reason": "environment"}
        for name in list_declared_variables(depends_on)
    ]
