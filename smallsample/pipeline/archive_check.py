"""Prove that the files in an archive reproduce its results, by running the probes on a copy.

The copy has only what the archive holds, and what was left out on purpose. If a probe fails there,
the files and environment variables that make it pass are found by bisection.
"""

import bisect
import json
import os
import re
import shutil
import tempfile
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import yaml

from smallsample.bundled import PACKAGE, ROOT
from smallsample.errors import InputError, format_list
from smallsample.pipeline import layout
from smallsample.pipeline.job_records import JobRecord, read_study_directory, read_upstream_records
from smallsample.pipeline.output_directory import OutputDirectory
from smallsample.pipeline.probe_client import ProbeClient, build_request
from smallsample.pipeline.probe_server import ProbeResult
from smallsample.pipeline.provenance import convert_references
from smallsample.pipeline.redaction import substitute_redacted_dataset
from smallsample.pipeline.staleness import REPEAT_BUDGET_SECONDS
from smallsample.user_code.archiving import Omission, find_omission_reason
from smallsample.user_code.dependencies import list_declared_variables
from smallsample.user_code.paths import (
    get_working_directory,
    is_installed,
    make_absolute,
    make_relative,
)

# These describe a machine and its installed programs, so any machine has values of its own.
_SYSTEM_VARIABLE_PATTERN = re.compile(
    r"PATH|HOME|USER|LOGNAME|SHELL|LANG|LC_\w+|TMPDIR|VIRTUAL_ENV|(DY)?LD_\w+|XDG_\w+|CONDA_\w+"
    r"|PYTHON(HOME|UTF8|USERBASE)|R_(HOME|LIBS\w*)|JAVA_HOME|CUDA_\w+|\w+_NUM_THREADS"
)
_MAX_PARENT_LEVELS = 3  # searched above the study's directory
_MAX_NEEDS = 12
_MAX_NEEDS_IN_DIRECTORY = 3  # beyond this many, the directory is named

# What the copy may lack: the name of an environment variable, or the original's absolute path
type Need = str | Path


def check_reproducibility(
    output_directory: Path, results_directory: Path, manifest: Mapping[str, Any]
) -> list[Omission] | None:
    """Raise InputError unless the archived files reproduce the results of the user's code.

    `output_directory` has the job records, and `results_directory` the files of `manifest`. Return
    what else turned out to be needed from outside, or None if there are no records to check with.
    """
    directory = OutputDirectory(output_directory)
    records = list(read_upstream_records(directory, [layout.MANIFEST, *manifest["checksums"]]))
    if not any(record.script for record in records):
        return None
    has_user_files = any(record.copies or record.omissions or record.probe for record in records)
    for record in records:
        is_current = record.finish_time and all(
            manifest["checksums"].get(name, checksum) == checksum
            for name, checksum in record.outputs.items()
        )
        if has_user_files and not is_current and layout.ARCHIVE not in record.outputs:
            raise InputError("a later run has not finished; run the study again")
    probed_records = [record for record in records if record.probe]
    if not probed_records:
        return []
    file_names = {name for record in probed_records for name in record.dependencies.files}
    with tempfile.TemporaryDirectory() as temporary_directory, closing(ProbeClient()) as client:
        copy = _StudyCopy(
            Path(temporary_directory).resolve(),
            read_study_directory(output_directory, file_names),
            results_directory,
            manifest,
            client,
        )
        return copy.check_jobs(probed_records)


