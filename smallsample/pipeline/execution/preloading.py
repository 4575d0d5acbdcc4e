"""Choose the modules that the worker imports once, so that its jobs do not import them."""

import ast
import importlib
import os
import sys
import tempfile
from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from pathlib import Path

lazy from smallsample.plotting.charts import LineChart, Panel, Series
lazy from smallsample.plotting.customization import FigureStyle
lazy from smallsample.plotting.saving import save_chart

# A process can fork safely after it has imported these, which is not true of Polars, for example.
_FORK_SAFE_PACKAGES = {"smallsample", "numpy", "scipy", "pandas", "pyarrow", "sklearn"}


@cache
def list_script_imports(script: Path) -> list[str]:
    """Return the fork-safe modules that `script` imports at its top level, and not lazily."""
    names: list[str] = []
    for node in ast.parse(script.read_bytes()).body:
        if isinstance(node, ast.Import) and not node.is_lazy:
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom) and node.module and not node.is_lazy:
            names.append(node.module)
    return [name for name in names if name.partition(".")[0] in _FORK_SAFE_PACKAGES]


def list_new_imports(module_count: int) -> list[str]:
    """Return the fork-safe modules that this process imported after its first `module_count`.

    A user's module is never listed, since its file is outside the package that its name suggests.
    Nor is scikit-learn's `experimental`, whose import changes other modules.
    """
    names = []
    for name, module in list(sys.modules.items())[module_count:]:
        package = name.partition(".")[0]
        if package not in _FORK_SAFE_PACKAGES or ".experimental" in name:
            continue
        directories = getattr(sys.modules.get(package), "__path__", [])
        prefixes = tuple(f"{directory}{os.sep}" for directory in directories)
        if str(getattr(module, "__file__", "")).startswith(prefixes):
            names.append(name)
    return names


def import_modules(names: Iterable[str]) -> None:
    """Import `names`. A failure is ignored, because the job repeats the import and reports it."""
    for name in names:
        with suppress(Exception):
            importlib.import_module(name)


def preload_reporting() -> None:
    """Load what every study's tables and figures need. Drawing a chart loads fonts and backends."""
    import_modules(["pandas", "pyarrow.parquet", "scipy.special"])
    panel = Panel([Series.with_markers("p_d", [0, 1], [0, 1])])
    with tempfile.TemporaryDirectory() as directory:
        paths = [Path(directory, name) for name in ("chart.png", "chart.pdf")]
        save_chart(LineChart("x", "y", [panel], labels={"x": "x"}), paths, FigureStyle(width=2))
