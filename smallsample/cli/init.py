"""`smallsample init`: write a starter study."""

from pathlib import Path
from typing import Annotated, Literal
lazy import shlex

from typer import Argument, Option

from smallsample.errors import InputError, format_list
lazy from smallsample.bundled import ROOT
lazy from smallsample.io.atomic import write_text

_STUDY_FILE, _ESTIMATOR_FILE = "study.yaml", "mine.py"


def create_project(
    directory: Annotated[Path, Argument(help="Where to write them.")] = Path(),
    examples: Annotated[
        bool, Option("--examples", help="Also write the data files that the manual uses.")
    ] = False,
    kind: Annotated[
        Literal["errors", "simulation"], Option("--kind", help="The type of study to write.")
    ] = "errors",
) -> None:
    """Write a study and an estimator to start from."""
    example_directory = ROOT / "examples"
    starter_directory = example_directory if kind == "errors" else example_directory / kind
    sources = [starter_directory / _STUDY_FILE, starter_directory / _ESTIMATOR_FILE]
    if examples:
        sources += sorted(
            path for path in example_directory.iterdir() if path.suffix in (".csv", ".txt")
        )
    paths = [directory / source.name for source in sources]
    if existing_paths := [path for path in paths if path.exists(follow_symlinks=False)]:
        raise InputError(
            f"{format_list(existing_paths)}: already there, and not overwritten; choose another "
            "directory"
        )
    directory.mkdir(parents=True, exist_ok=True)
    for source, path in zip(sources, paths, strict=True):
        write_text(path, source.read_text(encoding="utf-8"))
    arguments = ["run", str(directory / _STUDY_FILE), "--out", str(directory / "results")]
    print(f"Wrote {format_list(paths)}.")
    print(f"Edit the study, or run it as it is:\n  smallsample {shlex.join(arguments)}")
