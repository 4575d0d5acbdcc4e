"""A table is either read correctly or rejected with an ambiguous-input error."""

import bz2
import datetime
import gzip
import lzma
import random
from decimal import Decimal

import openpyxl
import pandas as pd
import pytest

from smallsample import InputError
from smallsample.io import groups
from smallsample.io.options import ReadOptions
from smallsample.io.streaming import InputFile
from smallsample.io.table import read_table

PLAIN = "farm,hits,trials\nash,2,11\nelm,5,23\noak,1,17\n"
FARMS = {"ash": (2, 11), "elm": (5, 23), "oak": (1, 17)}


def read_groups(path, by=(), outcome=None, weight=None, **options):
    query = groups.GroupQuery(outcome, by=by, weight=weight)
    result = groups.read_groups([InputFile(path)], ReadOptions(**options), query)
    return {
        name: (row[0], row.sum()) for name, row in zip(result.names, result.counts, strict=True)
    }


def read_scores(path, **options):
    table = read_table(path, ReadOptions(**options))
    columns = [name for name in table.columns if table.is_numeric(name)]
    table.drop_summary_rows(columns)
    return table.parse_numbers(columns).tolist()


def write_workbook(path, rows, merges=(), hidden_first=False):
    workbook = openpyxl.Workbook()
    for row in rows:
        workbook.active.append(row)
    for cells in merges:
        workbook.active.merge_cells(cells)
    if hidden_first:
        hidden_sheet = workbook.create_sheet("old", 0)
        for row in (["farm", "hits", "trials"], ["yew", 9, 9]):
            hidden_sheet.append(row)
        hidden_sheet.sheet_state = "hidden"
    workbook.save(path)
    return path


@pytest.mark.parametrize(
    "rows",
    [
        "E,a,2,11\nE,b,5,23\nE,Total,7,34\nW,c,1,17\nW,d,3,9",
        "E,Subtotal,7,34\nE,a,2,11\nE,b,5,23\nW,Subtotal,4,26\nW,c,1,17\nW,d,3,9",
        "E,a,2,11\nE,b,5,23\nE total,,7,34\nW,c,1,17\nW,d,3,9\nW total,,4,26\nGrand Total,,11,60",
        "E,a,2,11\nW,c,1,17\nE,b,5,23\nW,d,3,9\nE,All,7,34\nW,All,4,26",
        "TOTAL:,,11,60\nE,a,2,11\nE,b,5,23\nW,c,1,17\nW,d,3,9\nMean,,2.75,15",
    ],
)
def test_summary_rows_are_dropped_at_any_position(write, rows):
    path = write(f"side,farm,hits,trials\n{rows}\n")
    assert read_groups(path, ["side"]) == {"E": (7, 34), "W": (4, 26)}


def test_dropped_row_is_reported_in_note(cli, write):
    result = cli("estimate", write(PLAIN.replace("ash", "Total,8,51\nash")), "--method", "laplace")
    assert "row 2 sums up" in result.stderr
    assert "Total" not in result.stdout


@pytest.mark.parametrize("row", ["Total,3,14", "Razem,8,51", "Total,1,17"])
def test_summary_label_or_values_alone_are_ambiguous(write, row):
    path = write(f"{PLAIN}{row}\n")
    with pytest.raises(InputError, match=r"row 5 .* --summary-rows"):
        read_groups(path)
    assert read_groups(path, summary_rows="drop") == FARMS
    assert len(read_groups(path, summary_rows="keep")) == 4


def test_summary_like_labels_are_kept_as_data(write):
    text = "farm,soil,hits,trials\nash,rich,2,11\nTotal Care,poor,5,23\noak,average,1,17\n"
    assert len(read_groups(write(text))) == len(read_groups(write(text + "Total,,8,51\n"))) == 3


@pytest.mark.parametrize("std_cells", [".20,.10", ".163,.082"])
def test_mean_and_std_rows_are_dropped(write, std_cells):
    path = write(f"set,a,b\np,.5,.6\nq,.7,.8\nr,.9,.7\nAvg.,.70,.70\nSD,{std_cells}\nMax,.9,.8\n")
    assert read_scores(path) == [[0.5, 0.6], [0.7, 0.8], [0.9, 0.7]]


