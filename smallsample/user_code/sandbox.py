"""Isolate the working directory, `sys.path` and modules that the user's code runs with.

The host is the process that calls the user's code. This is import isolation, not security.
"""

# Paths are plain strings here: each load inspects thousands, and links must keep their names.
# ruff: noqa: PTH100, PTH117, PTH120

import os
import sys
import threading
import traceback
from collections.abc import Iterator, Sequence
from contextlib import chdir, contextmanager, suppress
from importlib.machinery import EXTENSION_SUFFIXES, ModuleSpec, SourceFileLoader
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any, ClassVar

from smallsample.user_code.paths import is_installed

_MAIN_MODULE_NAMES = ("__main__", "__mp_main__")  # multiprocessing adds the second as an alias
_ACTIVATION_LOCK = threading.RLock()  # a process has one working directory
_library_modules: dict[str, ModuleType] = {}  # cache of the modules known to be installed


def get_module_location(module: object) -> str | None:
    """Return a module's file, or a namespace package's directory, without loading a lazy module."""
    if not issubclass(type(module), ModuleType):
        return None
    namespace = object.__getattribute__(module, "__dict__")
    location = namespace.get("__file__")
    if location is None:
        with suppress(KeyError, TypeError):  # a namespace package whose parent was removed
            location = next(iter(namespace.get("__path__", ())), None)
    return location if isinstance(location, str) and os.path.isabs(location) else None


def _find_local_modules() -> set[str]:
    """Return the names of the loaded modules that belong to no installed library.

    Packages with extension modules are excluded, because they cannot be loaded twice.
    """
    locations = {}
    for name, module in list(sys.modules.items()):
        if _library_modules.get(name) is not module and (location := get_module_location(module)):
            if is_installed(location):
                _library_modules[name] = module
            else:
                locations[name] = location
    shared_packages = set(_MAIN_MODULE_NAMES) | {
        name.partition(".")[0]
        for name, location in locations.items()
        if location.endswith(tuple(EXTENSION_SUFFIXES))
    }
    return {name for name in locations if name.partition(".")[0] not in shared_packages}


def _get_import_state() -> tuple[int, str]:
    """Return a value that changes with any import, at far less cost than `_find_local_modules`."""
    return len(sys.modules), next(reversed(sys.modules))


def _get_joblib_executor() -> Any:
    """Return the process pool that joblib keeps between calls, or None."""
    return getattr(sys.modules.get("joblib.externals.loky.reusable_executor"), "_executor", None)


@contextmanager
def _hide_main_module() -> Iterator[None]:
    """Replace `__main__` with an empty module.

    The start methods forkserver and spawn execute the `__main__` file in each worker. A Snakemake
    script has no `if __name__ == "__main__"` guard, so each worker would start the job again.
    """
    host_main, placeholder = sys.modules["__main__"], ModuleType("__main__")
    sys.modules["__main__"] = placeholder
    try:
        yield
    finally:
        for name in _MAIN_MODULE_NAMES:
            if sys.modules.get(name) is placeholder:
                sys.modules[name] = host_main


class SourceOnlyLoader(SourceFileLoader):
    """A loader that ignores bytecode, whose check by size and mtime can miss an edit."""

    def get_code(self, fullname: str) -> CodeType:
        """Compile the source file."""
        return self.source_to_code(self.get_data(self.path), self.path)


