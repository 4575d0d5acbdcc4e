"""Each column gets one type, whichever files and formats hold it."""

import datetime

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import smallsample as ss
from smallsample.io.groups import GroupQuery, read_groups
from smallsample.io.options import ReadOptions
from smallsample.io.predictors import PredictorColumns
from smallsample.io.streaming import InputFile
from smallsample.utils.column_types import convert_predictor

JSON = ("--format", "json")
DAYS = pd.date_range("2023-02-06", periods=9, freq="7D")
HITS = [1, 3, 4, 8, 9, 13, 15, 18, 21]


def build_frame(values):
    return pd.DataFrame({"x": values, "hits": HITS, "n": 25})


def read_covariate(path, *column_types):
    query = GroupQuery(predictors=PredictorColumns(covariates=["x"]))
    groups = read_groups([InputFile(path)], ReadOptions(column_types=column_types), query)
    return groups.column_types["x"], groups.predictors.covariates[0]


def get_counts(result, label):
    return {row[label]: (row["successes"], row["trials"]) for row in result.parse_json()["rows"]}


@pytest.mark.parametrize(
    "layout",
    [
        "%Y-%m-%d",
        "%Y/%m/%d",
        "%Y-%m-%dT%H:%M:%SZ",
        "%d/%m/%Y",
        "%m/%d/%y",
        "%d.%m.%Y",
        "%G-W%V",
        "%d %b %Y",
        "%B %d, %Y",
        "%d-%b-%y",
        "%m/%d/%Y %H:%M",
    ],
)
def test_text_dates_are_days_since_epoch(write, layout):
    frame = build_frame(DAYS.strftime(layout))
    column_type, covariate = read_covariate(write(frame.to_csv(index=False)))
    first_day = (datetime.date(2023, 2, 6) - datetime.date(1970, 1, 1)).days
    assert (column_type, list(covariate.values)) == ("date", list(first_day + 7 * np.arange(9)))
    assert list(convert_predictor(frame["x"])) == list(DAYS)


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["$1,200", "$5.50", "-$3", "($2)"], [1200, 5.5, -3, -2]),
        (["1.200,5 €", "3 €"], [1200.5, 3]),
        (["5 mg", "0", "12.5 mg"], [5, 0, 12.5]),
        (["1 day", "14 days"], [1, 14]),
        (["12 %", "7.5%"], [0.12, 0.075]),
    ],
)
def test_prices_and_quantities_are_numbers(write, cells, expected):
    frame = build_frame(np.resize(cells, 9))
    column_type, covariate = read_covariate(write(frame.to_csv(index=False)))
    assert (column_type, list(covariate.values)) == ("number", list(np.resize(expected, 9)))
    assert list(convert_predictor(frame["x"])) == list(covariate.values)


@pytest.mark.parametrize(
    "cells",
    [
        ["18-24", "25-34", "65+"],
        ["1st", "2nd", "crew"],
        ["007", "12"],
        ["k0", "k1"],
        ["<25", "25-35", ">35"],
        ["May", "June"],
    ],
)
def test_bands_ordinals_and_codes_are_categories(write, cells):
    path = write(build_frame(np.resize(cells, 9)).to_csv(index=False))
    assert read_covariate(path)[0] == "category"


@pytest.mark.parametrize(
    "cells",
    [
        ["2021", "2022", "2022 resit"],
        ["5 mg", "1 g", "20 mg"],
        ["1.5", "2", "<0.5", "unknown"],
        ["2023-01-05", "17/02/2023", "2023-03-01"],
        [f"batch {letter}" for letter in "abcdefghi"],
    ],
)
def test_doubtful_text_is_never_silently_a_category(write, cells):
    frame = build_frame(np.resize(cells, 9))
    path = write(frame.to_csv(index=False))
    with pytest.raises(ss.InputError, match="--column-type x=category"):
        read_covariate(path)
    with pytest.raises(ss.InputError, match="dtype"):
        convert_predictor(frame["x"])
    assert list(read_covariate(path, "X=category")[1].labels) == cells
    assert convert_predictor(frame["x"].astype("category")).dtype == "category"


def test_mixed_currencies_are_rejected(write):
    with pytest.raises(ss.InputError, match=r"row 3, column 'x': '€4' is not in \$"):
        read_covariate(write(build_frame(np.resize(["$3", "€4"], 9)).to_csv(index=False)))


