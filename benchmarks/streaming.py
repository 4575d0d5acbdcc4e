"""The `estimate` command on long files of raw observations, against counting them with polars."""

import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.measure import SMALLSAMPLE, BenchmarkResult, measure_command, select_sizes

_SHOP_COUNT, _CHUNK_SIZE = 10_000, 2 * 10**6
_POLARS_SCRIPT = (
    "import sys, polars as pl; pl.scan_csv(sys.argv[1]).group_by('shop')"
    ".agg(successes=pl.col('bought').sum(), trials=pl.len()).collect().write_csv(sys.argv[2])"
)


def write_visits(row_count: int, path: Path) -> None:
    """Write a CSV file with one row, of about 11 bytes, for each visit to one of 10,000 shops."""
    rng = np.random.default_rng(0)
    rates = rng.beta(2, 20, _SHOP_COUNT)
    lines = np.array([[f"shop{shop},{y}\n" for y in (0, 1)] for shop in range(_SHOP_COUNT)], object)
    with path.open("w") as file:
        file.write("shop,bought\n")
        for start in range(0, row_count, _CHUNK_SIZE):
            shops = rng.integers(_SHOP_COUNT, size=min(_CHUNK_SIZE, row_count - start))
            bought = rng.random(shops.size) < rates[shops]
            file.write("".join(lines[shops, bought.astype(int)]))


def benchmark_streaming(directory: Path) -> Iterator[BenchmarkResult]:
    """Time both programs, and check that their counts agree.

    Our time includes the learnt prior and the intervals.
    """
    input_path, output_path, peer_path = (
        directory / name for name in ("visits.csv", "estimates.csv", "counts.csv")
    )
    command = (SMALLSAMPLE, "estimate", input_path, "-o", output_path)
    peer_command = (sys.executable, "-c", _POLARS_SCRIPT, input_path, peer_path)
    for size in select_sizes((20_000, 2 * 10**6, 2 * 10**7)):
        write_visits(size, input_path)
        usage = measure_command(*command, "--outcome", "bought", "--by", "shop")
        peer_usage = {"polars, counting": measure_command(*peer_command)}
        actual, expected = (
            pd.read_csv(path, index_col="shop").sort_index() for path in (output_path, peer_path)
        )
        pd.testing.assert_frame_equal(actual[expected.columns], expected)
        goals = dict.fromkeys(peer_usage, 1 / 3) if size > 10**7 else {}
        name = "estimate, streamed (rows)"
        yield BenchmarkResult(name, "command", size, usage, peer_usage, goals)
