"""Encoding and ordering of outcome values, and repeated options."""

import pytest
import typer

from smallsample.cli.app import app

STARS = "inn,stars\na,5\na,4\na,4\na,1\nb,3\nb,5\nb,2\n"
BY_INN = ["--outcome", "stars", "--by", "inn", "--format", "json"]
SINGLE_OPTIONS = [
    pytest.param(name, option, id=f"{name} {option.opts[0]}")
    for name, command in typer.main.get_command(app).commands.items()
    for option in command.params
    if option.param_type_name == "option" and not (option.multiple or option.is_flag)
]


def get_counts(result):
    return [(row["successes"], row["trials"]) for row in result.parse_json()["rows"]]


@pytest.mark.parametrize("values", ["45", "54", "454"])
def test_repeated_success_values_count_once(cli, write, values):
    flags = [f"--success={value}" for value in values]
    assert get_counts(cli("estimate", write(STARS), *BY_INN, *flags)) == [(3, 4), (1, 3)]


def test_success_ignores_case_and_none_is_an_outcome(cli, write):
    path = write("inn,stars\na,Good\na,great\na,none\nb,GOOD\nb,poor\n")
    result = cli("estimate", path, *BY_INN, "--success", "good", "--success", "Great")
    assert get_counts(result) == [(2, 3), (1, 2)]


def test_unknown_success_value_is_rejected(cli, write):
    result = cli("estimate", write(STARS), *BY_INN, "--success", "44", "--success", "5")
    assert result.is_rejected("'44'", "'stars'")


def test_missing_numeric_outcome_is_rejected(cli, write):
    result = cli("estimate", write(STARS + "b,NA\n"), *BY_INN, "--success", "5")
    assert result.is_rejected("row 9", "'NA' is a missing outcome")


@pytest.mark.parametrize(
    ("separator", "ordered"),
    [
        (",", ["0", "2", "9", "10", "100"]),
        (",", ["-10", "-2", "0.5", "3", "1e2"]),
        (";", ["2,25", "2,5", "10", "1.000"]),
        (",", ["2", "007", "11", "NA"]),
    ],
)
def test_numeric_classes_are_sorted_by_value_with_note(cli, write, separator, ordered):
    observations = [value for count, value in enumerate(ordered, 1) for _ in range(count)]
    path = write(
        f"inn{separator}stars\n" + "".join(f"a{separator}{v}\n" for v in observations[::-1])
    )
    result = cli("estimate", path, *BY_INN, "--method", "laplace")
    rows = result.parse_json()["rows"]
    assert [(row["count"], row["stars"]) for row in rows] == list(enumerate(ordered, 1))
    assert "note: 'stars' holds numbers" in result.stderr


@pytest.mark.parametrize("outcomes", [["poor", "fair", "good"], ["0", "1", "1"]])
def test_word_and_binary_outcomes_have_no_note(cli, write, outcomes):
    path = write("inn,stars\n" + "".join(f"a,{value}\n" for value in outcomes))
    result = cli("estimate", path, *BY_INN, "--method", "laplace")
    assert (result.exit_code, result.stderr) == (0, "")


@pytest.mark.parametrize(("command", "option"), SINGLE_OPTIONS)
def test_repeated_single_value_option_is_rejected(cli, command, option):
    choices = ["errors", "simulation"] if option.opts[0] == "--kind" else "12"
    first, second = ([value] * option.nargs for value in choices)
    required = {"plan": ["--rate", 0.1], "compare": ["a", "b"]}.get(command, ["absent"])
    required = [] if option.opts[0] in required else required
    result = cli(command, *required, option.opts[0], *first, option.opts[-1], *second)
    assert result.exit_code == 2
    assert result.is_rejected(option.opts[0], "is given 2 times")


def test_flag_may_repeat_and_value_may_resemble_option(cli, write):
    path = write("inn,stars\na,--by\na,--outcome\na,other\n")
    result = cli(
        "estimate", path, *BY_INN, "--success", "--outcome", "--descending", "--descending"
    )
    assert get_counts(result) == [(1, 3)]


def test_duplicate_state_is_rejected(cli):
    result = cli("decide", "--states", "a,b", "--action", "x=1,2", "-p", "a=0.1", "-p", "a=0.2")
    assert result.is_rejected("'a' is given twice")


@pytest.mark.parametrize("by", [["inn", "year", "Inn"], ["inn,year", "year"]])
def test_by_columns_accumulate_without_duplicates(cli, write, by):
    path = write("inn,year,hits,n\na,1,1,2\na,1,2,5\na,2,0,3\n")
    flags = [f"--by={value}" for value in by]
    assert get_counts(cli("estimate", path, *flags, "--format", "json")) == [(3, 7), (0, 3)]


def test_outcome_cannot_be_grouping_column(cli, write):
    result = cli("estimate", write(STARS), *BY_INN, "--by", "stars")
    assert result.is_rejected("'stars' cannot also be a column to group by")
