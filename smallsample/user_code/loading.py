"""Resolve a study's references to functions ('file.py:name', 'module:name') and to data files."""

import importlib
import inspect
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType
from typing import Any

from smallsample.errors import InputError, build_unknown_name_error, format_error
from smallsample.user_code.paths import (
    encode_module_name,
    get_working_directory,
    is_user_file,
    make_absolute,
)
from smallsample.user_code.recording import create_sandbox, report_load, report_result
from smallsample.user_code.sandbox import ImportSandbox


class UserFunction:
    """A wrapper that keeps the signature of `function`, and runs each call in `sandbox`.

    A job's probe digests the results under `key`. By default that is the key of the first function
    that was loaded in `sandbox`, so a closure over that function counts as the function.
    """

    def __init__(
        self,
        function: Callable[..., Any],
        sandbox: ImportSandbox,
        module: ModuleType | None = None,
        source: str = "",
        key: object = None,
    ) -> None:
        self.__wrapped__ = function
        self.sandbox = sandbox
        self._module = module
        self._source = source
        self._key = key or sandbox

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        """Call the function. In a loop, activate the sandbox once beforehand, which is faster."""
        if ImportSandbox.active is not self.sandbox:
            with self.sandbox.activate():
                return self(*args, **kwargs)
        try:
            result = self.__wrapped__(*args, **kwargs)
        except Exception as error:
            report_result(self._key, error)
            raise
        report_result(self._key, result)
        return result

    def load_sibling(self, name: str) -> UserFunction:
        """Return the function `name` of the same loaded module, which shares its classes."""
        assert self._module is not None
        return _get_function(self._module, self._source, name, self.sandbox, key=object())


def is_file_reference(reference: str) -> bool:
    """Return whether `reference` has the form 'file.py:name' rather than 'module:name'."""
    return reference.rpartition(":")[0].lower().endswith(".py")


def resolve_function(
    reference: str | Callable[..., Any],
    study_directory: Path,
    built_in_functions: Mapping[str, Callable[..., Any]],
) -> Callable[..., Any]:
    """Return the function for `reference`: a callable, a built-in's name, or the user's code."""
    if not isinstance(reference, str):
        return reference
    if reference in built_in_functions:
        return built_in_functions[reference]
    return load_function(reference, study_directory)


def load_function(reference: str, study_directory: Path) -> UserFunction:
    """Load 'file.py:name' or 'module:name' from its current source, in a new sandbox."""
    source, _, name = reference.rpartition(":")
    working_directory = get_working_directory(study_directory)
    file = make_absolute(source, working_directory) if is_file_reference(reference) else None
    sandbox = create_sandbox(working_directory, [file.parent] if file else [])
    with _convert_load_errors(source), sandbox.activate():
        module = _execute_file(file) if file else importlib.import_module(source)
    return _get_function(module, source, name, sandbox, key=sandbox)


@contextmanager
def _convert_load_errors(source: str) -> Iterator[None]:
    try:
        yield
    except (Exception, SystemExit) as error:
        raise InputError(f"cannot load {source}: {format_error(error)}") from None


def _get_function(
    module: ModuleType, source: str, name: str, sandbox: ImportSandbox, key: object
) -> UserFunction:
    with _convert_load_errors(source), sandbox.activate():
        function = getattr(module, name, None)
        report_load(key, f"{source}:{name}", module.__name__)
    if not callable(function):
        choices = [choice for choice, value in vars(module).items() if inspect.isfunction(value)]
        raise build_unknown_name_error(f"function of {source},", name, choices or ["(it has none)"])
    return UserFunction(function, sandbox, module, source, key)


def _execute_file(path: Path) -> ModuleType:
    """Execute `path` as a module, under a name that worker processes can import."""
    module = ModuleType(encode_module_name(path))
    module.__file__ = str(path)
    module.__package__ = ""  # a relative import must not resolve into smallsample
    sys.modules[module.__name__] = module
    exec(compile(path.read_bytes(), path, "exec"), module.__dict__)
    return module


def track_data_file(name: str, working_directory: Path) -> Path:
    """Return the absolute path of a study's data file, and record it as a dependency.

    The file is opened in a sandbox, where an enclosing `record_dependencies` observes it.
    """
    path = make_absolute(name, working_directory)
    if not is_user_file(path, working_directory):
        raise InputError(
            "files in system, library and hidden directories are not tracked; "
            "copy it into the study's directory"
        )
    if not path.is_file():
        raise InputError("no such file")
    with create_sandbox(working_directory, []).activate():
        path.open("rb").close()
    return path
