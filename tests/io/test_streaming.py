"""Reading in batches, or from several files, gives the same result as one in-memory table."""

import gzip
import io
import subprocess
import sys
import threading
from collections import Counter

import numpy as np
import pandas as pd
import pytest

from smallsample.io import csv, groups, memory, streaming

BY_SHOP = ["--outcome", "bought", "--by", "shop", "--method", "laplace", "--format", "json"]
WEIGHT = ["--weight", "share", "--weight-type", "frequency"]


@pytest.fixture
def force_streaming(monkeypatch):
    """Return a function that lowers the size limits, so that a few thousand rows are streamed."""

    def apply_limits():
        monkeypatch.setattr("smallsample.io.text._CHUNK_CHARACTERS", 1500)
        monkeypatch.setattr(streaming, "_MERGE_THRESHOLD_ROWS", 50)
        monkeypatch.setattr(streaming, "BATCH_CHARACTERS", 9000)
        for name in ("MAX_IN_MEMORY_BYTES", "BATCH_ROWS", "HEAD_CHARACTERS"):
            monkeypatch.setattr(streaming, name, 500)

    return apply_limits


def make_visits(rows=3000):
    rng = np.random.default_rng(5)
    shop = rng.integers(12, size=rows)
    return pd.DataFrame(
        {
            "id": [f"v{index}" for index in range(rows)],
            "region": [f"r{shop_index % 3}" for shop_index in shop],
            "shop": [f"café {shop_index}" for shop_index in shop],
            "staff": shop * 1.5,
            "stars": rng.choice(["good", "fair", "poor"], rows),
            "share": rng.integers(1, 400, rows) / 8,
            "bought": (rng.random(rows) < 0.1 + shop / 30).astype(int),
        }
    )


ROWS = make_visits()
TEXT = ROWS.to_csv(index=False)
LINES = TEXT.splitlines(keepends=True)
TRIALS, BOUGHT = Counter(ROWS.shop), Counter(ROWS.shop[ROWS.bought == 1])


def insert_line(line, row=2500):
    return "".join([*LINES[: row - 1], line + "\n", *LINES[row - 1 :]])


def get_counts(result):
    assert result.exit_code == 0, result.stderr
    return {row["shop"]: (row["successes"], row["trials"]) for row in result.parse_json()["rows"]}


def get_expected_counts(copy_count=1):
    return {shop: (copy_count * BOUGHT[shop], copy_count * TRIALS[shop]) for shop in TRIALS}


