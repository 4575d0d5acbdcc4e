"""The record of a job: its parameters, and the checksums of what it read and wrote."""

import hashlib
import json
import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from smallsample.pipeline import layout
from smallsample.pipeline.output_directory import OutputDirectory
from smallsample.pipeline.probe import Probe
from smallsample.user_code.dependencies import Dependencies
lazy from smallsample.user_code.archiving import Omission

PRESENT = "present"  # replaces the checksum of an input that only has to exist
STUDY_DIRECTORY_PARAM = "study_directory"

_RECORD_FILE = "receipt.json"
_STUDY_DIRECTORY_FILE = f"{layout.STATE}/study-directory.json"


def get_job_directory(first_output: str) -> str:
    """Return the directory of the stamp and record of the job that writes `first_output`."""
    return f"{layout.JOBS}/{hashlib.sha256(first_output.encode()).hexdigest()[:16]}"


def replace_job_file(path: Path, text: str) -> None:
    """Write a stamp or a record. If that is interrupted, the job is merely stale."""
    try:
        file = path.open("xb")
    except FileExistsError:
        path.unlink()  # a backup may hold a hard link to it
        file = path.open("xb")
    except FileNotFoundError:
        path.parent.mkdir(parents=True, exist_ok=True)
        file = path.open("xb")
    with file:
        file.write(text.encode())


def write_study_directory(output_directory: OutputDirectory, study_directory: Path) -> None:
    """Record where the study is, in ways that survive a move of the results with or without it."""
    absolute_path = study_directory.resolve()
    paths = [os.path.relpath(absolute_path, output_directory.path.resolve()), str(absolute_path)]
    output_directory.write_text(_STUDY_DIRECTORY_FILE, json.dumps(paths))


def read_study_directory(output_directory: Path, contained_names: Iterable[str]) -> Path:
    """Return the study's directory in the last run: the candidate with most `contained_names`."""
    try:
        paths = json.loads((output_directory / _STUDY_DIRECTORY_FILE).read_bytes())
    except OSError, ValueError:
        paths = [layout.PROVENANCE]
    candidates: list[Path] = [(output_directory / path).resolve() for path in paths]
    names = set(contained_names)
    return max(candidates, key=lambda path: sum((path / name).exists() for name in names))


def normalize_params(params: Mapping[str, Any]) -> dict[str, Any]:
    """Convert a rule's `params` to JSON data, as a record stores them.

    The study's directory is dropped: it may move, and its files are compared by content.
    """
    retained = {key: value for key, value in params.items() if key != STUDY_DIRECTORY_PARAM}
    settings: dict[str, Any] = json.loads(json.dumps(retained, default=str))
    return settings


@dataclass
class JobRecord:
    """The record of one job. The run creates it when the job is stale, and the job completes it.

    Attributes
    ----------
    settings
        The result of `normalize_params`.
    code_digest
        A digest of the job's code, and of the versions of its libraries.
    outputs, inputs
        Checksums, by path relative to the output directory.
    copies
        The same for outputs that the rule could not declare: the user's files in `provenance/`.
    omissions
        What was left out of `copies`.
    dependencies
        The user's files and libraries that the job used.
    depends_on_digest
        A digest of the files that the study's `depends_on` named when the run started.
    script
        The file name of the job's script.
    uses_conda
        Whether the job runs in a conda environment, rather than in Snakemake's own.
    interpreter, search_path
        `sys.executable` and `sys.path` of a job that ran in a conda environment.
    probe
        How to repeat the job, if it loaded a function of the user's.
    finish_time
        A POSIX timestamp, or None until the job has succeeded.
    """

    settings: dict[str, Any] = field(default_factory=dict)
    code_digest: str = ""
    outputs: dict[str, str] = field(default_factory=dict)
    inputs: dict[str, str] = field(default_factory=dict)
    copies: dict[str, str] = field(default_factory=dict)
    omissions: list[Omission] = field(default_factory=list)
    dependencies: Dependencies = field(default_factory=Dependencies)
    depends_on_digest: str = ""
    script: str = ""
    uses_conda: bool = False
    interpreter: str = ""
    search_path: list[str] = field(default_factory=list)
    probe: Probe | None = None
    finish_time: float | None = None

    @classmethod
    def read(cls, job_directory: Path) -> Self | None:
        """Read the record in `job_directory`. Return None if it is missing or damaged."""
        try:
            data = json.loads((job_directory / _RECORD_FILE).read_bytes())
            return cls(
                settings=data["settings"],
                code_digest=data["code"],
                outputs=data["outputs"],
                inputs=data["inputs"],
                copies=data["copies"],
                omissions=data.get("omitted", []),
                dependencies=Dependencies.from_json(data["used"]),
                depends_on_digest=data.get("depends_on", ""),
                script=data.get("script", ""),
                uses_conda=data.get("conda", False),
                interpreter=data.get("interpreter", ""),
                search_path=data.get("search_path", []),
                probe=Probe.from_json(data["probe"]) if data.get("probe") else None,
                finish_time=data["finished"],
            )
        except OSError, ValueError, LookupError, TypeError:
            return None

    @classmethod
    def read_for_output(cls, output_directory: OutputDirectory, first_output: str) -> Self | None:
        """Read the record of the job that writes `first_output`."""
        return cls.read(output_directory.path / get_job_directory(first_output))

    def write(self, output_directory: OutputDirectory) -> None:
        """Write the record to its job directory."""
        data = {
            "settings": self.settings,
            "code": self.code_digest,
            "outputs": self.outputs,
            "inputs": self.inputs,
            "copies": self.copies,
            "omitted": self.omissions,
            "used": self.dependencies.to_json(),
            "depends_on": self.depends_on_digest,
            "script": self.script,
            "conda": self.uses_conda,
            "interpreter": self.interpreter,
            "search_path": self.search_path,
            "probe": self.probe and vars(self.probe),
            "finished": self.finish_time,
        }
        job_directory = get_job_directory(next(iter(self.outputs)))
        replace_job_file(output_directory.path / job_directory / _RECORD_FILE, json.dumps(data))


def read_upstream_records(
    output_directory: OutputDirectory, names: Iterable[str]
) -> Iterator[JobRecord]:
    """Yield the records of the jobs whose first output is in `names`, and of all upstream jobs."""
    queue = list(names)
    visited = set(queue)
    for name in queue:
        if record := JobRecord.read_for_output(output_directory, name):
            yield record
            queue += [input_name for input_name in record.inputs if input_name not in visited]
            visited.update(record.inputs)


def collect_dependencies(output_directory: OutputDirectory, names: Iterable[str]) -> Dependencies:
    """Merge the dependencies in the result of `read_upstream_records`."""
    records = read_upstream_records(output_directory, names)
    return Dependencies.merge(record.dependencies for record in records)
