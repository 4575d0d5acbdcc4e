"""Digests of the first results of the user's functions, which a later call must reproduce."""

import dataclasses
import hashlib
import numbers
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from types import SimpleNamespace
from typing import Any, NamedTuple

lazy import numpy as np

_MAX_RESULT_COUNT = 256  # per function
_MAX_RECORDING_SECONDS = 0.5  # from a function's first result
_MAX_DEPTH = 6


class ResultDigest(NamedTuple):
    """The digest of the first `result_count` results of the function `reference`."""

    reference: str
    result_count: int
    digest: str


def serialize_result(value: Any, depth: int = _MAX_DEPTH) -> Iterator[bytes]:
    """Yield the numbers and strings in `value`. Other objects, such as models, yield nothing.

    Floats are rounded to single precision, since processors differ in the last bits.
    """
    if isinstance(value, BaseException):
        yield type(value).__name__.encode()
    elif isinstance(value, str | bytes | numbers.Integral):
        yield repr(value).encode()
    elif not depth or isinstance(value, type):
        return
    elif isinstance(value, numbers.Real) or hasattr(value, "__array__"):
        array = np.asarray(value)
        if array.dtype.kind == "O":
            yield from serialize_result(array.tolist(), depth - 1)
        elif array.dtype.kind == "f":
            with np.errstate(all="ignore"):
                yield np.where(np.isnan(array), np.nan, array).astype(np.float32).tobytes()
        elif array.dtype.kind == "T":  # the buffer of variable-width strings holds addresses
            yield repr(array.tolist()).encode()
        else:
            yield array.tobytes()
    else:
        for item in _list_items(value):
            yield from serialize_result(item, depth - 1)


def _list_items(value: Any) -> Sequence[Any]:
    if isinstance(value, list | tuple):
        return value
    if isinstance(value, SimpleNamespace):
        value = vars(value)
    if isinstance(value, Mapping):
        return [value[key] for key in sorted(value, key=str)]
    if dataclasses.is_dataclass(value):
        return [getattr(value, field.name) for field in dataclasses.fields(value)]
    return []


class _FunctionLog:
    """The running digest of one function's results."""

    def __init__(self, reference: str) -> None:
        self.reference = reference
        self.result_count = 0
        self.first_result_time = 0.0
        self.is_closed = False
        self._hash = hashlib.sha256()

    def add_result(self, result: object) -> None:
        parts: list[bytes] = []
        with suppress(Exception):  # an invalid result is for the caller to report
            parts += serialize_result(result)
        if parts:
            self._hash.update(b"\0".join([*parts, b""]))
            self.result_count += 1
            self.first_result_time = self.first_result_time or time.monotonic()

    def get_digest(self) -> ResultDigest:
        return ResultDigest(self.reference, self.result_count, self._hash.hexdigest())


class ResultRecorder:
    """Digest the first results of each function, identified by the order of loading."""

    def __init__(self) -> None:
        self._logs: dict[object, _FunctionLog] = {}

    def add_function(self, key: object, reference: str) -> None:
        """Start to record the results that are reported with `key`."""
        self._logs[key] = _FunctionLog(reference)

    def add_result(self, key: object, result: object) -> None:
        """Add `result`, a return value or an exception, unless enough have been recorded."""
        log = self._logs.get(key)
        if log is not None and not log.is_closed:
            log.add_result(result)
            log.is_closed = log.result_count > 0 and self._is_complete(log)

    def _is_complete(self, log: _FunctionLog) -> bool:
        elapsed_seconds = time.monotonic() - log.first_result_time
        return log.result_count >= _MAX_RESULT_COUNT or elapsed_seconds > _MAX_RECORDING_SECONDS

    def get_digests(self) -> list[ResultDigest]:
        """Return the digest of each function."""
        return [log.get_digest() for log in self._logs.values()]


class ResultChecker(ResultRecorder):
    """Compare results with `expected`, and call `conclude` as soon as the outcome is known.

    `conclude` receives the reference of the first function that differs, or None.
    """

    def __init__(
        self, expected: Sequence[ResultDigest], conclude: Callable[[str | None], object]
    ) -> None:
        super().__init__()
        self._expected = expected
        self._conclude = conclude
        self._remaining_count = sum(digest.result_count > 0 for digest in expected)

    def _is_complete(self, log: _FunctionLog) -> bool:
        index = list(self._logs.values()).index(log)
        expected = self._expected[index] if index < len(self._expected) else None
        if expected and log.result_count < expected.result_count:
            return False
        self._remaining_count -= 1
        if not expected or log.get_digest().digest != expected.digest:
            self._conclude(log.reference)
        elif not self._remaining_count:
            self._conclude(None)
        return True
