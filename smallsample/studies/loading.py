"""Load and validate a study from a file, a bundled name or a mapping, and evaluate it in memory."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml
from pydantic import ValidationError
lazy import pandas as pd

from smallsample.bundled import find_bundled_studies
from smallsample.errors import InputError, build_unknown_name_error, error_context, format_list
from smallsample.io.text import read_text
from smallsample.reporting.sections import ReportPlan
from smallsample.studies.fields import find_duplicates, to_lowercase
from smallsample.studies.migration import migrate_study
from smallsample.studies.published import load_published_section
from smallsample.studies.registry import STUDY_TYPES
from smallsample.studies.schema import Study
from smallsample.studies.study_type import StudyType
from smallsample.studies.styles import find_display_issues
from smallsample.studies.validation import (
    KeyPath,
    ValidationIssue,
    check_selections,
    convert_pydantic_error,
)

type StudySource = str | Path | Mapping[str, Any]

_MAX_FILE_BYTES = 10**7
_YamlLoader: Any = getattr(yaml, "CSafeLoader", yaml.SafeLoader)


@dataclass(frozen=True)
class LoadedStudy:
    """A validated study, its name, and the directory to which its paths are relative."""

    study: Study
    name: str
    directory: Path

    @property
    def study_type(self) -> StudyType[Any]:
        """The implementation of the study's `kind`."""
        return STUDY_TYPES[self.study.kind]

    def plan_report(self) -> ReportPlan:
        """Return the sections and files of the report, without computing them."""
        sections = self.study_type.build_sections(self.study)
        return ReportPlan([*sections, *load_published_section(self.study, self.directory)])


def evaluate(study: StudySource) -> pd.DataFrame:
    """Compute a study's errors in memory, without Snakemake.

    Parameters
    ----------
    study : mapping, path or str
        The keys of a study file, the path of such a file, or the name of a bundled study. In a
        mapping, a callable may stand wherever the file takes ``FILE.py:FUNCTION``.

    Returns
    -------
    pandas.DataFrame
        The table that ``smallsample run`` writes to ``errors.parquet``. Its columns depend on the
        study's ``kind``.

    Raises
    ------
    InputError
        If the study is invalid. The message lists every invalid key.

    References
    ----------
    B. Cestnik, "Revisiting the optimal probability estimator from small samples for data mining",
    International Journal of Applied Mathematics and Computer Science 29(4), 2019.

    Examples
    --------
    >>> method = {"name": "Laplace", "estimator": "laplace"}
    >>> errors = evaluate({"probabilities": [0.5], "sizes": [1], "methods": [method]})
    >>> float(errors["exact_mae"].round(4).item())
    0.1667
    """
    loaded = load_study(study)
    return loaded.study_type.evaluate(loaded.study, loaded.directory)


def resolve_study_path(source: str | Path) -> Path:
    """Return the file that `source` names, or else the bundled study of that name."""
    path = Path(source)
    if path.is_file():
        return path
    bundled = find_bundled_studies()
    if str(source) in bundled:
        return bundled[str(source)]
    raise InputError(f"{source}: no such file, nor a bundled study ({format_list(bundled)})")


def load_study(source: StudySource, overrides: Mapping[str, Any] | None = None) -> LoadedStudy:
    """Read and validate a study. Each key of `overrides` replaces the study's key entirely.

    Raises one InputError that lists every issue, in the order of the file's lines.
    """
    overrides = overrides or {}
    if isinstance(source, Mapping):
        path, raw_study, root_node = None, dict(source), None
    else:
        path = resolve_study_path(source)
        raw_study, root_node = read_study_file(path)
    directory = path.absolute().parent if path else Path.cwd()
    study, issues = _validate_study(raw_study, overrides, directory)
    issues += _find_duplicate_keys(root_node, ())
    if study is not None and not issues:
        return LoadedStudy(study, path.stem if path else "study", directory)

    numbered_issues = [
        (0 if key_path[0] in overrides else _find_line_number(root_node, key_path), key_path, text)
        for key_path, text in issues
    ]
    numbered_issues.sort(key=lambda issue: issue[0])
    header = f"{path or 'the study'} has {len(issues)} error{'s' * (len(issues) > 1)}:"
    raise InputError("\n  ".join([header, *(_format_issue(*issue) for issue in numbered_issues)]))


