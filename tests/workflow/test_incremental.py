"""After any change the results are those of a clean run, and little else has run again."""

import re
import shutil

import pandas as pd
import pytest
from helpers import (
    ROOT,
    SMALL_STUDY,
    find_differing_keys,
    read_modification_times,
    read_results,
    run_project,
    write_project,
)

METHODS = SMALL_STUDY["methods"]


def rerun_and_list_written(project, **options):
    """Run again, compare with a clean run, and return the names of the files written."""
    before = read_modification_times(project / "out")
    out = run_project(project, **options)
    assert not find_differing_keys(
        read_results(out), read_results(run_project(project, out="clean", **options))
    )
    return find_differing_keys(before, read_modification_times(out)) & set(
        read_modification_times(out)
    )


def extract_measurements(names):
    """Return the samples, counts and methods among the file `names`."""
    return {
        re.sub(r"^cells/(.*)/.*|^(counts)/.*|^samples/(.*)\.parquet", r"\1\2\3", name)
        for name in names
        if name.startswith(("cells/", "counts/", "samples/"))
    }


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ({"methods": [*METHODS, {"name": "new", "estimator": "piegat"}]}, {"new"}),
        ({"methods": METHODS[:1]}, set()),
        ({"methods": METHODS[::-1]}, set()),
        ({"sizes": [2, "2s1f"]}, {"counts", "Laplace", "shrink", "other"}),
        ({"probabilities": [0.2, 0.5, 0.7]}, {"p0.7", "counts", "Laplace", "shrink", "other"}),
        ({"seed": 2}, {"p0.2", "p0.5", "counts", "Laplace", "shrink", "other"}),
    ],
    ids=["method added", "methods removed", "reordered", "size added", "p added", "seed"],
)
def test_reruns_affected_jobs_without_snakemake_metadata(project, change, expected):
    shutil.rmtree(project / "out" / ".snakemake")
    assert (
        extract_measurements(rerun_and_list_written(write_project(project, **change))) == expected
    )


def test_new_alpha_reruns_only_ranking(project):
    written = {
        name.split(".")[0] for name in rerun_and_list_written(write_project(project, alpha=0.2))
    }
    ranking = {"ranking", "tables/ranking", "tables/pairs", "figures/critical_difference"}
    assert written == ranking | {
        "tables/differences",
        "report",
        "manifest",
        "provenance/study",
        "provenance/requirements",
    }


@pytest.mark.parametrize(
    ("file", "old", "new", "expected"),
    [
        ("mine.py", "0.3", "0.2", {"other"}),
        ("mine.py", "prior * ", "0.4 * ", {"shrink"}),
        ("constants.py", "3", "4", {"shrink"}),
    ],
)
def test_estimator_edit_reruns_methods_whose_results_change(project, file, old, new, expected):
    (project / file).write_text((project / file).read_text().replace(old, new))
    assert extract_measurements(rerun_and_list_written(project)) == expected


def test_edit_with_equal_results_reruns_only_provenance(project):
    (project / "mine.py").write_text((project / "mine.py").read_text() + "# a comment\n")
    written = rerun_and_list_written(project)
    assert "provenance/mine.py" in written
    assert {name.partition("/")[0] for name in written} == {"provenance", "manifest.json"}


@pytest.mark.parametrize(
    ("file", "old", "new", "expected"),
    [
        ("estimators.py", "0.5, 2)", "0.5, 3)", {"Laplace", "shrink", "other"}),
        ("plotting/style.py", '"font.size": 9', '"font.size": 11', set()),
    ],
)
def test_package_edit_reruns_jobs_that_import_it(project, tmp_path, file, old, new, expected):
    checkout = tmp_path / "checkout"
    for directory in ("smallsample", "workflow", "profiles"):
        # The copies get new times, as in a reinstall.
        shutil.copytree(ROOT / directory, checkout / directory, copy_function=shutil.copy)
    shutil.copy(ROOT / "Snakefile", checkout)
    env = {"PYTHONPATH": str(checkout)}
    before = read_modification_times(project / "out")
    assert read_modification_times(run_project(project, env=env)) == before
    source = checkout / "smallsample" / file
    assert old in source.read_text()
    source.write_text(source.read_text().replace(old, new))
    written = rerun_and_list_written(project, env=env)
    assert extract_measurements(written) == expected
    assert "figures/mae_size2.png" in written
    assert ("tables/amae.csv" in written) == bool(expected)


