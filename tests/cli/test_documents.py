"""The HTML, Markdown and workbook outputs."""

import io
from html.parser import HTMLParser

import openpyxl
import pandas as pd
import pytest
from helpers import EXAMPLES
from markdown_it import MarkdownIt

LABELS = [
    "=1+1",
    "{=A1*2}",
    "<r><t>x</t></r>",
    "<script>alert(1)</script>",
    "a|b *c* _d_ `e`",
    "[x](https://example.org)",
    "&amp; $1$ \\",
    "007",
]
COMMANDS = [
    ("estimate", EXAMPLES / "suppliers.csv"),
    ("estimate", EXAMPLES / "suppliers.csv", "--compare"),
    ("rank", EXAMPLES / "accuracy.csv", "--higher-is-better"),
    ("unseen", EXAMPLES / "harbour.txt"),
]


class ParsedPage(HTMLParser):
    """The start tags of a page, and the text of its table cells."""

    def __init__(self, html):
        super().__init__()
        self.tags, self.cells, self._is_in_cell = [], [], False
        self.feed(html)

    def handle_starttag(self, tag, attrs):
        self.tags.append(tag)
        self._is_in_cell = tag == "td"

    def handle_data(self, data):
        if self._is_in_cell and data.strip():
            self.cells.append(data)


@pytest.fixture
def labelled_counts(write):
    rows = pd.DataFrame({"name": LABELS, "hits": range(len(LABELS)), "trials": 20})
    return write(rows.to_csv(index=False))


@pytest.mark.parametrize("output_format", ["html", "markdown"])
def test_labels_are_displayed_verbatim(cli, labelled_counts, output_format):
    text = cli("estimate", labelled_counts, "--best", "highest", "--format", output_format).stdout
    if output_format == "markdown":
        text = MarkdownIt().enable(["table", "strikethrough"]).render(text)
    page = ParsedPage(text)
    assert set(LABELS) <= set(page.cells)
    assert not {"script", "a", "em", "code", "r"} & set(page.tags)


def test_workbook_stores_labels_as_text(cli, labelled_counts):
    assert cli("estimate", labelled_counts, "-o", "out.xlsx").exit_code == 0
    _, *cells = openpyxl.load_workbook("out.xlsx")["Results"]["A"]
    assert [cell.value for cell in cells] == LABELS
    assert {(cell.data_type, cell.hyperlink) for cell in cells} == {("s", None)}


@pytest.mark.parametrize("command", COMMANDS, ids=lambda command: command[0])
def test_workbook_rows_equal_csv_rows(cli, command):
    assert cli(*command, "-o", "out.xlsx").exit_code == 0
    expected = pd.read_csv(io.StringIO(cli(*command, "--format", "csv").stdout))
    pd.testing.assert_frame_equal(
        pd.read_excel("out.xlsx", engine="openpyxl"), expected, check_dtype=False
    )


def test_page_has_rows_that_the_terminal_omits(cli, write):
    rows = "".join(f"group{index},{index % 7},30\n" for index in range(150))
    counts = write(f"name,hits,trials\n{rows}")
    assert "group149" not in cli("estimate", counts).stdout
    assert "group149" in ParsedPage(cli("estimate", counts, "--format", "html").stdout).cells


def test_document_repeats_notes_on_dropped_rows(cli, write):
    counts = write("name,hits,trials\na,1,10\nb,5,12\nc,2,9\nTotal,8,31\n")
    result = cli("estimate", counts, "--format", "markdown")
    assert result.stderr.startswith("note: row")
    assert "Note: row" in result.stdout


def test_rejects_text_too_long_for_a_cell(cli, write, tmp_path):
    counts = write(f"name,hits,trials\n{'x' * 40_000},1,10\nb,5,12\n")
    assert cli("estimate", counts, "-o", "out.xlsx").is_rejected("40,000 characters")
    assert not (tmp_path / "out.xlsx").exists()
