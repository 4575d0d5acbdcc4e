import io
import os

import pandas as pd
import pytest
from helpers import EXAMPLES, run_smallsample

import smallsample as ss

SUPPLIERS = EXAMPLES / "suppliers.csv"
JSON = ("--format", "json")


def get_column(result, name):
    return [row[name] for row in result.parse_json()["rows"]]


def test_json_contains_prior_fit_and_input_columns(cli):
    data = pd.read_csv(SUPPLIERS)
    result, fit = (
        cli("estimate", SUPPLIERS, *JSON).parse_json(),
        ss.fit_prior(data["defects"], data["inspected"]),
    )
    assert (result["prior"]["mean"], result["prior"]["m"]) == (fit.mean, fit.m)
    expected = data.join(ss.estimate(data["defects"], data["inspected"]))
    pd.testing.assert_frame_equal(pd.DataFrame(result["rows"]), expected, check_exact=True)


def test_infinite_m_is_null_and_failed_fit_is_reported(cli, write):
    assert cli("estimate", write("s,n\n1,4\n2,8\n3,12\n"), *JSON).parse_json()["prior"]["m"] is None
    result = cli("estimate", write("s,n\n0,3\n0,8\n0,20\n"), *JSON)
    assert "no prior can be fitted" in result.stderr
    assert min(get_column(result, "estimate")) > 0


def test_reads_inline_counts_failures_and_stdin(cli, write):
    expected = pytest.approx([0.409616], abs=1e-6)
    options = ("--interval", "clopper-pearson", *JSON)
    for source in (["0", "7"], ["0/7"], [write("wins,losses\n0,7\n")]):
        assert get_column(cli("estimate", *source, *options), "upper") == expected
    assert (
        get_column(run_smallsample("estimate", "-", *options, input="s,n\n0,7\n"), "upper")
        == expected
    )


def test_observations_weights_and_counts_agree(cli, write):
    expected = pytest.approx([0.6, 0.25, 2 / 3])
    raw_options = ("--outcome", "y", "--by", "x", "--m", 2, *JSON)
    assert (
        get_column(
            cli("estimate", write("x,y\na,1\na,1\na,0\nb,0\nb,0\nc,1\n"), *raw_options), "estimate"
        )
        == expected
    )
    weighted = write("x,y,w\na,Yes,2\na,no,1\nb,NO,1.5\nb,no,0.5\nc,yes,1\n")
    assert (
        get_column(
            cli("estimate", weighted, "--weight", "w", "--weight-type", "frequency", *raw_options),
            "estimate",
        )
        == expected
    )
    assert (
        get_column(
            cli("estimate", write("x,s,n\na,1,1\nb,0,2\nc,1,1\na,1,2\n"), *raw_options[2:]),
            "estimate",
        )
        == expected
    )


def test_groups_multiclass_outcome_by_several_columns(cli, write):
    path = write("x,z,y\nNA,007,red\nNA,007,red\nNA,007,blue\nNA,7,green\n")
    for by in (["x", "z"], ["x,z"], ["x", "--by", "z"]):
        rows = pd.DataFrame(
            cli(
                "estimate", path, "--outcome", "y", "--method", "laplace", "--by", *by, *JSON
            ).parse_json()["rows"]
        )
        assert rows[["x", "z", "y"]].iloc[0].tolist() == ["NA", "007", "blue"]
        assert list(rows["estimate"]) == pytest.approx([2 / 6, 1 / 6, 3 / 6, 1 / 4, 2 / 4, 1 / 4])


def test_near_duplicate_labels_require_labels_flag(cli, write):
    arguments = (
        "estimate",
        write("x,y\nRed,1\nblue,0\nred.,0\n"),
        "--outcome",
        "y",
        "--by",
        "x",
        *JSON,
    )
    assert cli(*arguments).is_rejected("row 4", "'red.' is nearly 'Red'", "--labels")
    assert get_column(cli(*arguments, "--labels", "merge"), "x") == ["Red", "blue"]
    assert get_column(cli(*arguments, "--labels", "exact"), "x") == ["Red", "blue", "red."]


def test_saved_prior_applies_to_new_rows(cli, write):
    first = cli("estimate", SUPPLIERS, "--save-prior", "prior.json", *JSON)
    reused = cli("estimate", write("s,n\n9,40\n0,0\n"), "--use-prior", "prior.json", *JSON)
    assert get_column(reused, "estimate") == pytest.approx(
        [get_column(first, "estimate")[8], first.parse_json()["prior"]["new_group"]]
    )
    assert cli("estimate", SUPPLIERS, "--use-prior", SUPPLIERS).is_rejected("not a saved prior")