LAYOUTS = {
    "plain": TEXT,
    "title, gaps": "Visits\n\n" + insert_line("\n,,,,,,"),
    "semicolons, CRLF": ROWS.to_csv(index=False, sep=";", decimal=",", lineterminator="\r\n"),
    "padded": TEXT.replace(",", " , "),
    "trailing commas": TEXT.replace("\n", ",\n"),
    "quoted line ends": ROWS.assign(stars='a\n"b"\nc').to_csv(index=False),
    "inch marks": TEXT.replace("fair", 'a 5" nail'),
    "header again": insert_line("\ufeff" + LINES[0].strip()),
    "decomposed": "".join(LINES[:2000]) + "".join(LINES[2000:]).replace("é", "e\u0301"),
    "total": TEXT + f"Total,,,,,,{ROWS.bought.sum()}\n",
    "row names": ROWS.to_csv(index_label=False, quoting=2),
    "markdown": "".join(
        f"|{line.strip().replace(',', '|')}|\n"
        for line in [LINES[0], ",".join(["---"] * 7), *LINES[1:]]
    ),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_streaming_matches_in_memory_counts_and_notes(cli, tmp_path, force_streaming, layout):
    (tmp_path / "a.csv").write_bytes(LAYOUTS[layout].encode())
    in_memory = cli("estimate", "a.csv", *BY_SHOP)
    force_streaming()
    streamed = cli("estimate", "a.csv", *BY_SHOP)
    assert get_counts(streamed) == get_expected_counts()
    assert (streamed.stdout, streamed.stderr) == (in_memory.stdout, in_memory.stderr)


@pytest.mark.parametrize("name", ["a.csv", "a.parquet"])
@pytest.mark.parametrize(
    "flags",
    [
        "--outcome bought",
        "--outcome stars --by shop --m 2",
        "--outcome stars --success good --by shop --weight share --weight-type frequency --m 2",
        "--outcome bought --by shop --within region --covariate staff",
    ],
)
def test_streaming_matches_in_memory_with_options(cli, tmp_path, force_streaming, name, flags):
    ROWS.to_csv(tmp_path / "a.csv", index=False)
    ROWS.astype({"shop": "category"}).to_parquet(tmp_path / "a.parquet")
    in_memory = cli("estimate", name, *flags.split(), "--format", "csv")
    force_streaming()
    assert in_memory.exit_code == 0
    assert cli("estimate", name, *flags.split(), "--format", "csv").stdout == in_memory.stdout


@pytest.mark.parametrize(
    ("line", "flags"),
    [
        ("x,r1,café 1,1.5,good,1,", []),
        ("x,r1,,1.5,good,1,", ["--summary-rows", "keep"]),
        ("x,r1,Café 1,1.5,good,1,0", []),
        ("x,r1,café 1,1.5,good,1,0,more", []),
        ("x,r1,café 1,1.5,good,1,0,more,and,more", []),
        ("Total,r1,café 1,1.5,good,1,77", []),
        ("x,r1,café 1,1.5,good,lots,0", WEIGHT),
        ("x,r1,café 1,1.5,good,-1,0", WEIGHT),
        ("x,r1,café 1,1.5,good,,0", WEIGHT),
    ],
)
def test_streaming_error_names_row(cli, write, force_streaming, line, flags):
    path = write(insert_line(line))
    in_memory = cli("estimate", path, *BY_SHOP, *flags)
    force_streaming()
    streamed = cli("estimate", path, *BY_SHOP, *flags)
    assert streamed.exit_code == 1 and " 2500" in streamed.stderr
    assert streamed.stderr == in_memory.stderr or "may sum up other rows" in streamed.stderr


def test_weighted_total_is_dropped(cli, write, force_streaming):
    force_streaming()
    result = cli("estimate", write(TEXT + f"Total,,,,,{ROWS.share.sum()},\n"), *BY_SHOP, *WEIGHT)
    trials = {shop: count for shop, (_, count) in get_counts(result).items()}
    assert trials == ROWS.groupby("shop").share.sum().to_dict()
    assert "row 3002 sums up" in result.stderr


def test_unclosed_quote_error_names_row(cli, write, force_streaming, monkeypatch):
    force_streaming()
    monkeypatch.setattr(csv, "MAX_ROW_CHARACTERS", 12_000)
    result = cli("estimate", write(insert_line('x,"r1', row=1000)), *BY_SHOP)
    assert "row 1000 exceeds the limit" in result.stderr


def test_threads_share_no_pandas_object(cli, write, force_streaming, monkeypatch):
    """pandas fills an index's hash table at its first use, and another thread may find it empty."""
    force_streaming()
    monkeypatch.setattr(streaming, "_WORKER_COUNT", 3)
    lookups = []

    def wrap_getitem(getitem):
        def record_lookup(container, key):
            if threading.current_thread() is not threading.main_thread():
                lookups.append((container, threading.get_ident()))
            return getitem(container, key)

        return record_lookup

    for pandas_type in (pd.Series, pd.DataFrame):
        monkeypatch.setattr(pandas_type, "__getitem__", wrap_getitem(pandas_type.__getitem__))
    result = cli("estimate", write(insert_line(LINES[0].strip())), *BY_SHOP)
    assert get_counts(result) == {shop: (BOUGHT[shop], TRIALS[shop]) for shop in TRIALS}
    pairs = {(id(container), thread) for container, thread in lookups}
    assert max(Counter(container for container, _ in pairs).values()) == 1


def test_streams_compressed_and_piped_utf16(cli, tmp_path, force_streaming, monkeypatch):
    force_streaming()
    (tmp_path / "a.csv.gz").write_bytes(gzip.compress(TEXT.encode("utf-16")))
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(TEXT.encode("utf-16"))))
    assert get_counts(
        cli("estimate", "a.csv.gz", "-", *BY_SHOP, "--encoding=utf-16")
    ) == get_expected_counts(2)


@pytest.mark.parametrize("is_streamed", [False, True])
def test_files_may_differ_in_format_and_columns(cli, tmp_path, force_streaming, is_streamed):
    (tmp_path / "a.csv").write_text(LAYOUTS["total"], "utf-8")
    ROWS[["bought", "shop"]].rename(columns=str.upper).to_parquet(tmp_path / "b.parquet")
    if is_streamed:
        force_streaming()
    result = cli("estimate", "a.csv", "b.parquet", *BY_SHOP)
    assert get_counts(result) == get_expected_counts(2)
    assert "a.csv: row 3002 sums up" in result.stderr