class _StudyCopy:
    """A copy of `provenance/` in `root`, to which parts of the original study can be linked."""

    def __init__(
        self,
        root: Path,
        original_study_directory: Path,
        results_directory: Path,
        manifest: Mapping[str, Any],
        client: ProbeClient,
    ) -> None:
        self._root = root
        self._results_directory = results_directory
        self._manifest = manifest
        self._client = client
        self._original_study_directory = original_study_directory
        self._original_directory = get_working_directory(original_study_directory)
        # As deep as the original, so that no relative path that worked there leaves `root`
        self._study_directory = root.joinpath(*["_"] * len(self._original_directory.parts))
        self._study = yaml.safe_load((results_directory / layout.STUDY).read_bytes())
        self._declared_variables = list_declared_variables(manifest["study"].get("depends_on", []))
        self._repeated_seconds = 0.0
        self._omitted_paths = [
            make_absolute(omission["path"], self._original_directory)
            for omission in manifest.get("omitted", [])
            if omission["reason"] != "environment" and "columns" not in omission
        ]

    def check_jobs(self, records: Sequence[JobRecord]) -> list[Omission]:
        """Probe all `records`. Return the further needs that are private, and raise for others."""
        needs: list[Need] = []
        absolute_paths: set[Path] = set()
        for record in records:
            result = self._run_probe(record, needs)
            if result.difference:
                needs += self._diagnose_failure(record, needs, result.difference)
                result = self._run_probe(record, needs)
            paths = result.dependencies.get_file_paths(self._study_directory)
            absolute_paths.update(path for path in paths if not path.is_relative_to(self._root))
            self._repeated_seconds += record.probe.duration_seconds if record.probe else 0

        omissions: list[Omission] = []
        undeclared = []
        for need in needs:
            if isinstance(need, str):
                undeclared.append(f"${need}")
            elif reason := find_omission_reason(need, self._original_directory):
                omissions.append({"path": self._format_path(need), "reason": reason})
            else:
                undeclared.append(self._format_path(need))
        if undeclared:
            entries = json.dumps(undeclared, ensure_ascii=False)
            raise InputError(
                "the archive could not re-run, since your code reads more than it would hold. "
                f"Add {entries} to the study's depends_on, and run the study again"
            )
        return omissions + self._check_absolute_paths(absolute_paths)

    def _check_absolute_paths(self, paths: set[Path]) -> list[Omission]:
        """Reject the study's own files among `paths`, which the copy read from the original."""
        paths = {path for path in paths if not is_installed(str(path))} - {*self._omitted_paths}
        if inside := [path for path in paths if path.is_relative_to(self._original_directory)]:
            raise InputError(
                "the archive could not re-run, since your code reads "
                f"{format_list(sorted(map(self._format_path, inside)), 5)} by an absolute path, "
                "which depends_on cannot redirect. Use a path relative to the study's directory"
            )
        return [{"path": self._format_path(path), "reason": "outside"} for path in sorted(paths)]

    def _format_path(self, path: Path) -> str:
        return make_relative(path, self._original_directory)

    def _diagnose_failure(
        self, record: JobRecord, known: list[Need], difference: str
    ) -> list[Need]:
        """Return a minimal list of further needs with which the probe of `record` passes."""

        def is_sufficient(*parts: Sequence[Need]) -> bool:
            return not self._run_probe(record, [*known, *chain(*parts)]).difference

        candidates = [need for need in self._list_candidates() if need not in known]
        needs = find_minimal_subset(candidates, is_sufficient, _MAX_NEEDS)
        if needs is None and (failure := self._run_probe(record, [*known, *candidates]).difference):
            raise InputError(
                f"the archive could not re-run: even beside all of the study's files, {failure}. "
                "Run the study again; if this persists, name in depends_on what your code reads"
            )
        if not needs:
            raise InputError(
                f"the archive could not re-run: on a copy of its files, {difference}. Name in "
                "depends_on what your code reads, and run the study again"
            )
        for need in (queue := list(needs)):
            if isinstance(need, Path) and need.is_dir():
                others = [other for other in needs if other != need]
                entries = find_minimal_subset(
                    self._list_entries(need),
                    partial(is_sufficient, others),
                    _MAX_NEEDS_IN_DIRECTORY,
                )
                if entries:
                    needs = [*others, *entries]
                    queue += entries
        return needs

    def _list_candidates(self) -> list[Need]:
        """List what the original has and the copy lacks. Earlier items are preferred."""
        directories = [self._original_directory, *self._original_directory.parents]
        variables = [name for name in sorted(os.environ) if not self._is_inherited(name)]
        entries = [
            entry
            for directory in directories[: _MAX_PARENT_LEVELS + 1]
            for entry in self._list_entries(directory)
            if entry not in directories
        ]
        return [*variables, *entries]

    def _list_entries(self, directory: Path) -> list[Path]:
        try:
            entries = sorted(directory.iterdir())
        except OSError:
            return []
        return [entry for entry in entries if not self._root.is_relative_to(entry)]

    def _is_inherited(self, variable: str) -> bool:
        is_declared = variable in self._declared_variables
        return is_declared or bool(_SYSTEM_VARIABLE_PATTERN.fullmatch(variable))

    def _run_probe(self, record: JobRecord, needs: Sequence[Need]) -> ProbeResult:
        """Run the probe of `record` on the copy, with `needs` supplied from the original."""
        is_complete = bool(record.probe and record.probe.is_cheap)
        is_complete &= self._repeated_seconds < REPEAT_BUDGET_SECONDS
        directories = ROOT / "workflow" / "scripts", self._results_directory, self._study_directory
        request = build_request(record, *directories, is_complete)
        params = convert_references(request.arguments.params, self._original_study_directory)
        request.arguments.params.update(substitute_redacted_dataset(params, self._study))
        request.allow_rounding = True
        request.variables = {
            name: value
            for name, value in request.variables.items()
            if name in needs or self._is_inherited(name)
        }
        request.search_path = [*filter(is_installed, request.search_path), str(PACKAGE.parent)]
        self._unpack([*self._omitted_paths, *(need for need in needs if isinstance(need, Path))])
        return self._client.run_probe(request, record.interpreter)

    def _unpack(self, linked_paths: Sequence[Path]) -> None:
        """Write the copy anew, since the user's code may change it, and link `linked_paths`."""
        shutil.rmtree(self._root / "_", ignore_errors=True)
        self._study_directory.mkdir(parents=True)
        for name in self._manifest["checksums"]:
            if Path(name).is_relative_to(layout.PROVENANCE):
                target = self._study_directory / Path(name).relative_to(layout.PROVENANCE)
                target.parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(self._results_directory / name, target)
        working_directory = get_working_directory(self._study_directory)
        if not working_directory.is_relative_to(self._root):
            raise InputError("the working directory of the study lies outside its results")
        for path in linked_paths:
            link = Path(os.path.normpath(working_directory / self._format_path(path)))
            if link.parent.resolve() == link.parent and link.is_relative_to(self._root):
                self._link_missing(path, link)

    def _link_missing(self, original: Path, link: Path) -> None:
        """Link to `original` or, if the copy has a part of that directory, to the rest of it."""
        if not link.exists(follow_symlinks=False):
            link.parent.mkdir(parents=True, exist_ok=True)
            link.symlink_to(original)
        elif link.is_dir() and not link.is_symlink():
            for entry in self._list_entries(original):
                self._link_missing(entry, link / entry.name)


def find_minimal_subset[T](
    candidates: Sequence[T], is_sufficient: Callable[[Sequence[T]], bool], max_size: int
) -> list[T] | None:
    """Return a minimal sufficient subset of `candidates`, given that supersets are sufficient too.

    Return None if there is none, or if it has more than `max_size` items.
    """
    if not is_sufficient(candidates):
        return None
    subset: list[T] = []

    def is_prefix_sufficient(last_index: int) -> bool:
        return is_sufficient([*subset, *candidates[: last_index + 1]])

    while candidates and not is_sufficient(subset):
        if len(subset) == max_size:
            return None
        # The shortest sufficient prefix ends in a necessary item.
        index = bisect.bisect_left(range(len(candidates) - 1), True, key=is_prefix_sufficient)
        subset.insert(0, candidates[index])
        candidates = candidates[:index]
    return subset