@pytest.mark.parametrize(("yes", "no"), [("1", "0"), ("yes", "no")])
def test_total_below_observations_is_dropped(write, yes, no):
    text = f"farm,ill\nash,{yes}\nash,{no}\nelm,{yes}\nelm,{yes}\n"
    for make_total_row in ("Total,3", "Total,4", ",3", "Mean,0.75"):
        assert read_groups(write(text + make_total_row), ["farm"], "ill") == {
            "ash": (1, 2),
            "elm": (2, 2),
        }
    for make_total_row in ("Total,9", "Total,"):
        with pytest.raises(InputError, match="--summary-rows"):
            read_groups(write(text + make_total_row), ["farm"], "ill")
    assert read_groups(write(f"{text}Total,{yes}\nTotal,{no}"), ["farm"], "ill")["Total"] == (1, 2)


def test_total_below_weighted_observations_is_dropped(write):
    path = write("farm,ill,herd\nash,yes,2\nash,no,9\nelm,no,4\nTotal,,15\n")
    assert read_groups(path, ["farm"], "ill", "herd") == {"ash": (2, 11), "elm": (0, 4)}


def test_merged_labels_are_filled_down(tmp_path, write):
    rows = [["Herds"], ["year", "hits", "trials"], [2024, 2, 11], [None, 5, 23], [2025, 1, 17]]
    expected = {"2024": (7, 34), "2025": (1, 17)}
    assert (
        read_groups(write_workbook(tmp_path / "a.xlsx", rows, ["A1:C1", "A3:A4"]), ["year"])
        == expected
    )
    with pytest.raises(InputError, match=r"row 4, column 'trials'.* merged"):
        read_groups(write_workbook(tmp_path / "b.xlsx", rows, ["C3:C4"]))
    saved_as_text = write("year,hits,trials\n2024,2,11\n,5,23\n2025,1,17\n")
    with pytest.raises(InputError, match="--labels merge"):
        read_groups(saved_as_text, ["year"])
    assert read_groups(saved_as_text, ["year"], labels="merge") == expected


def test_stored_numbers_ignore_decimal_option(tmp_path):
    path = write_workbook(tmp_path / "a.xlsx", [["a", "b"], [2.125, "3,5"], [1.375, 4]])
    assert read_scores(path, decimal=",") == read_scores(path) == [[2.125, 3.5], [1.375, 4]]
    frame = pd.DataFrame({"a": [Decimal("2.125"), Decimal("3.000")], "b": ["3,5", "4"]})
    frame.assign(c=1.375).to_parquet(tmp_path / "a.parquet")
    assert read_scores(tmp_path / "a.parquet") == [[2.125, 3.5, 1.375], [3, 4, 1.375]]


def test_formula_errors_are_rejected_and_hidden_sheets_skipped(tmp_path):
    rows = [["farm", "hits", "trials", "rate"], ["ash", 0, 0, "#DIV/0!"]]
    path = write_workbook(tmp_path / "a.xlsx", rows, hidden_first=True)
    assert (read_groups(path), read_groups(path, sheet="old")) == ({"ash": (0, 0)}, {"yew": (9, 9)})
    with pytest.raises(InputError, match="row 3, column 'hits': '#REF!'"):
        read_groups(write_workbook(tmp_path / "b.xlsx", [*rows, ["#REF!"] * 4]))
    with pytest.raises(InputError, match="row 3, column 'farm': '#NAME"):
        read_groups(write_workbook(tmp_path / "c.xlsx", [*rows, ["#NAME?", 1, 2]]), ["farm"])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('a,note,b\n1,wet,2\n3,",4\n5,",6\n7,dry,8\n', "row 3 has a quote"),
        ("a,b\n.5,.6*\n.7,.8**\n", r"row 2, column 'b': '.6\*' .* only the number"),
        ("a,b\n5.1 \u00b1 0.2,6\n7.0 (0.3),8\n", "row 2, column 'a'.* only the number"),
        ("a,b\n55%,60\n70%,80\n", "row 2, column 'b': '60' has no % sign"),
    ],
)
def test_ambiguous_cell_error_names_location(write, text, message):
    with pytest.raises(InputError, match=message):
        read_scores(write(text))


