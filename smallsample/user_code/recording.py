"""Record the files and libraries that the user's code uses, through Python's audit events.

Compiled readers, subprocesses and environment variables raise no such event. Changes that arrive
by those routes are detected by calling the code again: see `pipeline.probe`.
"""

import ast
import importlib.util
import os
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache, cached_property
from pathlib import Path
from typing import Any
lazy from urllib.parse import unquote

from smallsample.bundled import PACKAGE
from smallsample.user_code.dependencies import (
    COMMON_DISTRIBUTIONS,
    Dependencies,
    build_modified_error,
    compute_fingerprint,
    compute_package_digest,
    find_sqlite_log,
    get_distribution_versions,
    is_file_fingerprint,
)
from smallsample.user_code.paths import (
    decode_module_name,
    get_working_directory,
    is_installed,
    is_user_file,
    make_absolute,
    make_relative,
)
from smallsample.user_code.result_digests import ResultRecorder
from smallsample.user_code.sandbox import ImportSandbox, get_module_location

# The version of one of these identifies its functions' behavior, so they are not the user's code.
LIBRARY_PACKAGES = {PACKAGE.name, *COMMON_DISTRIBUTIONS, *sys.stdlib_module_names}

_WRITE_FLAGS = os.O_WRONLY | os.O_TRUNC | os.O_APPEND | os.O_EXCL
_recorders: list[_Recorder] = []


@contextmanager
def record_dependencies(
    study_directory: Path, results: ResultRecorder | None = None
) -> Iterator[Dependencies]:
    """Yield a `Dependencies`, and fill it on exit with what sandboxed code used in the block.

    `results` receives the results of the user's functions. Raise InputError if a file changed
    after it was read, unless the code may have written it.
    """
    dependencies = Dependencies()
    recorder = _Recorder(study_directory, results or ResultRecorder())
    _recorders.append(recorder)
    try:
        yield dependencies
    finally:
        _recorders.remove(recorder)
    if recorder.sandboxes:
        recorder.export_to(dependencies)


@contextmanager
def suspend_recording() -> Iterator[None]:
    """Hide what the block reads from the enclosing `record_dependencies`."""
    suspended, _recorders[:] = list(_recorders), []
    try:
        yield
    finally:
        _recorders[:] = suspended


def snapshot_dependencies() -> Dependencies:
    """Return the files that the outermost `record_dependencies` has recorded so far."""
    recorder = _recorders[0]
    return Dependencies(
        {
            make_relative(path, recorder.working_directory): fingerprint
            for path, fingerprint in recorder.iter_inputs()
        }
    )


def create_sandbox(working_directory: Path, source_directories: list[Path]) -> ImportSandbox:
    """Return a new sandbox, which the active recorders observe."""
    sandbox = ImportSandbox(working_directory, source_directories)
    for recorder in _recorders:
        _install_audit_hook()  # only now, since it slows the process and cannot be removed
        recorder.sandboxes.add(sandbox)
    return sandbox


def is_recording() -> bool:
    """Return whether any recorder observes the results of the user's functions."""
    return bool(_recorders)


def report_load(key: object, reference: str, module_name: str) -> None:
    """Tell the recorders that `reference` was loaded from `module_name`, and gets the `key`."""
    for recorder in _recorders:
        recorder.handle_load(key, reference, module_name)


def report_result(key: object, result: object) -> None:
    """Tell the recorders that the function `key` has returned or raised `result`."""
    for recorder in _recorders:
        recorder.results.add_result(key, result)


@cache
def _install_audit_hook() -> None:
    def dispatch_event(event: str, arguments: tuple[Any, ...]) -> None:
        if ImportSandbox.active is not None:
            for recorder in _recorders:
                if event in recorder.handlers:
                    recorder.handle_event(event, arguments)

    sys.addaudithook(dispatch_event)


