"""Record the versions that a run used, and describe how those of two runs differ."""

import importlib.metadata
import platform
import sys
import sysconfig
from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import cache

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from smallsample.user_code.dependencies import ABSENT, get_installed_version

# Increment REVISION whenever smallsample itself gives other numbers or tables for a study.
REVISION_KEY = "smallsample-revision"
REVISION = 6
LAYOUT_REVISION = 6  # the first in which tables and rankings have their current layout
# (revision, study kind, description)
_RESULT_CHANGES = [
    (2, "calibration", "the default model of the learnt prior changed, and so do the learnt rows"),
    (4, "classifiers", "SmoothedTreeClassifier has another default shrinkage, and soft thresholds"),
    (4, "classifiers", "an MEstimateEncoder's output of log-odds is fed on as it is"),
    (4, "unseen", "a smoother of your own gets the counts of a Zipf distribution shuffled"),
    (
        5,
        "calibration",
        "the samples are now drawn by inversion, the same on every NumPy, so all rows change",
    ),
    (6, "unseen", "a built-in method keeps no mass for a further type if a sample has every type"),
]
_NUMERICAL_PACKAGES = ["smallsample", "numpy", "scipy", "python", "pandas"]


def format_requirements(distributions: Iterable[str] = (), uses_conda: bool = False) -> str:
    """Return a requirements file that pins smallsample, `distributions` and their dependencies.

    With `uses_conda`, Snakemake's environment follows the job's on `sys.path`. Only smallsample and
    `distributions` are then looked up there, since its other versions may conflict.
    """
    pins = _resolve_versions(["smallsample", *distributions], uses_conda)
    lines = [
        # pip cannot install these three, so they are comments.
        f"# python=={platform.python_version()}",
        f"# smallsample=={pins.pop('smallsample')}",
        f"# {REVISION_KEY}=={REVISION}",
        *(f"{name}=={version}" for name, version in sorted(pins.items())),
    ]
    return "\n".join(lines) + "\n"


def parse_requirements(text: str) -> dict[str, str]:
    """Return the version of each name in the result of `format_requirements`."""
    pins = (line.removeprefix("# ").partition("==") for line in text.splitlines())
    return {name: version for name, _, version in pins if version}


def get_revision(versions: Mapping[str, str]) -> int:
    """Return the revision in `versions`. Revision 1 did not record itself."""
    revision = str(versions.get(REVISION_KEY, ""))
    return int(revision) if revision.isdecimal() else 1


def list_differences(
    old_versions: Mapping[str, str], new_versions: Mapping[str, str]
) -> list[tuple[str, str, str]]:
    """List each name with its two versions, starting with those most likely to affect results."""
    old, new = _merge_revision(old_versions), _merge_revision(new_versions)
    return [
        (name, old[name], new[name])
        for name in dict.fromkeys([*_NUMERICAL_PACKAGES, *old])
        if name in old and name in new and old[name] != new[name]
    ]


def describe_differences(
    old_versions: Mapping[str, str], new_versions: Mapping[str, str]
) -> list[str]:
    """Describe each result of `list_differences`."""
    differences = list_differences(old_versions, new_versions)
    return [f"{name} was {old} and is {new}" for name, old, new in differences]


def list_changes_since(versions: Mapping[str, str], study_kind: str) -> list[str]:
    """Describe how smallsample has changed the results of `study_kind` since `versions`."""
    return [
        description
        for revision, kind, description in _RESULT_CHANGES
        if revision > get_revision(versions) and kind == study_kind
    ]


def _merge_revision(versions: Mapping[str, str]) -> dict[str, str]:
    """Return `versions` with the revision as a part of smallsample's version."""
    merged = {name: version for name, version in versions.items() if name != REVISION_KEY}
    version = versions.get("smallsample", "unknown")
    return merged | {"smallsample": f"{version} (revision {get_revision(versions)})"}


def _resolve_versions(distributions: list[str], uses_conda: bool) -> dict[str, str]:
    """Return the installed versions of `distributions` and of their transitive dependencies."""
    versions: dict[str, str] = {}
    queue: list[tuple[str, str]] = [(canonicalize_name(name), "") for name in distributions]
    roots, environment_path = (
        set(queue),
        [sysconfig.get_path(key) for key in ("purelib", "platlib")],
    )
    for name, extra in queue:
        is_optional = uses_conda and (name, extra) not in roots
        if is_optional and get_installed_version(name, environment_path) == ABSENT:
            continue
        with suppress(importlib.metadata.PackageNotFoundError):
            versions[name], requirements = _read_metadata(name, extra, tuple(sys.path))
            queue += [requirement for requirement in requirements if requirement not in queue]
    return versions


@cache
def _read_metadata(
    distribution: str, extra: str, search_path: tuple[str, ...]
) -> tuple[str, list[tuple[str, str]]]:
    """Return the version of `distribution`, and its requirements for `extra` as (name, extra)."""
    match = next(
        iter(importlib.metadata.distributions(name=distribution, path=[*search_path])), None
    )
    if match is None:
        raise importlib.metadata.PackageNotFoundError(distribution)
    metadata = match.metadata
    requirements: list[tuple[str, str]] = []
    for line in metadata.get_all("Requires-Dist") or []:
        if not extra and "extra" in line.partition(";")[2]:
            continue
        requirement = Requirement(line)
        if requirement.marker is None or requirement.marker.evaluate({"extra": extra}):
            name = canonicalize_name(requirement.name)
            requirements += [(name, required_extra) for required_extra in ["", *requirement.extras]]
    return metadata["Version"], requirements