def test_multiline_cell_is_parsed(write):
    assert read_scores(write('a,note,b\n1,"wet, cold,\nand dark",2\n')) == [[1, 2]]


@pytest.mark.parametrize(
    "text",
    [
        '"farm","hits","trials"\n"7","ash",2,11\n"2","elm",5,23\n"3","oak",1,17\n',
        '"hits" "trials"\n"ash" 2 11\n"elm" 5 23\n"oak" 1 17\n',
        "| farm | hits | trials |\n|:--|--:|--:|\n| ash | 2 | 11 |\n|elm|5|23|\n|oak|1|17|\n",
        PLAIN.replace("oak", "farm,hits,trials\noak"),
    ],
)
def test_r_markdown_and_concatenated_tables_are_parsed(write, text):
    assert read_groups(write(text)) == FARMS


@pytest.mark.parametrize(("suffix", "compression"), [("gz", gzip), ("bz2", bz2), ("xz", lzma)])
def test_compressed_files_are_decompressed(tmp_path, suffix, compression):
    path, data = tmp_path / f"a.csv.{suffix}", compression.compress(PLAIN.encode())
    path.write_bytes(data)
    assert read_groups(path) == FARMS
    for damaged in (data[:-9], PLAIN.encode()):
        path.write_bytes(damaged)
        with pytest.raises(InputError, match="damaged"):
            read_groups(path)


@pytest.mark.parametrize(
    ("encoding", "name"), [("cp1252", "\xe9rable"), ("utf-16", "fir"), ("utf-16-le", "fir")]
)
def test_non_utf8_file_requires_encoding_option(cli, tmp_path, encoding, name):
    (tmp_path / "a.csv").write_bytes(PLAIN.replace("ash", name).encode(encoding))
    assert "--encoding" in cli("estimate", "a.csv").stderr
    assert name in cli("estimate", "a.csv", "--encoding", encoding, "--method", "laplace").stdout
    assert "unknown encoding" in cli("estimate", "a.csv", "--encoding", "hex").stderr


def test_parquet_binary_and_timestamp_columns_are_preserved(cli, tmp_path):
    frame = pd.DataFrame({"farm": ["ash", "elm"], "hits": [2, 5], "trials": [11, 23]})
    frame = frame.assign(key=[b"\xff\x00", None], seen=[datetime.datetime(2020, 1, 2), None])
    frame.set_index("farm", drop=False).to_parquet(tmp_path / "a.parquet")
    result = cli("estimate", "a.parquet", "--method", "laplace", "--format", "json").parse_json()
    assert [(row["farm"], row["key"], row["seen"]) for row in result["rows"]] == [
        ("ash", "ff00", "2020-01-02T00:00:00"),
        ("elm", None, None),
    ]


def test_output_follows_symlink_and_preserves_mode(cli, write, tmp_path):
    target = write("old", "kept/result")
    target.chmod(0o640)
    (tmp_path / "link.csv").symlink_to(target)
    assert cli("estimate", 2, 9, "-o", "link.csv").exit_code == 0
    assert (tmp_path / "link.csv").is_symlink()
    assert target.read_text().startswith("successes,trials")
    assert target.stat().st_mode & 0o777 == 0o640


def test_cost_table_ignores_index_and_total(cli, write):
    clean = write("action,wet,dry\ngo,9,1\nstay,4,4\n", "clean.csv")
    saved = write(",action,wet,dry\n1,go,9,1\n0,stay,4,4\n2,Total,13,5\n")
    assert (
        cli("decide", saved, "-p", "wet=0.2").stdout == cli("decide", clean, "-p", "wet=0.2").stdout
    )
    assert "Choose go" in cli("decide", saved, "-p", "wet=0.2").stdout


