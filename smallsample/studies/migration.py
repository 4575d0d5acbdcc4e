"""Versions of the study file's format."""

from collections.abc import Mapping
from typing import Any

from smallsample.studies.sweeps import is_sweep
from smallsample.studies.validation import iter_entries

# In version 1, these study types passed a list whole to the user's function. Version 2 sweeps it.
_KINDS_WITHOUT_SWEEPS = ("calibration", "unseen", "classifiers")


def migrate_study(raw_study: Mapping[str, Any]) -> dict[str, Any]:
    """Return the unvalidated keys of a study in the current format.

    A study without `format_version` is current. The result has version 2 only if version 1 would
    read it differently, so that its stored copy keeps its meaning.
    """
    keys = dict(raw_study)
    if str(keys.get("kind")).lower() not in _KINDS_WITHOUT_SWEEPS:
        return keys
    custom_methods = {
        index: method
        for index, method in iter_entries(keys, "methods")
        if ":" in str(method.get("estimator")) and any(map(is_sweep, method.values()))
    }
    if custom_methods and keys.get("format_version") == 1:
        keys["format_version"], keys["methods"] = 2, list(keys["methods"])
        for index, method in custom_methods.items():
            keys["methods"][index] = {
                key: [value] if is_sweep(value) else value for key, value in method.items()
            }
    return {"format_version": 2} | keys if custom_methods else keys