def test_ambiguous_day_and_month_need_a_format(write):
    path = write(build_frame([f"01/{month:02}/2023" for month in range(1, 10)]).to_csv(index=False))
    with pytest.raises(ss.InputError, match=r"row 3.*2023-02-01 or 2023-01-02.*x=date:%d/%m/%Y"):
        read_covariate(path)
    assert np.diff(read_covariate(path, "x=date:%d/%m/%Y")[1].values)[:2].tolist() == [31, 28]
    assert np.diff(read_covariate(path, "x=date:%m/%d/%Y")[1].values)[:2].tolist() == [1, 1]


def test_two_digit_years_of_unclear_century_are_rejected():
    with pytest.raises(ss.InputError, match="'14/03/61' has a year of two digits"):
        convert_predictor(pd.Series(["14/03/61", "25/12/99"], name="born"))


def test_digits_as_text_warn_in_python():
    with pytest.warns(UserWarning, match="astype"):
        assert convert_predictor(pd.Series(["1", "2"], name="x")).tolist() == [1, 2]


def test_numeric_codes_can_be_declared_categories(write):
    path = write(build_frame([1, 2, 3] * 3).to_csv(index=False))
    assert read_covariate(path)[0] == "number"
    assert list(read_covariate(path, "x=category")[1].labels) == ["1", "2", "3"]


@pytest.mark.parametrize(
    ("argument", "message"),
    [("x", "COL=TYPE"), ("x=text", "unknown type"), ("y=date", "unknown column for --column-type")],
)
def test_invalid_column_type_is_rejected(cli, write, argument, message):
    path = write(build_frame(HITS).to_csv(index=False))
    assert cli("estimate", path, "--column-type", argument).is_rejected(message)


def test_saved_prior_reads_text_dates(cli, write):
    path = write(build_frame(DAYS).to_csv(index=False))
    first = cli("estimate", path, "--covariate", "x", "--save-prior", "p.json", *JSON).parse_json()
    second = cli("estimate", path, "--use-prior", "p.json", *JSON).parse_json()
    assert [row["estimate"] for row in second["rows"]] == pytest.approx(
        [row["estimate"] for row in first["rows"]], abs=0.01
    )


@pytest.mark.parametrize("success", ["4", "4.0"])
def test_integer_spellings_are_one_value(cli, write, success):
    first = write("depot,grade\n1,4\n2,2\n", "a.csv")
    second = write("depot;grade\n1,0;4,0\n1,0;1,0\n2,0;4,0\n", "b.csv")
    pd.DataFrame({"depot": [2.0], "grade": [4.0]}).to_parquet("c.parquet")
    flags = ["--outcome", "grade", "--by", "depot", "--m", 2, *JSON]
    result = cli("estimate", first, second, "c.parquet", *flags, "--success", success)
    assert get_counts(result, "depot") == {"1": (2, 3), "2": (2, 3)}
    classes = cli("estimate", first, second, "c.parquet", *flags).parse_json()["rows"]
    assert [row["grade"] for row in classes] == ["1", "2", "4"] * 2


def test_trailing_zero_after_decimals_is_ambiguous(cli, write):
    arguments = ["estimate", write("v,s,n\n1.1,1,4\n1.10,2,5\n"), "--by", "v", "--m", 2, *JSON]
    assert cli(*arguments).is_rejected("'1.10' is nearly '1.1'")
    assert get_counts(cli(*arguments, "--column-type", "v=number"), "v") == {"1.1": (3, 9)}
    assert len(get_counts(cli(*arguments, "--column-type", "v=category"), "v")) == 2


def test_counts_come_from_several_files(cli, write):
    first = write("ward,cases,n,remark\nA,3,1200,x\nB,1,40,y\nTotal,4,1240,\n", "a.csv")
    second = write("N;Cases;Ward\n2.000;5;A\n7;0;C\n", "b.csv")
    result = cli("estimate", first, second, "--by", "ward", "--m", 2, *JSON)
    assert get_counts(result, "ward") == {"A": (8, 3200), "B": (1, 40), "C": (0, 7)}
    separate = cli("estimate", second, second, "--m", 2, *JSON)
    assert [row["N"] for row in separate.parse_json()["rows"]] == [2000, 7] * 2
    assert "--by Ward adds them up" in separate.stderr
    invalid = write("ward,cases,n\nA,9,2\nB,1,2\n", "c.csv")
    assert cli("estimate", first, invalid).is_rejected("row 2 of", "c.csv", "more than the trials")