class _Recorder:
    """A handler of audit events that fingerprints each file just before its first read."""

    def __init__(self, study_directory: Path, results: ResultRecorder) -> None:
        self.study_directory = study_directory.absolute()
        self.results = results
        self.start_time = time.time()
        self.sandboxes: set[ImportSandbox] = set()
        self.read: dict[Path, str] = {}
        self.written: set[Path] = set()
        self.writable: set[Path] = set()  # opened in a way that may read or write
        self.created_directories: set[Path] = set()
        self.packages: set[str] = set()
        self.has_user_code = False
        self.handling_threads: set[int] = set()  # the threads whose events are the recorder's own
        self.handlers: dict[str, Callable[..., None]] = {
            "open": self._handle_open,
            "os.rename": lambda source, target, *_: self._record_written(source, target),
            "os.remove": lambda name, *_: self._record_written(name),
            "os.mkdir": self._handle_mkdir,
            "sqlite3.connect": self._handle_sqlite_connect,
            "ctypes.dlopen": self._record_writable,
            "subprocess.Popen": lambda program, argv, *_: self._record_writable(*argv),
        }

    @cached_property
    def working_directory(self) -> Path:
        return get_working_directory(self.study_directory)

    def handle_event(self, event: str, arguments: tuple[Any, ...]) -> None:
        if (thread := threading.get_ident()) in self.handling_threads:
            return
        self.handling_threads.add(thread)
        try:
            with suppress(OSError, ValueError):  # a bad path is for the user's call to report
                self.handlers[event](*arguments)
        finally:
            self.handling_threads.remove(thread)

    def handle_load(self, key: object, reference: str, module_name: str) -> None:
        """Record the files of a user's installed package, which can change within one version."""
        package = module_name.partition(".")[0]
        self.packages.add(package)
        if source_file := decode_module_name(module_name):
            locations: list[str | None] = [str(source_file)]
        elif package in LIBRARY_PACKAGES:
            return
        else:
            names = [name for name in list(sys.modules) if name.partition(".")[0] == package]
            locations = [get_module_location(sys.modules[name]) for name in names]
        self.has_user_code = True
        self.results.add_function(key, reference)
        for path in map(Path, filter(is_installed, filter(None, locations))):
            self.read.setdefault(path, compute_fingerprint(path))

    def _select_user_paths(self, *names: object) -> list[Path]:
        """Return the user's paths among `names`, which may also hold file descriptors."""
        texts = [os.fsdecode(item) for item in names if isinstance(item, str | bytes | os.PathLike)]
        paths = [make_absolute(text, Path.cwd()) for text in texts if not is_installed(text)]
        return [path for path in paths if is_user_file(path, self.working_directory)]

    def _handle_open(self, name: object, mode: str | None, flags: int) -> None:
        if flags & _WRITE_FLAGS:
            self._record_written(name)
        elif flags & os.O_RDWR:
            self._record_writable(name)
        elif isinstance(name, str) and Path(name).parent.name == "__pycache__":
            self._record_read(importlib.util.source_from_cache(name))
        else:
            self._record_read(name)

    def _handle_mkdir(self, name: object, *_: object) -> None:
        """Record a new directory, such as a temporary one. Nothing in it is an input."""
        self.created_directories.update(
            path for path in self._select_user_paths(name) if not path.exists()
        )

    def _handle_sqlite_connect(self, database: object) -> None:
        if isinstance(database, str) and database.startswith("file:"):
            database = unquote(database.removeprefix("file:").partition("?")[0])
        for path in self._select_user_paths(database):
            self._record_writable(path, *find_sqlite_log(path))

    def _record_written(self, *names: object) -> None:
        self.written.update(self._select_user_paths(*names))

    def _record_writable(self, *names: object) -> None:
        paths = list(filter(os.path.isfile, self._select_user_paths(*names)))
        self.writable.update(path for path in paths if path.suffix.lower() != ".py")
        self._record_read(*paths)

    def _record_read(self, *names: object) -> None:
        for path in self._select_user_paths(*names):
            if path in self.read or path.is_dir() or _is_library_initializing():
                continue
            self.read[path] = compute_fingerprint(path)
            if not is_file_fingerprint(self.read[path]):
                continue
            if path.suffix.lower() == ".py":
                self.has_user_code = True
                self.packages |= _list_imported_packages(path)
            elif self.has_user_code and self.start_time < path.stat().st_ctime <= time.time():
                self.written.add(path)  # by a subprocess, or by compiled code

    def iter_inputs(self) -> Iterator[tuple[Path, str]]:
        """Yield the path and the first fingerprint of each file that was read and not written."""
        for path, fingerprint in list(self.read.items()):
            if path not in self.written and self.created_directories.isdisjoint(path.parents):
                yield path, fingerprint

    def export_to(self, dependencies: Dependencies) -> None:
        """Add the recorded files and libraries to `dependencies`."""
        modified = []
        for path, fingerprint in self.iter_inputs():
            name = make_relative(path, self.working_directory)
            if compute_fingerprint(path) == fingerprint:
                dependencies.files[name] = fingerprint
            elif is_file_fingerprint(fingerprint) and path not in self.writable:
                modified.append(name)
        if modified:
            raise build_modified_error(modified)
        for sandbox in self.sandboxes:
            dependencies.host_path_modules |= {
                make_relative(path, self.working_directory): path.name
                for path in sandbox.host_path_modules
            }
        dependencies.libraries |= get_distribution_versions(self._find_libraries())
        if self.packages:
            dependencies.package_digest = compute_package_digest()

    def _find_libraries(self) -> set[str]:
        names = self.packages.union(*(sandbox.libraries for sandbox in self.sandboxes))
        user_modules = {name for sandbox in self.sandboxes for name in sandbox.modules}
        return (
            (names & sys.modules.keys()) - user_modules - sys.stdlib_module_names - {PACKAGE.name}
        )


def _is_library_initializing() -> bool:
    """Return whether the innermost module that is being imported belongs to a library.

    What it reads must not count, since a process that has preloaded the library does not read it.
    """
    frames = (frame for frame, _ in traceback.walk_stack(sys._getframe()))
    modules = (frame.f_globals for frame in frames if frame.f_code.co_name == "<module>")
    name = str(next(modules, {}).get("__name__"))
    return name.partition(".")[0] in LIBRARY_PACKAGES and not decode_module_name(name)


def _list_imported_packages(source: Path) -> set[str]:
    """Return the top-level packages that `source` imports. A repeated import raises no event."""
    try:
        tree = ast.parse(source.read_bytes())
    except SyntaxError, ValueError:
        return set()
    names = []
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
            names.append(node.module)
    return {name.partition(".")[0] for name in names}