def _validate_study(
    raw_study: Mapping[str, Any], overrides: Mapping[str, Any], directory: Path
) -> tuple[Study | None, list[ValidationIssue]]:
    """Return the study, or None if its schema or entries are invalid, and all issues found."""
    keys = migrate_study({**migrate_study(raw_study), **overrides})
    kind = to_lowercase(keys.get("kind", "errors"))
    if not isinstance(kind, str) or kind not in STUDY_TYPES:
        return None, [(("kind",), str(build_unknown_name_error("kind", kind, STUDY_TYPES)))]
    study_type = STUDY_TYPES[kind]
    issues = [*find_display_issues(keys, directory), *study_type.find_entry_issues(keys, directory)]
    try:
        study = study_type.schema.model_validate(keys)
    except ValidationError as error:
        schema_issues = [convert_pydantic_error(item, study_type.schema) for item in error.errors()]
        return None, schema_issues + issues
    if issues:
        return None, issues
    study = study.reconcile_overrides(overrides)
    return study, [*check_selections(study), *study_type.find_issues(study)]


def read_study_file(path: Path) -> tuple[dict[str, Any], yaml.Node]:
    """Return the unvalidated keys of a study file, and its YAML root node for line numbers."""
    with error_context(path):
        return _parse_yaml(read_text(path, _MAX_FILE_BYTES))


def _parse_yaml(text: str) -> tuple[dict[str, Any], yaml.Node]:
    text = text.replace("\N{NO-BREAK SPACE}", " ")  # common in text copied from a web page
    if text.lstrip().startswith("```"):
        raise InputError("line 1 is a Markdown code fence (```); remove the fences")
    try:
        raw_study, root_node = yaml.load(text, _YamlLoader), yaml.compose(text, _YamlLoader)
    except (yaml.YAMLError, ValueError) as error:
        mark = getattr(error, "problem_mark", None)
        location = f"line {mark.line + 1}: " if mark else ""
        message = getattr(error, "problem", None) or str(error).splitlines()[0]
        raise InputError(f"{location}not valid YAML: {message}") from None
    if raw_study is None or root_node is None:
        raise InputError("the file is empty")
    if not isinstance(raw_study, dict):
        raise InputError(f"a study is lines of `key: value`, got a {type(raw_study).__name__}")
    return raw_study, root_node


def _find_duplicate_keys(node: yaml.Node | None, key_path: KeyPath) -> list[ValidationIssue]:
    """Find duplicate keys in a study or its entries, of which YAML silently keeps the last."""
    if isinstance(node, yaml.SequenceNode) and len(key_path) == 1:
        children, duplicates = list(enumerate(node.value)), []
    elif isinstance(node, yaml.MappingNode) and len(key_path) <= 2:
        children = [(key.value, value) for key, value in node.value]
        duplicates = find_duplicates(str(key) for key, _ in children)
    else:
        return []
    issues: list[ValidationIssue] = [
        ((*key_path, key), "this key is given twice") for key in duplicates
    ]
    for key, child in children:
        issues += _find_duplicate_keys(child, (*key_path, key))
    return issues


def _find_line_number(node: yaml.Node | None, key_path: KeyPath) -> int:
    """Return the line of the deepest node on `key_path` that exists, or 0."""
    line_number = 0
    for step in key_path:
        if isinstance(node, yaml.MappingNode):
            node = {str(key.value): value for key, value in node.value}.get(str(step))
        elif isinstance(node, yaml.SequenceNode) and isinstance(step, int):
            node = node.value[step] if step < len(node.value) else None
        else:
            node = None
        if node:
            line_number = node.start_mark.line + 1
    return line_number


def _format_issue(line_number: int, key_path: KeyPath, message: str) -> str:
    """Format an issue, such as 'line 5, methods[0].m: ...'."""
    steps = (f"[{step}]" if isinstance(step, int) else f".{step}" for step in key_path)
    location = f"line {line_number}, " if line_number else ""
    return f"{location}{''.join(steps).lstrip('.')}: {message}"