@pytest.mark.parametrize(
    ("cells", "options"),
    [
        (["1.200", "15", "2,5"], {"decimal": ","}),
        (["$1,200", "$15", "$2"], {}),
        (["1 Feb 2024", "3 Jan 2024", "20 Dec 2023"], {}),
    ],
)
def test_rows_are_sorted_as_read(write, cells, options):
    path = write("v\ts\tn\n" + "".join(f"{cell}\t1\t4\n" for cell in cells))
    groups = read_groups([InputFile(path)], ReadOptions(**options), GroupQuery())
    assert list(groups.sort_rows(groups.columns, "v", descending=False)["v"]) == cells[::-1]


def test_int96_dates_do_not_overflow(cli):
    ends = pa.array([datetime.datetime(9999, 12, 31)] * 2, pa.timestamp("us"))
    table = pa.table({"end": ends, "y": [0, 1]})
    pq.write_table(table, "a.parquet", use_deprecated_int96_timestamps=True)
    result = cli("estimate", "a.parquet", "--outcome", "y", "--by", "end", "--m", 2, *JSON)
    assert get_counts(result, "end") == {"9999-12-31T00:00:00": (1, 2)}


@pytest.mark.parametrize("file_count", [1, 2])
@pytest.mark.parametrize("flags", ["--outcome y --by key", "--outcome key", "--by key"])
@pytest.mark.parametrize("keys", [[[1, 2], [3]], [{"a": 1}, {"a": 2}], np.float16([0.1, 0.2])])
def test_parquet_type_that_cannot_label_is_named(cli, keys, flags, file_count):
    pq.write_table(pa.table({"key": keys, "y": [0, 1], "s": [1, 2], "n": [3, 4]}), "a.parquet")
    result = cli("estimate", *["a.parquet"] * file_count, *flags.split())
    assert result.is_rejected("column 'key' holds")


@pytest.mark.parametrize("file_count", [1, 2])
def test_grouped_rows_hold_weights_and_extra_columns(write, file_count):
    path = write("g,y,w,risk\na,1,0.5,0.2\na,1,1.5,0.2\na,0,3,0.1\nb,0,2,0.4\n")
    query = GroupQuery("y", by=["g"], weight="w", extra_columns={"Risk": "nonnegative"})
    rows = read_groups([InputFile(path)] * file_count, ReadOptions(), query).rows
    risks = rows.columns["Risk"].to_numpy() * rows.counts.sum(axis=1)
    for values, expected in (
        (rows.counts, [[2, 3], [0, 2]]),
        (rows.frequencies, [[2, 1], [0, 1]]),
        (rows.squared_weights, [[2.5, 9], [0, 4]]),
        (risks, [0.7, 0.8]),
    ):
        np.testing.assert_allclose(rows.sum_by_group(values), file_count * np.array(expected))
    assert rows.has_fractional_weights


@pytest.mark.parametrize("cells", [DAYS.strftime("%d/%m/%Y"), [f"${x}.50" for x in range(9)]])
def test_dataframe_and_file_give_same_estimates(cli, write, cells):
    frame = build_frame(cells)
    result = cli(
        "estimate", write(frame.to_csv(index=False)), "--covariate", "x", *JSON
    ).parse_json()
    expected = ss.estimate(frame["hits"], frame["n"], covariates=frame[["x"]])
    assert [row["estimate"] for row in result["rows"]] == pytest.approx(list(expected["estimate"]))
    assert result["prior"]["effects"][0]["clear"]
    assert result["column_types"] == {"x": "number" if "$" in cells[0] else "date"}


@pytest.mark.parametrize("role", ["--within", "--covariate"])
def test_saved_prior_matches_other_spelling_of_labels(cli, write, role):
    frame = build_frame(np.repeat([1, 2, 3], 3))
    path = write(frame.to_csv(index=False))
    cli("estimate", path, role, "x", "--column-type", "x=category", "--save-prior", "p.json")
    estimates = []
    for dtype in (int, float):
        path = write(frame.astype({"x": dtype}).assign(hits=0, n=0).to_csv(index=False))
        result = cli("estimate", path, "--use-prior", "p.json", *JSON).parse_json()
        estimates.append([row["estimate"] for row in result["rows"]])
    assert estimates[0] == estimates[1]
    assert estimates[0][0] < estimates[0][-1] / 2
