"""Each layer of the package imports only itself and lower layers."""

import ast

import pytest
from helpers import ROOT

PACKAGE = ROOT / "smallsample"
NUMERICAL_LAYERS = ["utils", "estimators", "experiment", "rates", "bayes", "unseen", "ranking"]
LAYERS = [
    *["errors", "bundled", *NUMERICAL_LAYERS, "sklearn", "io", "plotting", "reporting"],
    *["user_code", "studies", "pipeline", "cli"],
]


def iter_import_nodes(layer):
    """Yield the import statements of the module or package `layer`, which must exist."""
    paths = [*PACKAGE.glob(f"{layer}.py"), *PACKAGE.glob(f"{layer}/**/*.py")]
    assert paths, f"smallsample has no layer {layer}"
    for path in paths:
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import | ast.ImportFrom):
                yield node


def iter_imported_names(layer):
    for node in iter_import_nodes(layer):
        prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
        yield from (prefix + alias.name for alias in node.names)


def test_layers_list_every_top_level_module():
    paths = [*PACKAGE.glob("*.py"), *(path.parent for path in PACKAGE.glob("*/__init__.py"))]
    assert {path.stem for path in paths} - {"__init__", "__main__"} == set(LAYERS)


@pytest.mark.parametrize("layer", LAYERS)
def test_layer_imports_only_lower_layers(layer):
    names = [name.split(".") for name in iter_imported_names(layer)]
    imported_layers = {".".join(parts[1:2]) for parts in names if parts[0] == "smallsample"}
    assert imported_layers <= set(LAYERS[: LAYERS.index(layer) + 1])


@pytest.mark.parametrize("layer", LAYERS)
def test_imports_are_absolute_and_at_module_level(layer):
    nodes = iter_import_nodes(layer)
    assert [
        ast.unparse(node) for node in nodes if node.col_offset or getattr(node, "level", 0)
    ] == []


@pytest.mark.parametrize("layer", NUMERICAL_LAYERS)
def test_numerical_layer_uses_no_file_or_interface_library(layer):
    libraries = {name.split(".")[0] for name in iter_imported_names(layer)}
    assert "numpy" in libraries
    assert not libraries & {"pathlib", "os", "yaml", "snakemake", "typer", "rich", "matplotlib"}
    assert "sklearn" not in libraries