class ImportSandbox:
    """The import state of one piece of the user's code. The host's is restored between calls.

    Installed libraries are shared with the host, and come first on `sys.path`. They are followed
    by `source_directories`, `working_directory`, and the rest of the host's `sys.path`.

    Attributes
    ----------
    modules
        The user's modules, which are in `sys.modules` only while the sandbox is active.
    libraries
        The top-level names of the libraries that this code was the first to import.
    host_path_modules
        The locations of the modules that were found only through the host's `sys.path`.
    """

    active: ClassVar[ImportSandbox | None] = None

    def __init__(self, working_directory: Path, source_directories: Sequence[Path]) -> None:
        self.working_directory = working_directory
        self.modules: dict[str, ModuleType] = {}
        self.libraries: set[str] = set()
        self.host_path_modules: set[Path] = set()

        user_path = list(dict.fromkeys(map(str, [*source_directories, working_directory])))
        host_path = [os.path.abspath(entry) for entry in sys.path]
        self._host_directories = [
            entry for entry in host_path if not is_installed(entry) and entry not in user_path
        ]
        self._host_modules: set[str] = set()
        self._import_state_at_exit: tuple[int, str] | None = None
        self._joblib_executor: Any = None
        self._sys_attributes: dict[str, object] = {
            "path": [*filter(is_installed, host_path), *user_path, *self._host_directories],
            "path_importer_cache": {},
            "dont_write_bytecode": True,
        }

    @contextmanager
    def activate(self) -> Iterator[None]:
        """Run the block with this sandbox's working directory, `sys.path` and modules."""
        with (
            _ACTIVATION_LOCK,
            self._isolate_joblib_workers(),
            chdir(self.working_directory),
            _hide_main_module(),
            self._swap_sys_attributes(),
            self._swap_modules(),
        ):
            outer_sandbox, ImportSandbox.active = ImportSandbox.active, self
            sys.meta_path.insert(0, self)
            try:
                yield
            finally:
                sys.meta_path.remove(self)
                ImportSandbox.active = outer_sandbox

    @contextmanager
    def _isolate_joblib_workers(self) -> Iterator[None]:
        """Stop joblib workers that other code started, since they hold that code's modules.

        joblib starts new workers on demand.
        """
        executor = _get_joblib_executor()
        if executor is not None and executor is not self._joblib_executor:
            executor.shutdown(wait=True)
        try:
            yield
        finally:
            self._joblib_executor = _get_joblib_executor()

    @contextmanager
    def _swap_sys_attributes(self) -> Iterator[None]:
        host_attributes = {name: vars(sys)[name] for name in self._sys_attributes}
        vars(sys).update(self._sys_attributes)
        try:
            yield
        finally:
            self._sys_attributes = {name: vars(sys)[name] for name in host_attributes}
            vars(sys).update(host_attributes)

    @contextmanager
    def _swap_modules(self) -> Iterator[None]:
        if self._import_state_at_exit != _get_import_state():
            self._host_modules = _find_local_modules()
        hidden_names = {*self._host_modules, *self.modules} & sys.modules.keys()
        hidden_modules = {name: sys.modules.pop(name) for name in hidden_names}
        sys.modules.update(self.modules)
        import_state_at_entry = _get_import_state()
        try:
            yield
        finally:
            if import_state_at_entry == _get_import_state():
                names = self.modules.keys() & sys.modules.keys()
            else:
                names = _find_local_modules()
            self.modules = {name: sys.modules.pop(name) for name in names}
            sys.modules.update(hidden_modules)
            self._import_state_at_exit = _get_import_state()

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        """Find a module with the other meta path finders, but load the user's from source."""
        specs = (
            finder.find_spec(name, path, target)
            for finder in list(sys.meta_path)
            if not isinstance(finder, ImportSandbox) and hasattr(finder, "find_spec")
        )
        spec = next(filter(None, specs), None)
        if spec is None:
            return None
        location = next(iter(spec.submodule_search_locations or ()), spec.origin)
        if location is None or not os.path.isabs(location) or is_installed(location):
            if not _is_library_loading():
                self.libraries.add(name.partition(".")[0])
            return spec
        if type(spec.loader) is SourceFileLoader:
            spec.loader = SourceOnlyLoader(name, spec.loader.path)
        user_path = {
            os.path.abspath(entry) for entry in sys.path if entry not in self._host_directories
        }
        if path is None and os.path.abspath(os.path.dirname(location)) not in user_path:
            self.host_path_modules.add(Path(os.path.abspath(location)))
        return spec


def _is_library_loading() -> bool:
    """Return whether the innermost module that is being imported is an installed library.

    What such a library imports depends on which modules the process has already loaded, and on
    optional packages, so it is not a dependency of the user's code.
    """
    for frame, _ in traceback.walk_stack(None):
        if frame.f_code.co_name == "<module>":
            is_script = frame.f_globals.get("__name__", "__main__") in _MAIN_MODULE_NAMES
            return not is_script and is_installed(frame.f_code.co_filename)
    return False
