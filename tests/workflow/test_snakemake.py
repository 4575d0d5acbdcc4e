"""The workflow's Snakemake interface: its rule graph, its use as a module, and storage plugins."""

import ast
import itertools
import re
import shutil
import sys

import pytest
from helpers import (
    ROOT,
    find_differing_keys,
    read_modification_times,
    read_results,
    run_command,
    run_forked,
    run_project,
    run_snakemake,
    write_project,
)

from smallsample.pipeline.code_digest import _parse_imports, find_sources
from smallsample.user_code.dependencies import ABSENT

CONFIG = ("--config", "study=study.yaml", "out=out")
MODULE = f"""
module study:
    snakefile: {str(ROOT / "Snakefile")!r}
    config: {{"study": "study.yaml", "out": "out"}}

use rule * from study as study_*
"""


def test_rule_graph_follows_method_steps(tmp_path):
    graph = run_snakemake("archive", "--rulegraph", cwd=tmp_path).stdout
    names = dict(re.findall(r'(\d+)\[label = "(\w+)"', graph))
    edges = {(names[a], names[b]) for a, b in re.findall(r"(\d+) -> (\d+)", graph)}
    chain = "samples counts mae amae_adiff friedman_nemenyi figures page manifest archive"
    assert set(itertools.pairwise(chain.split())) <= edges
    assert not (tmp_path / "results").exists()


def test_figures_is_target(tmp_path, finished):
    run_snakemake("figures", *CONFIG, cwd=write_project(tmp_path))
    assert not find_differing_keys(
        read_results(tmp_path / "out/figures"), read_results(finished / "out/figures")
    )
    assert not (tmp_path / "out" / "report.html").exists()
    benchmark = tmp_path / "out/.smallsample/benchmarks/counts/pall_sizeall.tsv"
    assert benchmark.read_text().startswith("s\t")


def test_uses_checkout_study_with_overridden_sizes(tmp_path):
    for directory in ("workflow", "config", "profiles"):
        shutil.copytree(ROOT / directory, tmp_path / directory)
    shutil.copy(ROOT / "Snakefile", tmp_path)
    paper = tmp_path / "config" / "paper.yaml"
    paper.write_text(paper.read_text().replace("name: Piegat", "name: Renamed"))
    result = run_forked("snakemake", "-n", "--config", "sizes=[1,8]", cwd=tmp_path)
    assert result.exit_code == 0, result.stderr
    assert "cells/Renamed/" in result.stdout + result.stderr


def test_host_workflow_overrides_rule_and_keeps_default_target(tmp_path, finished):
    override = """
use rule mae from study as study_mae with:
    threads: 2
"""
    host = """
rule all:
    input: "out/manifest.json"
    output: "mine.txt"
    shell: "cp {input} {output}"
"""
    (write_project(tmp_path) / "Snakefile").write_text(host + MODULE + override)
    for _ in range(2):
        result = run_forked("snakemake", "-c2", cwd=tmp_path)
        assert result.exit_code == 0, result.stderr
    assert "Nothing to be done" in result.stderr
    assert (tmp_path / "mine.txt").exists()
    assert not find_differing_keys(read_results(tmp_path / "out"), read_results(finished / "out"))


def test_supports_space_in_interpreter_path(tmp_path, finished):
    (tmp_path / "my own env").symlink_to(sys.prefix)
    python = tmp_path / "my own env" / "bin" / "python"
    host = f"import sys\nassert sys.executable == {str(python)!r}\n"
    (write_project(tmp_path) / "Snakefile").write_text(MODULE + host)
    result = run_command(python, "-m", "snakemake", "-c1", "out/samples/p0.2.parquet", cwd=tmp_path)
    assert result.exit_code == 0, result.stderr
    name = "samples/p0.2.parquet"
    assert read_results(tmp_path / "out") == {name: (finished / "out" / name).read_bytes()}


@pytest.mark.skipif(not shutil.which("rsync"), reason="the fs storage plugin needs rsync")
def test_runs_and_reruns_through_storage_plugin(cli, tmp_path, finished):
    storage = ("--default-storage-provider", "fs", "--default-storage-prefix", tmp_path / "store")
    out = tmp_path / "store" / "out"
    run_snakemake(*storage, *CONFIG, "seed=2", cwd=write_project(tmp_path))
    (out / "tables" / "amae.csv").write_text("edited")
    assert "set aside" in run_snakemake("archive", *storage, *CONFIG, cwd=tmp_path).stderr
    assert find_differing_keys(read_results(out), read_results(finished / "out")) == {"archive.zip"}
    assert cli("verify", out / "archive.zip").exit_code == 0
    assert "Nothing to be done" in run_snakemake(*storage, *CONFIG, cwd=tmp_path).stderr


@pytest.mark.parametrize(
    "script", sorted((ROOT / "workflow" / "scripts").glob("*.py")), ids=lambda path: path.stem
)
def test_every_script_library_has_version(script):
    assert ABSENT not in find_sources(script)[1].values(), find_sources(script)[1]


def test_measurement_scripts_do_not_import_reporting():
    for name in ("samples", "counts", "mae", "amae_adiff", "coverage", "type_scores"):
        files, _ = find_sources(ROOT / "workflow" / "scripts" / f"{name}.py")
        assert not {"plotting", "reporting", "report"} & {
            part for path in files for part in path.relative_to(ROOT).with_suffix("").parts
        }


def test_lazy_reexport_counts_only_if_imported(write):
    files, _ = find_sources(write("from smallsample import laplace\n", "script.py"))
    assert ROOT / "smallsample" / "estimators.py" in files
    assert not any(path.parent.name == "plotting" for path in files)


def test_provenance_reruns_when_any_distribution_changes(project, tmp_path, monkeypatch):
    (tmp_path / "more" / "indirect-2.0.dist-info").mkdir(parents=True)
    monkeypatch.syspath_prepend(tmp_path / "more")
    before = read_modification_times(project / "out")
    written = find_differing_keys(before, read_modification_times(run_project(project)))
    assert written == {"provenance/requirements.txt", "provenance/study.yaml", "manifest.json"}


def test_import_pattern_agrees_with_python_parser():
    for path in [*ROOT.glob("smallsample/**/*.py"), *ROOT.glob("workflow/scripts/*.py")]:
        expected = {
            f"{node.module}.{alias.name}" if isinstance(node, ast.ImportFrom) else alias.name
            for node in ast.walk(ast.parse(path.read_bytes()))
            if isinstance(node, ast.Import | ast.ImportFrom)
            for alias in node.names
        }
        imports, reexports = _parse_imports(path)
        assert {*imports, *reexports.values()} == expected, path
