"""Decide by content whether a recorded job must run again. No mtime is used."""

import json
from dataclasses import replace
from pathlib import Path
from typing import Any

from smallsample.errors import InputError, format_list
from smallsample.pipeline import layout
from smallsample.pipeline.job_records import PRESENT, JobRecord, collect_dependencies
from smallsample.pipeline.output_directory import OutputDirectory
from smallsample.user_code.dependencies import ChangeDetector, find_declared_files
lazy from smallsample.pipeline.probe_client import ProbeClient, build_request

# Once complete repeats have used this much recorded time, only first results are compared.
REPEAT_BUDGET_SECONDS = 120
_NEGLIGIBLE_SECONDS = 1  # a complete repeat of such a job costs about as much as a partial one


class StalenessChecker:
    """Compare the records of jobs with the present state of a study.

    Parameters
    ----------
    output_directory, study_directory, script_directory
        The directories of the results, the study file and the rules' scripts.
    check_files
        Whether the results are on a file system, where their checksums can be computed.
    """

    def __init__(
        self,
        output_directory: OutputDirectory,
        study_directory: Path,
        script_directory: Path,
        check_files: bool,
    ) -> None:
        self.output_directory = output_directory
        self.study_directory = study_directory
        self.check_files = check_files
        self._script_directory = script_directory
        self._change_detector = ChangeDetector(study_directory)
        self._probe_client: ProbeClient | None = None
        self._repeated_seconds = 0.0

    def find_stale_reason(self, recorded: JobRecord, expected: JobRecord, save: bool) -> str | None:
        """Return why the job that left `recorded` must run again as `expected`, or None.

        A job whose dependencies have changed is fresh if a complete repeat gives the same outputs.
        With `save`, its record then gets the new dependencies.
        """
        if changes := describe_changes("", recorded.settings, expected.settings):
            return f"Params have changed: {format_list(changes, 3)}"
        if recorded.code_digest != expected.code_digest:
            return "Its code, or a library's version, has changed"
        if recorded.finish_time is None or list(recorded.outputs) != list(expected.outputs):
            return "It has not written these outputs"
        change = self._find_dependency_change(recorded, expected)
        is_complete = self._can_repeat_completely(recorded)
        if change and not is_complete:
            return change
        if self.check_files and (reason := self._find_result_change(recorded)):
            return change or reason
        if recorded.probe is None:
            return None

        self._probe_client = self._probe_client or ProbeClient()
        directories = self._script_directory, self.output_directory.path, self.study_directory
        request = build_request(recorded, *directories, is_complete)
        result = self._probe_client.run_probe(request, recorded.interpreter)
        if result.difference:
            return change or f"Checked by a call: {result.difference}"
        if is_complete:
            self._repeated_seconds += recorded.probe.duration_seconds
            if save and (change or result.dependencies.files != recorded.dependencies.files):
                replace(
                    recorded,
                    dependencies=result.dependencies,
                    depends_on_digest=expected.depends_on_digest,
                ).write(self.output_directory)
        return None

    def _can_repeat_completely(self, record: JobRecord) -> bool:
        if record.probe is None or not record.probe.is_cheap:
            return False
        is_negligible = record.probe.duration_seconds < _NEGLIGIBLE_SECONDS
        return is_negligible or self._repeated_seconds < REPEAT_BUDGET_SECONDS

    def _find_dependency_change(self, recorded: JobRecord, expected: JobRecord) -> str | None:
        dependencies = recorded.dependencies
        if changed := self._change_detector.find_changed(dependencies, recorded.search_path):
            return f"Changed: {format_list(changed, 3)}"
        # Any job that used one of the user's files may also have read what is declared.
        if dependencies.files and recorded.depends_on_digest != expected.depends_on_digest:
            return "What depends_on names has changed"
        if dependencies.files and layout.REQUIREMENTS in recorded.outputs:
            return self._find_upstream_change(recorded)
        return None

    def _find_upstream_change(self, provenance: JobRecord) -> str | None:
        """Detect that a probe has updated the files of a job without running it again."""
        try:
            files = collect_dependencies(self.output_directory, provenance.inputs).files.keys()
        except InputError as error:
            return str(error)
        declared_files = find_declared_files(
            provenance.settings["study"].get("depends_on", []), self.study_directory
        )
        if changed := (files | declared_files) ^ provenance.dependencies.files.keys():
            return f"Your code reads other files: {format_list(sorted(changed), 3)}"
        return None

    def _find_result_change(self, record: JobRecord) -> str | None:
        for name, checksum in (record.outputs | record.copies | record.inputs).items():
            actual = self.output_directory.get_checksum(name)
            if actual is None or checksum not in (actual, PRESENT):
                return f"{name} {'has changed' if actual else 'is missing'}"
        if layout.MANIFEST in record.outputs and (
            obsolete_files := self.output_directory.find_obsolete_files(record.inputs)
        ):
            return f"Left from another run: {format_list(obsolete_files, 3)}"
        return None


def describe_changes(key_path: str, old: Any, new: Any) -> list[str]:
    """Describe the innermost values that differ between the JSON data `old` and `new`."""
    # The texts distinguish 1, 1.0 and true, which compare equal in Python.
    if old == new and json.dumps(old, sort_keys=True) == json.dumps(new, sort_keys=True):
        return []
    if isinstance(old, dict) and isinstance(new, dict):
        children = [(f"{key_path}.{key}", old.get(key), new.get(key)) for key in old | new]
    elif isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        children = [(f"{key_path}[{index}]", old[index], new[index]) for index in range(len(old))]
    else:
        children = []
    changes = [change for child in children for change in describe_changes(*child)]
    return changes or [
        f"{key_path.lstrip('.')} was {_format_value(old)} and is {_format_value(new)}"
    ]


def _format_value(value: Any) -> str:
    text = json.dumps(value, ensure_ascii=False)
    return text if len(text) <= 60 else f"{text[:28]} ... {text[-28:]}"
