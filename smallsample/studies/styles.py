"""Validate and load a study's display settings: `figure_style`, and the methods' labels."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

lazy from matplotlib import RcParams
lazy from matplotlib.style import available as built_in_styles

from smallsample.errors import InputError, build_unknown_name_error, error_context
from smallsample.io.text import read_text
from smallsample.plotting.customization import FigureStyle, validate_label
from smallsample.studies.validation import ValidationIssue, iter_entries
from smallsample.user_code.dependencies import Dependencies, compute_fingerprint
from smallsample.user_code.paths import get_working_directory

STYLE_SUFFIX = ".mplstyle"
_MAX_STYLE_BYTES = 10**6


def find_display_issues(
    raw_study: Mapping[str, Any], study_directory: Path
) -> Iterator[ValidationIssue]:
    """Yield issues for an invalid `figure_style`, and for labels that cannot be rendered."""
    if isinstance(style := raw_study.get("figure_style"), str):
        try:
            validate_style(style, study_directory)
        except InputError as error:
            yield ("figure_style",), str(error)
    for index, method in iter_entries(raw_study, "methods"):
        if isinstance(label := method.get("label"), str):
            try:
                validate_label(label)
            except InputError as error:
                yield ("methods", index, "label"), str(error)


def validate_style(style: str, study_directory: Path) -> None:
    """Raise InputError unless `style` names a Matplotlib style or a fully valid style file."""
    if not style.endswith(STYLE_SUFFIX):
        names = ["default", *built_in_styles]
        if style not in names:
            raise build_unknown_name_error("style", style, [*names, f"FILE{STYLE_SUFFIX}"])
        return
    if Path(style).is_absolute():
        raise InputError(
            f"{style} is an absolute path, which archives cannot hold; "
            "give a path relative to the study's directory"
        )
    with error_context(style):
        _read_style_file(style, study_directory)


def load_figure_style(
    study_directory: Path, dependencies: Dependencies, width: float | None, style: str | None
) -> FigureStyle:
    """Load the style of a study's figures, and add a style file to `dependencies`."""
    if style is None or not style.endswith(STYLE_SUFFIX):
        return FigureStyle(width, style)
    path = get_working_directory(study_directory) / style
    dependencies.files[Path(style).as_posix()] = compute_fingerprint(path)
    return FigureStyle(width, _read_style_file(style, study_directory))


def _read_style_file(style: str, study_directory: Path) -> dict[str, str]:
    """Parse a style file, and raise on an invalid line, which Matplotlib's parser only logs."""
    text = read_text(get_working_directory(study_directory) / style, _MAX_STYLE_BYTES)
    settings = {}
    for line_number, line in enumerate(text.splitlines(), 1):
        setting = _strip_comment(line).strip()
        if not setting:
            continue
        key, _, value = (part.strip() for part in setting.partition(":"))
        settings[key] = value[1:-1] if value.startswith('"') and value.endswith('"') else value
        try:
            RcParams({key: settings[key]})
        except KeyError:
            raise InputError(f"line {line_number}: Matplotlib has no setting {key!r}") from None
        except ValueError as error:
            raise InputError(f"line {line_number}: {error}") from None
    if RcParams(settings).get("text.usetex"):
        raise InputError("text.usetex would read names as LaTeX; use mathtext.fontset: cm")
    return settings


def _strip_comment(line: str) -> str:
    """Remove everything from the first # that is outside double quotes."""
    for index, character in enumerate(line):
        if character == "#" and not line[:index].count('"') % 2:
            return line[:index]
    return line