def test_runs_nothing_when_unchanged(project):
    before = read_modification_times(project / "out")
    assert read_modification_times(run_project(project)) == before
    shutil.rmtree(project / "out" / ".snakemake")
    assert read_modification_times(run_project(project)) == before


def test_rebuilds_deleted_outputs(project, finished):
    before = read_modification_times(project / "out")
    (project / "out" / "figures" / "mae_size2.pdf").unlink()
    shutil.rmtree(project / "out" / "cells" / "other")
    out = run_project(project)
    assert not find_differing_keys(read_results(out), read_results(finished / "out"))
    assert extract_measurements(find_differing_keys(before, read_modification_times(out))) == {
        "other"
    }


def test_removes_obsolete_outputs_and_keeps_user_files(project):
    out = project / "out"
    user_files = [out / "notes.txt", out / "figures" / "mine.png"]
    for path in [*user_files, out / "tables" / "adiff.csv"]:
        path.write_text("mine")
    run_project(write_project(project, methods=METHODS[:1], probabilities=[0.2]))
    assert all(path.read_text() == "mine" for path in user_files)
    assert {path.name for path in (out / "figures").iterdir()} == {
        "mine.png",
        "amae_by_size.png",
        "amae_by_size.pdf",
    }
    assert not (out / "ranking.json").exists()
    assert [path.read_text() for path in out.rglob("adiff.csv")] == ["mine"]
    assert not (out / "tables" / "adiff.csv").exists()


@pytest.mark.parametrize(("split_by", "cores"), [([], 1), (["p", "size", "method", "p_d"], 2)])
def test_results_do_not_depend_on_split_by_or_cores(tmp_path, rough_charts, split_by, cores):
    methods = [{"name": "a", "estimator": "noisy_prior_median", "p_d": 0.2, "d_s": 1}, METHODS[1]]
    study = {"sizes": [2, "1s2f"], "methods": methods}
    default_results = read_results(run_project(write_project(tmp_path, **study), out="usual"))
    split = read_results(
        run_project(write_project(tmp_path, **study, split_by=split_by), "--cores", cores)
    )
    assert all(
        name.startswith(("cells/", "counts/", "provenance/", "manifest", "report"))
        for name in find_differing_keys(default_results, split)
    )


def test_builds_single_cell(project):
    target = "cells/shrink/p0.2_size2_pd0_ds0.parquet"
    before = read_modification_times(project / "out")
    out = run_project(project, "--", target)
    assert find_differing_keys(before, read_modification_times(out)) == {
        target,
        "counts/pall_size2.parquet",
    }
    expected = pd.read_parquet(out / "errors.parquet").query("p == 0.2 and method == 'shrink'")
    pd.testing.assert_frame_equal(
        pd.read_parquet(out / target), expected.reset_index(drop=True), check_exact=True
    )


def test_studies_share_samples_through_cache(tmp_path, finished):
    (tmp_path / "cache").mkdir()
    env = {"SNAKEMAKE_OUTPUT_CACHE": str(tmp_path / "cache")}
    first = write_project(tmp_path / "first", probabilities=[0.5, 0.9], sizes=[7])
    run_project(first, "--", "counts/pall_sizeall.parquet", "--cache", env=env)
    out = run_project(write_project(tmp_path / "second"), "--", "--cache", env=env)
    assert len(list((tmp_path / "cache").iterdir())) == 3
    assert (out / "samples" / "p0.5.parquet").resolve() == (
        first / "out" / "samples" / "p0.5.parquet"
    ).resolve()
    assert not find_differing_keys(read_results(out), read_results(finished / "out"))
