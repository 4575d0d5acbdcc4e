"""Null labels in Parquet stay missing, and do not affect validation of the other labels."""

import csv

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

ESTIMATE = ["estimate", "rows.parquet", "--outcome", "y", "--by", "g", "--m", 2, "--prior", 0.5]
pytestmark = pytest.mark.parametrize(
    "arrow_type", [pa.string(), pa.dictionary(pa.int32(), pa.string())]
)


def write_labels(labels, arrow_type):
    pq.write_table(pa.table({"g": pa.array(labels, arrow_type), "y": [1, 0, 1, 0]}), "rows.parquet")


def test_null_label_is_written_as_empty_cell(cli, arrow_type):
    write_labels(["=a", None, "nan", "None"], arrow_type)
    rows = csv.DictReader(cli(*ESTIMATE, "--format", "csv").stdout.splitlines())
    assert [row["g"] for row in rows] == ["'=a", "", "nan", "None"]


def test_near_duplicate_labels_are_detected_despite_null(cli, arrow_type):
    write_labels(["Red", None, "red.", "blue"], arrow_type)
    assert cli(*ESTIMATE).is_rejected("'red.' is nearly 'Red'")
    rows = cli(*ESTIMATE, "--labels", "merge", "--format", "json").parse_json()["rows"]
    assert [(row["g"], row["trials"]) for row in rows] == [("Red", 2), (None, 1), ("blue", 1)]
