"""One random table gives one result in every format, and however it is split."""

import numpy as np
import pandas as pd
import pytest

import smallsample as ss
from smallsample.io import streaming
from smallsample.io.groups import GroupQuery, read_groups
from smallsample.io.options import ReadOptions
from smallsample.io.predictors import PredictorColumns

WRITERS = {
    "a.csv": lambda frame, path: frame.to_csv(path, index=False),
    "b.csv": lambda frame, path: frame.to_csv(path, index=False, sep=";", decimal=","),
    "c.tsv": lambda frame, path: frame.to_csv(path, index=False, sep="\t"),
    "floats.csv.gz": lambda frame, path: convert_integers(frame, float).to_csv(path, index=False),
    "a.xlsx": lambda frame, path: frame.to_excel(path, index=False),
    "a.parquet": lambda frame, path: frame.to_parquet(path, index=False),
    "floats.parquet": lambda frame, path: convert_integers(frame, float).to_parquet(
        path, index=False
    ),
    "text.parquet": lambda frame, path: frame.astype(str).to_parquet(path, index=False),
}


def convert_integers(frame, dtype):
    return frame.astype(dict.fromkeys(frame.select_dtypes("integer"), dtype))


def make_table(rng, row_count):
    store = rng.integers(1, 9, row_count)
    trials = rng.integers(5, 2000, row_count)
    return pd.DataFrame(
        {
            "source": rng.choice(["web", "till", "test"], row_count),
            "store": store,
            "opened": pd.Timestamp("2020-01-01")
            + pd.to_timedelta(rng.integers(999, size=9)[store], "D"),
            "area": (rng.integers(1, 4000, 9) / 4)[store],
            "chain": np.array(["north", "south", "west"])[store % 3],
            "stars": rng.integers(1, 6, row_count),
            "w": rng.integers(1, 40, row_count) / 4,
            "hits": rng.binomial(trials, 0.2) * rng.choice([1, -1], row_count, p=[0.9, 0.1]),
            "n": trials,
        }
    )


def compute_expected(table, layout):
    """Return the successes and trials of each store, and its covariates, with pandas alone."""
    rows = table[table["source"] != "test"]
    if layout == "counts":
        rows = rows[rows["hits"] >= 0]
    else:
        weights = rows["w"] if layout == "weighted" else 1
        rows = rows.assign(hits=(rows["stars"] >= 4) * weights, n=weights)
    groups = rows.groupby("store", sort=False)
    return groups[["hits", "n"]].sum().join(groups[["opened", "area", "chain"]].first())


@pytest.mark.parametrize("layout", ["counts", "observations", "weighted"])
@pytest.mark.parametrize("seed", range(2))
def test_formats_files_and_batches_give_one_result(tmp_path, monkeypatch, seed, layout):
    rng = np.random.default_rng([seed, len(layout)])
    table = make_table(rng, 150)
    expected = compute_expected(table, layout)
    options = ReadOptions(exclude=["source=test"], invalid_rows="drop")
    query = GroupQuery(
        *(() if layout == "counts" else ("stars", ["4", "5"])),
        by=["store"],
        weight="w" if layout == "weighted" else None,
        predictors=PredictorColumns(covariates=["opened", "area", "chain"]),
    )
    splits = [[(name, table)] for name in WRITERS]
    for _ in range(4):
        bounds = [0, *np.sort(rng.choice(np.arange(1, 150), 3, replace=False)), 150]
        names = rng.choice(list(WRITERS), 4)
        splits.append([(name, table[bounds[i] : bounds[i + 1]]) for i, name in enumerate(names)])

    for index, split in enumerate(splits):
        inputs = [
            streaming.InputFile(tmp_path / f"{index}-{i}-{x[0]}") for i, x in enumerate(split)
        ]
        for file, (name, part) in zip(inputs, split, strict=True):
            WRITERS[name](part, file.path)
        with monkeypatch.context() as patch:
            if (index + seed) % 2:  # read in batches
                patch.setattr("smallsample.io.text._CHUNK_CHARACTERS", 100)
                limits = {"MAX_IN_MEMORY_BYTES": 500, "BATCH_ROWS": 40, "HEAD_CHARACTERS": 120}
                for name, limit in (limits | {"BATCH_CHARACTERS": 2000}).items():
                    patch.setattr(streaming, name, limit)
            groups = read_groups(inputs, options, query)
        opened, area, chain = groups.predictors.covariates
        assert groups.column_types == {"opened": "date", "area": "number", "chain": "category"}
        assert list(groups.names.astype(float)) == list(expected.index), inputs
        assert list(groups.counts[:, 0]) == list(expected["hits"]), inputs
        assert list(groups.counts.sum(axis=1)) == list(expected["n"]), inputs
        assert list(pd.to_datetime(opened.values, unit="D")) == list(expected["opened"])
        assert list(area.values) == list(expected["area"])
        assert list(chain.labels[chain.codes]) == list(expected["chain"])


def test_formats_and_dataframes_give_one_ranking(cli, tmp_path):
    rng = np.random.default_rng(3)
    table = pd.DataFrame(rng.integers(100, 999, (7, 3)) / 100, columns=list("pqr"))
    table.insert(0, "task", [f"t{index}" for index in range(7)])
    expected = ss.rank(table, higher_is_better=True).mean_ranks.to_dict()
    table.loc[7] = ["Mean", *table[list("pqr")].mean().round(2)]
    for name, write_table in WRITERS.items():
        write_table(table, tmp_path / name)
        result = cli("rank", name, "--higher-is-better", "--format", "json")
        assert result.parse_json()["mean_ranks"] == expected
    for frame in (table, table.astype(str)):
        with pytest.warns(UserWarning, match="left out"):
            assert ss.rank(frame, higher_is_better=True).mean_ranks.to_dict() == expected
