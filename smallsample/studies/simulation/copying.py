"""Fast copies of the values that pass between the user's functions, which may modify them."""

import copy
from typing import Any

import numpy as np

_IMMUTABLE_TYPES = frozenset(
    {type(None), bool, int, float, complex, str, bytes, *np.sctypeDict.values()} - {np.void}
)


def copy_value(value: Any, copy_objects: bool = False) -> Any:
    """Copy the arrays, frames and built-in containers in `value`.

    Other objects are shared, unless `copy_objects` is set and they support `copy.deepcopy`.
    """
    value_type = type(value)
    if value_type in _IMMUTABLE_TYPES:
        return value
    if value_type is np.ndarray:
        return value.copy("K")
    if value_type is dict:
        if _IMMUTABLE_TYPES.issuperset(map(type, value.values())):
            return value.copy()
        return {key: copy_value(item, copy_objects) for key, item in value.items()}
    if value_type is tuple or value_type is list:
        if _IMMUTABLE_TYPES.issuperset(map(type, value)):
            return value[:]
        return value_type([copy_value(item, copy_objects) for item in value])
    if hasattr(value_type, "iloc"):  # pandas copies on write
        return value.copy(deep=False)
    try:
        return copy.deepcopy(value) if copy_objects else value
    except Exception:  # any error of the object's own `__reduce__` or `__deepcopy__`
        return value
