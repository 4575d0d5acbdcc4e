"""Compute digests of smallsample's code, so that an edit re-runs only the jobs that import it."""

import ast
import hashlib
import re
import sys
from collections.abc import Sequence
from functools import cache
from pathlib import Path

from smallsample.bundled import PACKAGE
from smallsample.user_code.dependencies import COMMON_DISTRIBUTIONS, get_installed_version

# An import statement, as ruff formats it. Parsing whole files would dominate an unchanged run.
_IMPORT_PATTERN = re.compile(
    r"\n *(?P<lazy>lazy )?(?:from (?P<module>[\w.]+) )?import "
    r"(?:\((?P<block>[^)]*)\)|(?P<line>[\w.]+(?: as \w+)?(?:, [\w.]+(?: as \w+)?)*)(?= *[#\r\n]))"
)
_ALIAS_PATTERN = re.compile(r"#.*|([\w.]+)(?: as (\w+))?")


@cache
def _read_source(path: Path) -> bytes:
    return path.read_bytes()


@cache
def _parse_imports(path: Path) -> tuple[list[str], dict[str, str]]:
    """Return the dotted names that `path` may import, and the source of each lazy re-export.

    A lazy re-export is a `lazy from` import in an `__init__.py` that the file itself does not use.
    It is executed only for code that imports that name. The package has no relative imports.
    """
    source = _read_source(path)
    is_package = path.name == "__init__.py"
    nodes = ast.walk(ast.parse(source)) if is_package else ()
    used_names = {node.id for node in nodes if isinstance(node, ast.Name)}
    imports: list[str] = []
    reexports: dict[str, str] = {}
    for match in _IMPORT_PATTERN.finditer(f"\n{source.decode()}\n"):
        prefix = f"{match['module']}." if match["module"] else ""
        for name, alias in _ALIAS_PATTERN.findall(match["block"] or match["line"]):
            if (
                name
                and prefix
                and is_package
                and match["lazy"]
                and (alias or name) not in used_names
            ):
                reexports[alias or name] = prefix + name
            elif name:
                imports.append(prefix + name)
    return imports, reexports


@cache
def _find_module_files(dotted_name: str) -> list[Path]:
    """Return the package's files that importing `dotted_name` executes."""
    parent, _, name = dotted_name.rpartition(".")
    files = _find_module_files(parent) if parent else []
    if not files or files[-1].name == "__init__.py":
        location = PACKAGE.parent.joinpath(*dotted_name.split("."))
        for path in (location / "__init__.py", location.with_name(f"{name}.py")):
            if path.is_file():
                return [*files, path]
        if files and (source := _parse_imports(files[-1])[1].get(name)):
            return files + _find_module_files(source)
    return files


@cache
def _resolve_imports(path: Path) -> tuple[list[Path], set[str]]:
    """Return the package's files, and the libraries, that `path` imports directly."""
    names = _parse_imports(path)[0]
    packages = [name.partition(".")[0] for name in names]
    files = dict.fromkeys(
        file
        for name, package in zip(names, packages, strict=True)
        if package == PACKAGE.name
        for file in _find_module_files(name)
    )
    return list(files), set(packages) - sys.stdlib_module_names - {PACKAGE.name}


@cache
def _get_library_version(import_name: str) -> str:
    return get_installed_version(COMMON_DISTRIBUTIONS.get(import_name, import_name))


def find_sources(script: Path, modules: Sequence[str] = ()) -> tuple[list[Path], dict[str, str]]:
    """Return the files that `script` and `modules` import transitively, and library versions."""
    module_files = [path for module in modules for path in _find_module_files(module)]
    files = list(dict.fromkeys([script, *module_files]))
    visited = set(files)
    libraries: set[str] = set()
    for file in files:
        imported_files, imported_libraries = _resolve_imports(file)
        files += [path for path in imported_files if path not in visited]
        visited.update(imported_files)
        libraries |= imported_libraries
    return files, {name: _get_library_version(name) for name in sorted(libraries)}


@cache
def compute_code_digest(
    script: Path, modules: Sequence[str] = (), data_files: Sequence[Path] = ()
) -> str:
    """Return a digest of the result of `find_sources`, and of the package's `data_files`."""
    files, versions = find_sources(script, modules)
    contents = [_read_source(path) for path in [*files, *data_files]]
    return hashlib.sha256(b"\0".join([*contents, repr(versions).encode()])).hexdigest()


def compute_environment_digest() -> str:
    """Return a digest of the versions of Python and of all installed distributions."""
    # The name of a .dist-info directory includes the version.
    names = {path.name for directory in sys.path for path in Path(directory).glob("*.dist-info")}
    return hashlib.sha256(repr([sys.version_info, sorted(names)]).encode()).hexdigest()[:16]
