"""Studies other than the bundled ones, and other ways to start the workflow."""

import json

import pytest
from helpers import (
    SMALL_STUDY,
    find_differing_keys,
    list_result_files,
    read_results,
    run_forked,
    run_project,
    run_snakemake,
    write_project,
)


def test_init_writes_runnable_study_and_never_overwrites(tmp_path, rough_charts):
    assert run_forked("smallsample", "init", cwd=tmp_path).exit_code == 0
    ranks = json.loads((run_project(tmp_path) / "ranking.json").read_text())["mean_ranks"]
    assert {"Laplace", "mine_strength0.5", "mine_strength2"} < set(ranks)
    assert run_forked("smallsample", "init", cwd=tmp_path).is_rejected("already there")


@pytest.mark.parametrize(
    ("study", "present", "absent"),
    [
        (
            {"probabilities": [1e-6], "sizes": [10**6], "methods": SMALL_STUDY["methods"][:1]},
            "figures/amae_by_size.pdf",
            "ranking.json",
        ),
        (
            {"probabilities": [0.5], "sizes": ["2s5f"], "rank_by": "rmse", "trials": 1},
            "tables/amae_stopping.csv",
            "tables/amae.csv",
        ),
        (
            {
                "published": "cestnik-2019",
                "trials": 0,
                "methods": [
                    {"name": name, "estimator": "flat"}
                    for name in ("size", "method", "p", "AMAE", "é.1")
                ],
            },
            "tables/published.csv",
            "samples/p0.2.parquet",
        ),
    ],
    ids=["one method", "one problem", "awkward names"],
)
def test_writes_only_applicable_outputs(tmp_path, rough_charts, study, present, absent):
    out = run_project(write_project(tmp_path, title="<script>x</script>", **study))
    assert present in list_result_files(out)
    assert absent not in list_result_files(out)
    assert "<script>" not in (out / "report.html").read_text()


def test_configfile_is_study_with_relative_paths(tmp_path, finished):
    write_project(tmp_path / "sub")
    run_snakemake("--configfile", "sub/study.yaml", cwd=tmp_path)
    assert not find_differing_keys(
        read_results(tmp_path / "results" / "study"), read_results(finished / "out")
    )


@pytest.mark.parametrize(
    ("absolute", "target"),
    [(False, "errors.parquet"), (False, "figures/mae_size2.png"), (True, "manifest.json")],
)
def test_any_output_can_be_first_target(tmp_path, finished, absolute, target):
    out = tmp_path / "out" if absolute else "out"
    config = ("--config", "study=study.yaml", f"out={out}")
    run_snakemake(f"{out}/{target}", *config, cwd=write_project(tmp_path))
    assert (tmp_path / "out" / target).read_bytes() == (finished / "out" / target).read_bytes()


def test_runs_as_snakemake_module(tmp_path, finished):
    (write_project(tmp_path) / "Snakefile").write_text(
        f"""
from smallsample.bundled import ROOT

module study:
    snakefile: str(ROOT / "Snakefile")
    config: {SMALL_STUDY | {"out": "inner"}!r}

use rule * from study as study_*

rule mine:
    default_target: True
    input: "inner/ranking.json", rules.study_all.input
    output: "copy.json"
    shell: "cp {{input[0]}} {{output}}"
"""
    )
    result = run_forked("snakemake", "-c2", "mine", cwd=tmp_path)
    assert result.exit_code == 0, result.stderr
    assert (tmp_path / "copy.json").read_bytes() == (finished / "out" / "ranking.json").read_bytes()
    assert not find_differing_keys(read_results(tmp_path / "inner"), read_results(finished / "out"))
