import pandas as pd
import pytest
from helpers import EXAMPLES

from smallsample import InputError, rank
from smallsample.plotting.charts import build_critical_difference_chart
from smallsample.plotting.ranking import draw_critical_difference

LOWER_JSON = ("--lower-is-better", "--format", "json")


def test_ranks_authors_file_unmodified(cli, reference):
    result = cli(
        "rank",
        reference / "paper" / "author_mae.csv",
        *LOWER_JSON,
        "--alpha",
        0.01,
        "--df",
        "scmamp",
    ).parse_json()
    assert round(result["critical_difference"], 4) == 0.8724
    assert result["groups"] == [["laplace", "cestnik_pd0.5", "piegat"], ["relfr", "cestnik_pd1.0"]]
    assert [(pair["a"], pair["b"]) for pair in result["pairs"] if pair["disagrees"]] == [
        ("piegat", "cestnik_pd0.5")
    ]


@pytest.mark.parametrize("test", ["nemenyi", "aligned", "quade", "wilcoxon"])
@pytest.mark.parametrize(
    "name", ["alleq", "base_eqrows", "k50", "nan", "one", "perfect", "ties", "two"]
)
def test_ranks_degenerate_tables(cli, reference, name, test):
    result = cli(
        "rank",
        reference / "ranking" / "awkward" / f"{name}.csv",
        *LOWER_JSON,
        "--test",
        test,
        "--drop-missing",
    ).parse_json()
    method_count = len(result["mean_ranks"])
    assert sum(result["mean_ranks"].values()) == pytest.approx(
        method_count * (method_count + 1) / 2
    )
    assert all(
        0 < result[key]["pvalue"] <= 1
        for key in ("friedman", "iman_davenport", "aligned_ranks", "quade")
    )
    assert all(0 < pair["pvalue"] <= 1 and 0 < pair["adjusted"] <= 1 for pair in result["pairs"])


def test_direction_is_required_and_reverses_ranks(cli):
    path = EXAMPLES / "accuracy.csv"
    assert cli("rank", path).is_rejected("--lower-is-better")
    low, high = (
        cli("rank", path, flag, *LOWER_JSON[1:]).parse_json()
        for flag in (LOWER_JSON[0], "--higher-is-better")
    )
    assert low["mean_ranks"] == pytest.approx(
        {name: 5 - value for name, value in high["mean_ranks"].items()}
    )
    assert [high["pairs"][0][key] for key in ("a", "b", "wins", "losses")] == [
        "forest",
        "boosting",
        3,
        9,
    ]
    assert low["pairs"][0]["mean_difference"] == high["pairs"][0]["mean_difference"] < 0


def test_handles_ids_missing_scores_and_summary_rows(cli, write):
    rows = "".join(f"{index},0.1,0.3\n" for index in range(1, 6))
    result = cli("rank", write(f"id,a,b\n{rows}"), *LOWER_JSON)
    assert list(result.parse_json()["mean_ranks"]) == ["a", "b"]
    assert "not ranked" in result.stderr
    assert cli("rank", write(f"x,a,b\n{rows}"), *LOWER_JSON).is_rejected("'x' looks like an id")
    assert (
        cli("rank", write(f"x,a,b\n{rows}"), *LOWER_JSON, "--id", "x").parse_json()
        == result.parse_json()
    )
    assert (
        cli("rank", write(f"id,a,b\n{rows}Mean,0.1,0.3\n"), *LOWER_JSON).parse_json()
        == result.parse_json()
    )
    assert cli("rank", write(f"id,a,b\n{rows}6,,0.3\n"), *LOWER_JSON).is_rejected(
        "row 7", "'a'", "missing"
    )
    assert cli("rank", write(f"id,a,b\n{rows}6,x,0.3\n"), *LOWER_JSON).is_rejected(
        "row 7", "'x' is not a number"
    )


def test_long_table_matches_wide_table(cli, write):
    wide = cli("rank", write("set,a,b\np,1,2\nq,4,3\nr,5,9\n"), *LOWER_JSON).parse_json()
    long = write("Score;who;set\n9;b;r\n1;a;p\n3;b;q\n5,0;a;r\n2;b;p\n4;a;q\n")
    assert cli("rank", long, *LOWER_JSON, "--long", "set", "who", "score").parse_json() == wide
    assert cli("rank", long, *LOWER_JSON).is_rejected("--long")


def test_escapes_special_characters_in_names(cli, write, tmp_path):
    path = write(f"$a_$,b<c&d,{'long ' * 40}\n" + "1,2,3\n" * 6)
    latex = cli(
        "rank",
        path,
        LOWER_JSON[0],
        "--format",
        "latex",
        "--plot",
        "cd.svg",
        "--matrix",
        "pairs.pdf",
    ).stdout
    assert r"\$a\_\$ & 1.000" in latex
    assert r"b\textless{}c\&d" in latex
    assert "$a_$" in (tmp_path / "cd.svg").read_text()


