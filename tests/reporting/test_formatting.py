"""Rare rates, narrow intervals and high levels stay readable in tables and LaTeX."""

import re

import numpy as np
import pandas as pd
import pytest

from smallsample.io.latex import format_latex_table
from smallsample.reporting.formatting import (
    format_cell,
    format_compact,
    format_distinct,
    format_level,
    format_probability,
    format_result_table,
    format_table,
)

INTERVAL_COLUMNS = ["lower", "estimate", "upper"]
COSTS = ["--states", "fail,hold", "--action", "mend=1,1"]


def convert_latex_exponents(text):
    """Convert LaTeX powers of ten to e notation."""
    return re.sub(
        r"\$([\d.]+)\\times10\^\{(-?\d+)\}\$", lambda match: f"{match[1]}e{int(match[2]):+03}", text
    )


def parse_printed_row(text, output_format):
    """Return the only row of a printed table, by column name."""
    if output_format == "latex":
        text = convert_latex_exponents(text)
        lines = [line.replace("\\_", "_") for line in text.splitlines() if " & " in line]
        header, row = (line.removesuffix(r" \\").split(" & ") for line in lines)
    else:
        header, _, row = (line.split() for line in text.splitlines()[-3:])
    return dict(zip(header, row, strict=True))


@pytest.mark.parametrize("output_format", ["table", "latex"])
@pytest.mark.parametrize("counts", [(16, 10**7), (4_999_998, 5_000_000), (7 * 10**11, 10**12)])
def test_estimate_and_bounds_print_distinctly(cli, counts, output_format):
    exact = cli("estimate", *counts, "--format", "json").parse_json()["rows"][0]
    row = parse_printed_row(
        cli("estimate", *counts, "--format", output_format).stdout, output_format
    )
    lower, estimate, upper = printed = [float(row[name]) for name in INTERVAL_COLUMNS]
    assert 0 < lower < estimate < upper < 1
    width = exact["upper"] - exact["lower"]
    assert printed == pytest.approx(
        [exact[name] for name in INTERVAL_COLUMNS], abs=width / 2, rel=0
    )


def test_any_interval_keeps_its_order_and_stays_inside_0_and_1():
    rng = np.random.default_rng(5)
    estimate = 10 ** rng.uniform(-9, -0.31, 2000)
    half_width = estimate * 10 ** rng.uniform(-6, -0.1, 2000)
    intervals = np.column_stack([estimate - half_width, estimate, estimate + half_width])
    intervals = np.vstack([intervals, 1 - intervals[:, ::-1]])
    printed = format_result_table(pd.DataFrame(intervals, columns=INTERVAL_COLUMNS)).to_numpy(float)
    assert (np.diff(printed, prepend=0, append=1) > 0).all()
    assert printed == pytest.approx(intervals, abs=5.01e-5)


def test_extra_digits_are_added_per_row():
    rows = pd.DataFrame(
        [[0.25, 0.1, 0.26, 0.5], [0.400012, 0.400011, 0.400012, 0.400013], [np.nan, 0, 0, 1]],
        columns=["rate", *INTERVAL_COLUMNS],
    )
    assert format_result_table(rows).to_numpy().tolist() == [
        ["0.2500", "0.1000", "0.2600", "0.5000"],
        ["0.400012", "0.400011", "0.400012", "0.400013"],
        ["", "0.0000", "0.0000", "1.0000"],
    ]


def test_text_in_columns_named_like_an_interval_stays_text():
    rows = pd.DataFrame([["a", "b", "c", "d"]], columns=[*INTERVAL_COLUMNS, "p_above"])
    assert format_result_table(rows).to_numpy().tolist() == [["a", "b", "c", "d"]]


def test_study_tables_keep_fixed_digits():
    assert format_table(pd.DataFrame({"a": [0.999999, 2e-5]}))["a"].tolist() == [
        "1.0000",
        "2.00e-05",
    ]


@pytest.mark.parametrize("style", [format_cell, format_compact])
@pytest.mark.parametrize("value", [5e-324, 4e-5, 0.99995, 0.99996, 1 - 1e-9, 1 - 2**-53])
def test_probability_never_rounds_to_certainty(style, value):
    assert 0 < float(style(value)) < 1


def test_adjacent_floats_print_distinctly():
    values = [0.0011, float(np.nextafter(0.0011, 1))]
    assert list(map(float, format_distinct(values))) == values


@pytest.mark.parametrize(
    ("level", "text"),
    [(0.9, "90%"), (0.57, "57%"), (0.975, "97.5%"), (0.99999999, "99.999999%"), (0.001, "0.1%")],
)
def test_level_is_not_rounded(level, text):
    assert format_level(level) == text


def test_extreme_tail_probability_is_right_aligned_bound():
    table = format_result_table(pd.DataFrame({"p_above": [0, 3e-9, 0.5, 0.99999, 1, np.nan]}))
    assert table["p_above"].tolist() == ["<0.0001", "<0.0001", "0.5000", ">0.9999", ">0.9999", ""]
    assert r"\begin{tabular}{r}" in format_latex_table(table, "")
    assert format_probability(0.9721, 1, as_percent=True) == "97.2%"


@pytest.mark.parametrize("output_format", ["table", "latex"])
def test_unseen_prints_a_tiny_mass_and_a_high_level(cli, write, output_format):
    path = write("r,n_r\n1,40\n2,9\n3,4\n50000000,2\n")
    output = convert_latex_exponents(
        cli("unseen", path, "--level", "0.99999999", "--format", output_format).stdout
    ).replace("\\", "")
    assert "Unseen mass: 4.00e-07 (99.999999% interval" in output
    assert "Coverage: 0.99999960." in output


def test_unseen_prints_narrow_interval_distinctly(cli, write):
    path = write("r,n_r\n1,400000000000\n2,150000000000\n3,100000000000\n")
    match = re.search(r"mass: (\S+) \(95% interval (\S+) to (\S+)\)", cli("unseen", path).stdout)
    estimate, lower, upper = map(float, match.groups())
    assert lower < estimate == 0.4 < upper
    other = write(path.read_text(), "other.csv")
    cells = cli("unseen", path, other, "--format=latex").stdout.split()
    assert [cells.count(number) for number in match.groups()] == [2, 2, 2]


def test_decide_never_rounds_to_certainty(cli):
    output = cli("decide", *COSTS, "--action", "wait=1.000001,0", "-p", "fail=0.000002").stdout
    assert "fail 2e-06, hold 0.999998." in output
    assert "P(fail) = 0.999999:" in output
    counted = [*COSTS, "--action", "wait=2,0", "--trials", 400, "--count"]
    assert "chance >99.9%." in cli("decide", *counted, "fail=390").stdout
    assert "chance <0.1%." in cli("decide", *counted, "fail=3").stdout


def test_decide_gives_latex_the_digits_of_its_table(cli):
    result = cli("decide", *COSTS, "--action", "wait=2,1", "-p", "fail=2e-6", "--format", "latex")
    assert "wait & 1.000002 & no" in result.stdout


def test_error_does_not_round_sum_to_1(cli):
    result = cli("decide", *COSTS, "-p", "fail=0.5", "-p", "hold=0.500003")
    assert result.is_rejected("add up to 1.000003, not to 1")
