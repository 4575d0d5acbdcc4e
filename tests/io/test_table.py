"""Reading tables in each format, dialect and number convention."""

import pandas as pd
import pytest

from smallsample import InputError
from smallsample.io.options import ReadOptions
from smallsample.io.table import read_table

CLEAN = "page,hits,visits\nNA,3,10\n007,1200,5000\nshop,0,7\n"


def read_labels_and_counts(path, **options):
    table = read_table(path, ReadOptions(**options))
    columns = [table.resolve_column("hits"), table.resolve_column("visits")]
    table.drop_summary_rows(columns, integer=True)
    return list(table.get_text(table.resolve_column("page"))), table.parse_counts(columns).tolist()


EXPECTED = (["NA", "007", "shop"], [[3, 10], [1200, 5000], [0, 7]])


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        *(CLEAN.replace(",", mark) for mark in ("\t", ";", "|", ", ", "  ")),
        CLEAN.replace("\n", ",\n") + ",,,\n,,,\n",
        CLEAN.replace("\n", "\n  \n"),
        CLEAN.replace("page,hits,visits", "Page ,HITS ,Visits "),
        "Traffic, by page\n\n" + CLEAN,
        "Traffic,,\nExported,2026-01-01,\n,,\n" + CLEAN,
        "About,,Counts\n" + CLEAN,
        "sep=;\n" + CLEAN.replace(",", ";"),
        CLEAN + "Total,1203,5017\n",
        CLEAN + ",1203,5017\n",
        CLEAN.replace("1200,5000", '"1,200","5,000"'),
        CLEAN.replace(",", ";").replace("1200;5000", "1.200;5.000"),
        CLEAN.replace("1200,5000", "1\xa0200,5\xa0000"),
        CLEAN.replace("1200,5000", "1.200E+03,5000.0"),
    ],
)
def test_common_text_formats_give_same_table(write, text):
    assert read_labels_and_counts(write(text)) == EXPECTED


def test_workbook_and_parquet_give_same_table(tmp_path):
    frame = pd.DataFrame(EXPECTED[1], columns=["hits", "visits"]).assign(page=EXPECTED[0])
    with pd.ExcelWriter(tmp_path / "book.xlsx") as workbook:
        pd.DataFrame({"A cover sheet": []}).to_excel(workbook, sheet_name="cover", index=False)
        frame.to_excel(workbook, sheet_name="data", index=False, startrow=3, startcol=2)
        frame[:1].to_excel(workbook, sheet_name="short", index=False)
    frame.set_index("page").to_parquet(tmp_path / "data.parquet")
    assert (
        read_labels_and_counts(tmp_path / "book.xlsx")
        == read_labels_and_counts(tmp_path / "data.parquet")
        == EXPECTED
    )
    assert read_labels_and_counts(tmp_path / "book.xlsx", sheet="short")[0] == ["NA"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "empty"),
        ("page,hits,visits\n", "no rows"),
        ("a,3,10\nb,4,12\n", "needs a header"),
        ("page,hits,hits\na,1,2\n", "'hits' is given twice"),
        (CLEAN.replace("3,10", "-3,10"), "row 2, column 'hits': '-3' is negative"),
        (CLEAN.replace("shop,0", "\nshop,"), "row 5, column 'hits': the empty cell"),
        (CLEAN.replace("3,10", "2.5,10"), "not a whole number"),
        (CLEAN.replace("3,10", "three,10"), "'three' is not a number"),
        (CLEAN.replace("5000", "5.000"), "could be 5 or 5000"),
        (CLEAN + "Total,1,2\n", "row 5 .* --summary-rows"),
        (CLEAN + "a,1,2,3\n", "row 5 has more cells"),
        (CLEAN + "a,1,2\n" * 80 + "a,1,2,,,9\n", "line 85"),
        (CLEAN + '"a,1,2\n', "EOF inside string"),
    ],
)
def test_invalid_table_error_names_cause(write, text, message):
    with pytest.raises(InputError, match=message):
        read_labels_and_counts(write(text))


@pytest.mark.parametrize(
    ("name", "message"),
    [("a.csv", "not UTF-8"), ("a.xlsx", "not a workbook"), ("a.parquet", "not Parquet")],
)
def test_invalid_bytes_error_names_format(tmp_path, name, message):
    (tmp_path / name).write_bytes("pagé,hits\n".encode("latin-1"))
    with pytest.raises(InputError, match=message):
        read_table(tmp_path / name)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("a;b\n1,234;2\n", [1.234, 2]),
        ("a,b\n1.234,2\n", [1.234, 2]),
        ("a;b\n1.234;0,5\n", [1234, 0.5]),
        ("a;b\n1.234;0.5\n", [1.234, 0.5]),
        ('a,b\n"1,234.5",\u22122\n', [1234.5, -2]),
        ("a\tb\n12,5%\t1e-3\n", [0.125, 0.001]),
    ],
)
def test_decimal_mark_is_inferred(write, text, expected):
    assert read_table(write(text)).parse_numbers(["a", "b"]).tolist() == [expected]


def test_ambiguous_decimal_mark_requires_option(write):
    path = write("a\tb\n1,234\t2\n")
    with pytest.raises(InputError, match="--decimal"):
        read_table(path).parse_numbers(["a"])
    assert [
        read_table(path, ReadOptions(decimal=mark)).parse_numbers(["a"]).item() for mark in ".,"
    ] == [
        1234,
        1.234,
    ]