@pytest.mark.parametrize(
    ("rows", "control", "bars"), [(6, None, [[1, 2], [2, 3]]), (6, "a", [[1, 2]]), (20, None, [])]
)
def test_diagram_bars_match_groups(rows, control, bars):
    result = rank(
        {"a": [1] * rows, "b": [2] * rows, "c": [3] * rows}, higher_is_better=False, control=control
    )
    (axes,) = draw_critical_difference(build_critical_difference_chart(result.to_dict())).axes
    assert [list(line.get_xdata()) for line in axes.lines if line.get_marker() == "o"] == bars


def test_averages_repeats_and_reports_it(cli, write):
    rows = "".join(f"{name},{fold},0.{fold}1,0.{fold}4\n" for name in "wxyz" for fold in (1, 2, 5))
    path = write(f"My results\n\nset,fold,a,b\n{rows}")
    assert "Over 4 problems" in cli("rank", path, LOWER_JSON[0]).stdout
    assert "3 repeats (fold)" in cli("rank", path, LOWER_JSON[0]).stdout
    assert cli("rank", path, *LOWER_JSON, "--repeat", "none").parse_json()["problems"] == 12
    incomplete_path = write("job,fold,who,cost\nu,1,a,1\nu,1,b,2\nu,2,a,1\nu,2,b,\n")
    assert cli(
        "rank", incomplete_path, *LOWER_JSON, "--long", "job,fold", "who", "cost"
    ).is_rejected("u, 2")


def test_drops_summary_rows_and_rejects_annotated_or_mixed_scores(cli, write):
    rows = "set,a,b\nu,0.2,0.5\nv,0.4,0.6\nw,0.6,0.7\n"
    assert (
        cli("rank", write(f"{rows}Mean,0.4,0.6\nStd,0.2,0.1\n"), *LOWER_JSON).parse_json()[
            "problems"
        ]
        == 3
    )
    for cell in ("0.2*", "0.2 (0.01)"):
        assert cli("rank", write(rows.replace("0.2", cell)), *LOWER_JSON).is_rejected("row 2", cell)
    assert cli("rank", write("set,a,b\nu,20%,55\nv,45%,61\n"), *LOWER_JSON).is_rejected(
        "row 2", "%"
    )


def test_rejects_near_duplicate_problems_and_duration_column(cli, write):
    path = write("set,fold,a,b\nRed,1,1,2\nRed,2,1,2\nred,3,1,2\nblue,1,2,3\n")
    assert cli("rank", path, *LOWER_JSON).is_rejected("--labels")
    assert cli("rank", path, *LOWER_JSON, "--labels", "merge").parse_json()["problems"] == 2
    assert cli("rank", write("set,a,b,duration\nu,1,2,3\n"), *LOWER_JSON).is_rejected(
        "'duration'", "--id"
    )


@pytest.mark.parametrize("cells", [("OOM", "0.9", "OOM"), ("timeout",) * 3, ("n.c.", "n.c.", "1")])
def test_failed_runs_do_not_make_a_method_a_label(cli, write, cells):
    rows = "".join(f"d{index},0.{index + 3},{cell},0.5\n" for index, cell in enumerate(cells))
    path = write(f"set,a,b,c\n{rows}")
    assert cli("rank", path, *LOWER_JSON).is_rejected("row 2, column 'b'", repr(cells[0]))
    assert list(cli("rank", path, *LOWER_JSON, "--id", "b").parse_json()["mean_ranks"]) == [
        "a",
        "c",
    ]
    with pytest.raises(InputError, match="column 'b'"):
        rank(pd.read_csv(path), higher_is_better=False)


def test_transposed_table_ranks_its_rows(cli, write):
    wide = write("set,big,tiny,mid\nu,.1,.5,.3\nv,.2,.7,.1\nw,.3,.4,.6\nx,.1,.9,.2\n", "wide.csv")
    path = write(
        "model,params,u,v,w,x,Avg\nbig,70,.1,.2,.3,.1,.18\ntiny,1,.5,.7,.4,.9,.63\n"
        "mid,8,.3,.1,.6,.2,.30\n"
    )
    transposed = ["rank", path, "--transpose", "--id", "params"]
    for flags in ([], ["--control", "BIG"], ["--method", "big", "--method", "mid"]):
        assert (
            cli(*transposed, *LOWER_JSON, *flags).parse_json()
            == cli("rank", wide, *LOWER_JSON, *flags).parse_json()
        )
    result = cli(*transposed, LOWER_JSON[0])
    assert "Methods: big, tiny, mid." in result.stdout
    assert "column Avg sums up" in result.stderr
    untransposed = cli("rank", write("model,u,v\nbig,.1,.2\ntiny,.5,.7\n"), LOWER_JSON[0])
    assert "Methods: u, v." in untransposed.stdout
    assert "--transpose" in untransposed.stderr