def test_multifile_error_names_file(cli, tmp_path):
    for name, text in {
        "a": "shop,bought\nx,1\n",
        "b": "shop,bought\nx,0\nX,1\n",
        "c": "shop\nx\n",
    }.items():
        (tmp_path / f"{name}.csv").write_text(text)
    assert "row 3 of b.csv, column 'shop'" in cli("estimate", "a.csv", "b.csv", *BY_SHOP).stderr
    assert "c.csv: unknown column 'bought'" in cli("estimate", "a.csv", "c.csv", *BY_SHOP).stderr
    assert "d.csv: No such file" in cli("estimate", "a.csv", "d.csv", *BY_SHOP).stderr
    assert "never overwritten" in cli("estimate", "a.csv", "b.csv", *BY_SHOP, "-o", "b.csv").stderr


@pytest.mark.parametrize("is_streamed", [False, True])
def test_reads_partitioned_directory(cli, tmp_path, force_streaming, is_streamed):
    ROWS.to_parquet(tmp_path / "data", partition_cols=["shop"], index=False)
    (tmp_path / "data" / "_unfinished.parquet").write_text("not data")
    if is_streamed:
        force_streaming()
    assert get_counts(cli("estimate", "data", *BY_SHOP)) == get_expected_counts()


def test_streaming_has_separate_size_limits(cli, write, force_streaming, monkeypatch):
    path = write(TEXT)
    monkeypatch.setattr(memory, "MAX_TABLE_CELLS", 1000)
    assert "limit of 1,000 cells" in cli("estimate", path, *BY_SHOP).stderr
    force_streaming()
    assert get_counts(cli("estimate", path, *BY_SHOP)) == get_expected_counts()
    monkeypatch.setattr(groups, "MAX_GROUPS", 11)
    assert "12 groups exceed the limit" in cli("estimate", path, *BY_SHOP).stderr
    monkeypatch.setattr(streaming, "MAX_UNIQUE_ROWS", 20)
    assert "limit of 20 different rows" in cli("estimate", path, *BY_SHOP).stderr


@pytest.mark.parametrize("error", [MemoryError(), RuntimeError("can't start new thread")])
def test_out_of_memory_error_is_one_line(cli, write, monkeypatch, error):
    def raise_error(*_):
        raise error

    monkeypatch.setattr(streaming, "read_all_bytes", raise_error)
    result = cli("estimate", write(TEXT), *BY_SHOP)
    assert result.exit_code == 1 and result.stderr.strip().splitlines() == [result.stderr.strip()]
    assert "out of memory" in result.stderr


@pytest.mark.skipif(sys.platform != "linux", reason="other systems may not enforce the cap")
def test_low_address_space_limit_error_is_one_line():
    script = (
        "import resource; resource.setrlimit(resource.RLIMIT_AS, (400 * 2**20,) * 2); "
        "from smallsample.cli.app import main; main()"
    )
    command = [sys.executable, "-c", script, "estimate", "2", "9"]
    result = subprocess.run(command, capture_output=True, text=True, timeout=60, check=False)
    assert result.returncode == 1 and result.stderr.count("\n") == 1
    assert result.stderr.startswith("error: out of memory")


@pytest.mark.parametrize("name", ["a.csv", "a.parquet", "dictionary.parquet"])
def test_total_in_unused_column_of_late_batch_is_found(cli, force_streaming, name):
    rows = ROWS.assign(stars=ROWS.stars.mask(ROWS.index == 2800, "Shop total"))
    rows.to_csv("a.csv", index=False)
    rows.to_parquet("a.parquet")
    rows.astype({"stars": "category"}).to_parquet("dictionary.parquet")
    force_streaming()
    arguments = ["estimate", name, *BY_SHOP, *WEIGHT]
    assert cli(*arguments).is_rejected("row 280", "--exclude 'stars=Shop total'")
    counts = get_counts(cli(*arguments, "--exclude", "stars=Shop total"))
    assert sum(trials for _, trials in counts.values()) == ROWS.share.drop(2800).sum()


def test_invalid_rows_are_counted_across_batches(cli, write, force_streaming):
    rows = ROWS.astype({"share": str})
    rows.loc[::100, "share"] = "withheld"
    force_streaming()
    result = cli(
        "estimate", write(rows.to_csv(index=False)), *BY_SHOP, *WEIGHT, "--invalid-rows=drop"
    )
    assert "dropped 30 of 3,000 rows" in result.stderr
    expected = ROWS.share[ROWS.index % 100 > 0].sum()
    assert sum(trials for _, trials in get_counts(result).values()) == expected
