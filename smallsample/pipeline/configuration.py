"""Turn Snakemake's `config` into a study and its output directory."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from smallsample.errors import InputError
from smallsample.pipeline import layout
from smallsample.studies.loading import LoadedStudy, load_study, read_study_file, resolve_study_path


@dataclass(frozen=True)
class RunConfiguration:
    """A study, the file that it was read from, if any, and its output directory."""

    loaded_study: LoadedStudy
    study_file: Path | None
    output_directory: Path

    @property
    def is_in_place(self) -> bool:
        """Whether the study file is the one in its own results, as in an unpacked archive."""
        return self.study_file == (self.output_directory / layout.STUDY).resolve()

    @property
    def protected_paths(self) -> set[Path]:
        """The files in the output directory that are inputs of this run."""
        if not self.is_in_place:
            return set()
        paths = {path.resolve() for path in (self.output_directory / layout.PROVENANCE).rglob("*")}
        return paths - {(self.output_directory / layout.REQUIREMENTS).resolve()}


def configure_run(
    config: Mapping[str, Any], config_files: Sequence[str | Path], snakefile_directory: Path
) -> RunConfiguration:
    """Load the study that `config` specifies.

    The key `study` names a file or a bundled study, `out` names the output directory, and other
    keys override the study's. Without `study`, a config that has `kind`, or both `sizes` and
    `methods`, is itself the study.
    """
    overrides = dict(config)
    out, source = overrides.pop("out", None), overrides.pop("study", None)
    if source is None and ("kind" in overrides or {"sizes", "methods"} <= set(overrides)):
        study_file, overrides = _split_config(overrides, [Path(file) for file in config_files])
    else:
        study_file = _find_study_file(str(source or "paper"), snakefile_directory)
    loaded_study = load_study(study_file, overrides) if study_file else load_study(overrides)

    output_directory = Path("results", loaded_study.name) if out is None else Path(str(out))
    if "{" in str(output_directory) or "}" in str(output_directory):
        raise InputError(
            f"out={output_directory}: Snakemake reads braces in a path as wildcards; "
            "use `smallsample run`"
        )
    run = RunConfiguration(loaded_study, study_file and study_file.resolve(), output_directory)
    if run.is_in_place and overrides:
        raise InputError(
            f"{study_file}: the run would replace its own study, as --config changes it; "
            "choose another output directory"
        )
    return run


def _find_study_file(source: str, snakefile_directory: Path) -> Path:
    """Resolve `source`, preferring a checkout's bundled studies to the installed package's."""
    in_checkout = snakefile_directory / "config" / f"{source}.yaml"
    if in_checkout.is_file() and not Path(source).is_file():
        return in_checkout
    return resolve_study_path(source)


def _split_config(
    config: dict[str, Any], config_files: list[Path]
) -> tuple[Path | None, dict[str, Any]]:
    """Return the `--configfile` that is the study, if any, and the keys that override it."""
    for file in config_files:
        study = read_study_file(file)[0] if file.is_file() else {}
        if ("methods" in study or "kind" in study) and set(study) <= set(config):
            return file, {key: value for key, value in config.items() if study.get(key) != value}
    return None, config


def validate_dry_run_directory() -> None:
    """Reject a working directory whose path would crash Snakemake's lock check in a dry run."""
    if match := re.search(r"\{\s*\d\w*\s*\}", str(Path.cwd())):
        raise InputError(
            f"{Path.cwd()}: in a dry run, Snakemake reads {match[0]} as a wildcard; "
            "rename the directory"
        )