def add_noise_rows(rng, header, rows):
    """Return CSV with a random subset of subtotals, total, index, repeated headers and title."""

    def make_total_row(labels, block):
        return [*labels, *map(sum, list(zip(*block, strict=True))[2:])]

    lines, word = [], rng.choice(["Total", "Subtotal", "sum", "All", ""])
    subtotals = rng.choice([None, lambda side: [side, word], lambda side: [f"{side} total", ""]])
    for side in sorted({row[0] for row in rows}):
        block = [row for row in rows if row[0] == side]
        lines += [*block, *([make_total_row(subtotals(side), block)] if subtotals else [])]
    if rng.random() < 0.6:
        name = rng.choice(["Total", "Grand total", "Overall", ""])
        lines.insert(rng.choice([0, len(lines)]), make_total_row([name, ""], rows))
    if rng.random() < 0.5:
        index = rng.sample(range(len(lines)), len(lines))
        header = [rng.choice(["", "index"]), *header]
        lines = [[number, *line] for number, line in zip(index, lines, strict=True)]
    for _ in range(rng.choice([0, 0, 1, 2])):
        lines.insert(rng.randrange(len(lines)), header)
    title = rng.choice([[], [["Herds"]], [["Herds, by farm"], []], [["Year", 2026], []]])
    return "\n".join(",".join(map(str, line)) for line in [*title, header, *lines])


@pytest.mark.parametrize("outcome", [None, "ill"])
def test_noise_rows_give_same_result_or_ambiguity_error(write, outcome):
    rng, success_count = random.Random(13), 0
    for _ in range(60):
        rows, expected = [], {}
        for side in "ENW"[: rng.randint(2, 3)]:
            sizes = [1 if outcome else rng.randint(5, 60) for _ in range(rng.randint(2, 6))]
            hits = [rng.randint(0, size) for size in sizes]
            expected[side] = (sum(hits), sum(sizes))
            for index, pair in enumerate(zip(hits, sizes, strict=True)):
                rows.append([side, f"{side}{index}", *(pair[:1] if outcome else pair)])
        header = ["side", "farm", *([outcome] if outcome else ["hits", "trials"])]
        text = add_noise_rows(rng, header, rows)
        try:
            result = read_groups(write(text), ["side"], outcome)
        except InputError as error:
            result = str(error)
        assert result == expected or "--summary-rows" in result, text
        success_count += result == expected
    assert success_count >= 20  # the reader must not reject every table


def test_empty_labels_in_long_table_are_distinguished_from_subtotals(write):
    rng = random.Random(5)
    rows = [(f"s{index // 4}", rng.randint(0, 2), rng.randint(2, 4)) for index in range(2400)]
    header = "side,farm,hits,trials\n"
    lines_with_empty_labels = [
        f"{side},{rng.choice(['a', 'b', 'c', ''])},{hits},{n}\n" for side, hits, n in rows
    ]
    expected = read_groups(
        write(header + "".join(lines_with_empty_labels)), ["side"], summary_rows="keep"
    )
    assert read_groups(write(header + "".join(lines_with_empty_labels)), ["side"]) == expected
    lines = [f"{side},a,{hits},{n}\n" for side, hits, n in rows]
    lines += [f"{side},,{hits},{n}\n" for side, (hits, n) in expected.items()]
    path = write(header + "".join(lines))
    with pytest.raises(InputError, match="--summary-rows"):
        read_groups(path, ["side"])
    assert read_groups(path, ["side"], summary_rows="drop") == expected


def test_sd_and_max_labels_alone_are_data(write):
    assert list(read_groups(write(PLAIN.replace("elm", "SD").replace("oak", "Max")))) == [
        "ash",
        "SD",
        "Max",
    ]


def test_weak_label_with_partial_match_is_ambiguous(write):
    with pytest.raises(InputError, match="row 4 "):
        read_groups(write("farm,hits,trials\na,1,4\nb,1,4\nAll,2,8\nc,0,5\nAll,3,9\n"))
