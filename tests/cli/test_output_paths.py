"""No output of a command may overwrite one of its inputs or another of its outputs."""

import hashlib
import itertools
import json
import os
import subprocess
import sys

import pandas as pd
import pytest
import typer

from smallsample.cli.app import app

COUNTS = "name,s,n\na,3,20\nb,9,25\nc,5,30\n"
ESTIMATOR = "def f(successes, trials):\n    return (successes + 1) / (trials + 2)\n"
REQUIRED_ARGUMENTS = {
    "estimate": ["--versus", "a"],
    "decide": ["-p", "fail=0.1"],
    "unseen": [],
    "rank": ["--lower-is-better"],
}
INPUT_FLAGS = {"--use-prior"}


def list_output_flags(command):
    """Return the file options of `command`, so that a new one is tested without being listed."""
    parameters = typer.main.get_command(app).commands[command].params
    return [
        parameter.opts[0]
        for parameter in parameters
        if parameter.metavar == "FILE" and parameter.opts[0] not in INPUT_FLAGS
    ]


def read_files(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


@pytest.mark.parametrize("command", REQUIRED_ARGUMENTS)
def test_no_output_flag_overwrites_input(cli, write, tmp_path, command):
    path = write(COUNTS)
    (tmp_path / "symbolic.svg").symlink_to(path)
    os.link(path, tmp_path / "hard.svg")
    files_before = read_files(tmp_path)
    flags = list_output_flags(command)
    assert "--out" in flags
    for flag, target in itertools.product(flags, ["data.csv", "symbolic.svg", "hard.svg"]):
        result = cli(command, path, *REQUIRED_ARGUMENTS[command], flag, target)
        assert result.is_rejected(f"{flag} {target}", "never overwritten")
    assert read_files(tmp_path) == files_before


@pytest.mark.parametrize("command", ["estimate", "unseen", "rank"])
def test_no_two_output_flags_share_file(cli, write, tmp_path, command):
    arguments = [command, write(COUNTS), *REQUIRED_ARGUMENTS[command]]
    (tmp_path / "link.svg").symlink_to("new.svg")
    for first, second in itertools.combinations(list_output_flags(command), 2):
        for alias in (tmp_path / "new.svg", "link.svg"):
            result = cli(*arguments, first, "new.svg", second, alias)
            assert result.is_rejected(first, second, "same file")
    assert not (tmp_path / "new.svg").exists()


@pytest.mark.parametrize("reference", ["mine.py:f", "mine:f"])
def test_output_does_not_overwrite_custom_method(cli, write, reference):
    source = write(ESTIMATOR, "mine.py")
    arguments = ["estimate", write(COUNTS), "--compare", "--method", reference, "--format", "csv"]
    assert cli(*arguments, "-o", "mine.py").is_rejected("mine.py", "never overwritten")
    assert source.read_text() == ESTIMATOR


def test_output_does_not_overwrite_files_that_custom_method_reads(cli, write, tmp_path):
    write("WEIGHT = 2\n", "constants.py")
    write("0.5\n", "prior.txt")
    write("an earlier result\n", "result.csv")
    write(
        "from constants import WEIGHT\n"
        "def f(successes, trials):\n"
        "    with open('prior.txt') as file:\n"
        "        return (successes + WEIGHT * float(file.read())) / (trials + WEIGHT)\n",
        "mine.py",
    )
    arguments = ["estimate", write(COUNTS), "--compare", "--method", "mine.py:f", "--format", "csv"]
    files_before = read_files(tmp_path)
    for target in ("constants.py", "prior.txt"):
        assert cli(*arguments, "-o", target).is_rejected(target, "never overwritten")
    assert read_files(tmp_path) == files_before
    assert cli(*arguments, "-o", "result.csv").exit_code == 0
    assert "mine.py:f" in (tmp_path / "result.csv").read_text()


def test_output_does_not_overwrite_saved_prior(cli, write):
    path = write(COUNTS)
    cli("estimate", path, "--save-prior", "prior.json")
    for flag in ("--out", "--save-prior"):
        result = cli("estimate", path, "--use-prior", "prior.json", flag, "prior.json")
        assert result.is_rejected("never overwritten")


def test_output_does_not_overwrite_file_in_input_directory(cli, tmp_path):
    (tmp_path / "parts").mkdir()
    pd.DataFrame({"x": ["a", "b"], "y": [1, 0]}).to_parquet(tmp_path / "parts" / "0.parquet")
    result = cli("estimate", "parts", "--outcome", "y", "--by", "x", "-o", "parts/0.parquet")
    assert result.is_rejected("never overwritten")


@pytest.mark.parametrize(
    ("arguments", "stream", "name", "message"),
    [
        (["-", "-o", "data.csv"], "stdin", "data.csv", "never overwritten"),
        (["data.csv"], "stdout", "data.csv", "never overwritten"),
        (["data.csv", "--plot", "a.svg"], "stdout", "a.svg", "same file"),
    ],
)
def test_redirected_streams_count_as_files(write, tmp_path, arguments, stream, name, message):
    path = write(COUNTS)
    with (tmp_path / name).open("r" if stream == "stdin" else "a") as file:
        process = subprocess.run(
            [sys.executable, "-m", "smallsample", "estimate", *arguments],
            cwd=tmp_path,
            stderr=subprocess.PIPE,
            text=True,
            check=False,
            **{stream: file},
        )
    assert process.returncode == 1
    assert message in process.stderr
    assert path.read_text() == COUNTS


def test_prior_is_not_saved_if_another_output_fails(cli, write, tmp_path):
    (tmp_path / "directory.csv").mkdir()
    result = cli("estimate", write(COUNTS), "--save-prior", "prior.json", "-o", "directory.csv")
    assert result.is_rejected("directory.csv")
    assert not (tmp_path / "prior.json").exists()


def test_archive_does_not_overwrite_file_that_it_packs(cli, write):
    data = write("the user's data", "results/provenance/data.zip")
    manifest = {
        "format_version": 1,
        "checksums": {"provenance/data.zip": hashlib.sha256(data.read_bytes()).hexdigest()},
        "study": {},
        "versions": {"smallsample": "1"},
    }
    write(json.dumps(manifest), "results/manifest.json")
    assert cli("archive", "results", "-o", data).is_rejected("never overwritten")
    assert data.read_text() == "the user's data"
    for _ in range(2):  # an earlier archive is not an input
        assert cli("archive", "results", "-o", "results/archive.zip").exit_code == 0


def test_init_does_not_write_through_dangling_link(cli, tmp_path):
    (tmp_path / "mine.py").symlink_to("study.yaml")
    assert cli("init").is_rejected("mine.py", "already there")
    assert not (tmp_path / "study.yaml").exists()
