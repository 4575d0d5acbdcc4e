"""Load the user's data generator, methods and metrics, and call them on batches of repeats."""

import inspect
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from smallsample.errors import InputError
from smallsample.studies.simulation.copying import copy_value
from smallsample.user_code.loading import UserFunction, load_function
from smallsample.user_code.recording import is_recording
from smallsample.user_code.sandbox import ImportSandbox

_ADDRESS_PATTERN = re.compile(r" at 0x[0-9a-fA-F]+")
_MAX_MESSAGE_LENGTH = 300


def format_exception(error: BaseException) -> str:
    """Format `error` on one line, without the addresses and paths that vary between runs."""
    message = " ".join(f"{type(error).__name__}: {error}".split()).removesuffix(":")
    message = _ADDRESS_PATTERN.sub("", message).replace(f"{Path.cwd()}/", "")
    return message[:_MAX_MESSAGE_LENGTH].encode(errors="replace").decode()


class FunctionLoader:
    """A loader that executes each source once, so that its functions share its classes."""

    def __init__(self, study_directory: Path) -> None:
        self._study_directory = study_directory
        self._first_functions: dict[str, UserFunction] = {}
        self._has_host_functions = False

    def load(self, reference: Any) -> BatchFunction:
        """Load the function for `reference`, which may be the function itself."""
        if callable(reference):
            self._has_host_functions = True
            return BatchFunction(reference)
        source, _, name = reference.rpartition(":")
        if source in self._first_functions:
            return BatchFunction(self._first_functions[source].load_sibling(name))
        self._first_functions[source] = load_function(reference, self._study_directory)
        return BatchFunction(self._first_functions[source])

    def activate_shared_sandbox(self) -> AbstractContextManager[None]:
        """Activate the sandbox if all functions share one, so that no batch has to."""
        functions = list(self._first_functions.values())
        is_shared = len(functions) == 1 and not self._has_host_functions
        return _activate_sandbox(functions[0]) if is_shared else nullcontext()


def _activate_sandbox(function: Callable[..., Any]) -> AbstractContextManager[None]:
    if isinstance(function, UserFunction) and ImportSandbox.active is not function.sandbox:
        return function.sandbox.activate()
    return nullcontext()


class BatchFunction:
    """A function of the user's, whose sandbox is activated once for a batch of calls."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        try:
            self.signature: inspect.Signature | None = inspect.signature(self._function)
        except TypeError, ValueError:  # some compiled functions have none
            self.signature = None

    def run[Result](
        self, loop: Callable[[Callable[..., Any]], Result], keywords: Mapping[str, Any]
    ) -> Result:
        """Call `loop` with the function, to which `keywords` are bound."""
        function = self._function
        if isinstance(function, UserFunction) and not is_recording():
            function = function.__wrapped__  # saves a microsecond per call
        if keywords:
            function = partial(function, **copy_value(dict(keywords)))
        with _activate_sandbox(self._function), np.errstate(all="ignore"):
            return loop(function)

    def validate_call(self, positional: Sequence[str], keywords: Iterable[str]) -> None:
        """Raise InputError unless the function takes the `positional` and `keywords` arguments."""
        keywords = list(keywords)
        try:
            if self.signature is not None:
                self.signature.bind(*positional, **dict.fromkeys(keywords))
        except TypeError as error:
            call = ", ".join([*positional, *(f"{keyword}=..." for keyword in keywords)])
            raise InputError(f"cannot call it as ({call}): {error}") from None
