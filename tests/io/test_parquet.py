"""Checksummed Parquet files and atomic writes."""

import sys

import numpy as np
import pandas as pd
import pytest
from helpers import run_command

from smallsample import InputError
from smallsample.io.atomic import write_atomically
from smallsample.io.parquet import read_sample, write_sample


def test_sample_round_trips_and_any_corruption_is_detected(tmp_path):
    path, draws = tmp_path / "sample.parquet", np.random.default_rng(0).random(1001) < 0.3
    write_sample(path, np.array_split(draws, 3))
    assert (pd.read_parquet(path)["success"] == draws).all()
    assert (np.concatenate(list(read_sample(path))) == draws).all()
    data = path.read_bytes()
    flipped = [data[:i] + bytes([data[i] ^ 1]) + data[i + 1 :] for i in range(len(data))]
    for damaged in [*flipped, b"", data[:5], data[:-1], data + b"x"]:
        path.write_bytes(damaged)
        with pytest.raises(InputError, match=r"sample\.parquet is damaged"):
            list(read_sample(path))


def test_failed_write_preserves_existing_file(write):
    path = write("old")
    with pytest.raises(ZeroDivisionError), write_atomically(path) as temporary_path:
        temporary_path.write_text(f"half{temporary_path.write_text('x') / 0}")
    assert [file.read_text() for file in path.parent.iterdir()] == ["old"]


def test_writing_and_reading_a_sample_does_not_import_pandas(tmp_path):
    script = """
import pathlib, sys, numpy
from smallsample.io import atomic, parquet
path = pathlib.Path(sys.argv[1])
with atomic.write_atomically(path) as temporary_path:
    parquet.write_sample(temporary_path, [numpy.ones(3, bool)])
print(sum(map(len, parquet.read_sample(path))), "pandas" in sys.modules)
"""
    result = run_command(sys.executable, "-c", script, tmp_path / "sample.parquet")
    assert result.stdout == "3 False\n", result.stderr