def test_saved_prior_keeps_classes_that_new_rows_lack(cli, write):
    raw_options = ("--outcome", "y", "--by", "x", *JSON)
    cli("estimate", write("x,y\na,p\na,q\nb,r\nb,p\n"), *raw_options, "--save-prior", "prior.json")
    reused = cli("estimate", write("x,y\nc,p\n"), *raw_options, "--use-prior", "prior.json")
    assert get_column(reused, "y") == list("pqr")
    assert sum(get_column(reused, "estimate")) == pytest.approx(1)


def test_sorts_compares_and_plots(cli, tmp_path):
    result = cli(
        "estimate",
        SUPPLIERS,
        "--sort",
        "lower",
        "--descending",
        "--versus",
        "Cedar",
        "--plot",
        "a.svg",
        *JSON,
    )
    assert get_column(result, "lower") == sorted(get_column(result, "lower"), reverse=True)
    assert get_column(result, "p_better")[get_column(result, "supplier").index("Elm")] > 0.99
    assert "Juniper" in (tmp_path / "a.svg").read_text()
    losses = [
        row["log_loss"]
        for row in cli("estimate", SUPPLIERS, "--compare", *JSON).parse_json()["methods"]
    ]
    assert losses[-1] is None
    assert losses[:11] == sorted(losses[:11])


def test_escapes_labels_in_every_format(cli, write, tmp_path):
    path = write(
        '=name,estimate,s,n\n"=1+1,""x""",-5,1,4\n@cmd\x1b[2J,old,2,9\n$a_b$ [bold],,0,3\n'
    )
    table = pd.read_csv(io.StringIO(cli("estimate", path, "--format", "csv").stdout), dtype=str)
    assert list(table["'=name"]) == ['\'=1+1,"x"', "'@cmd\x1b[2J", "$a_b$ [bold]"]
    assert list(table["estimate_input"][:2]) == ["-5", "old"]
    output = cli("estimate", path, "--plot", "a.png").stdout
    assert "\x1b" not in output
    assert "$a_b$ [bold]" in output
    assert r"\$a\_b\$ {[}bold]" in cli("estimate", path, "--format", "latex").stdout
    cli("estimate", path, "-o", "a.parquet")
    assert pd.read_parquet(tmp_path / "a.parquet")["=name"][0] == '=1+1,"x"'


def test_input_is_never_overwritten(cli, write, tmp_path):
    path = write("s,n\n1,4\n")
    (tmp_path / "link.csv").symlink_to(path)
    os.link(path, tmp_path / "hard.csv")
    for flag, target in (
        ("-o", path),
        ("-o", "link.csv"),
        ("-o", "hard.csv"),
        ("--save-prior", "data.csv"),
    ):
        assert cli("estimate", path, flag, target).is_rejected("never overwritten")
    assert path.read_text() == "s,n\n1,4\n"


@pytest.mark.parametrize(
    ("text", "options", "fragments"),
    [
        ("s,n\n1,4\n5,4\n", [], ["data.csv", "row 3", "more than the trials"]),
        ("clicks,conversions,visits\n3,1,9\n", [], ["clicks, conversions", "--successes"]),
        ("a,b\n1,2\n", [], ["cannot tell", "a, b"]),
        ("s,n\n1,4\n", ["--trials", "nn"], ["unknown column 'nn'"]),
        ("x,y\na,1\nb,NA\n", ["--outcome", "y", "--by", "x"], ["row 3", "missing outcome"]),
        ("s,n\n1,4\n", ["--plot", "a.bmp"], [".png"]),
        ("s,n\n1,4\n", ["--versus", "nobody"], ["unknown group"]),
        ("s,n\n1,4\n", ["--m", "-1"], ["m is -1"]),
    ],
)
def test_invalid_input_writes_nothing(cli, write, tmp_path, text, options, fragments):
    assert cli("estimate", write(text), "-o", "out.csv", *options).is_rejected(*fragments)
    assert [path.name for path in tmp_path.iterdir()] == ["data.csv"]


def test_choices_are_case_insensitive(cli):
    result = cli(
        "estimate", 2, 9, "--method", "Laplace", "--interval", "Wilson", "--format", "JSON"
    )
    assert result.parse_json()["rows"][0]["estimate"] == pytest.approx(3 / 11)


def test_splits_long_latex_table_into_pages(cli, write):
    path = write("name,hits,trials\n" + "".join(f"g{row},1,9\n" for row in range(100)))
    pages = cli("estimate", path, "--format", "latex").stdout.split(r"\begin{table}")[1:]
    assert [page.count("\ng") for page in pages] == [36, 36, 28]
