"""Summary rows, `--exclude` and `--invalid-rows`, in every command and in Python."""

import io

import pandas as pd
import pytest

import smallsample as ss

JSON = ("--m", 2, "--format", "json")
RANK = ("--higher-is-better", "--format", "json")
SCORES = "task,p,q,r\nt1,.61,.72,.55\nt2,.43,.58,.31\nt3,.77,.91,.64\nt4,.52,.66,.47\n"
COSTS = "plan,wet,dry\ngo,90,10\nstay,40,40\n"


def get_counts(result):
    return [(row["successes"], row["trials"]) for row in result.parse_json()["rows"]]


def test_total_among_weighted_outcomes_is_dropped(cli, write):
    rows = [
        f"{race},{ward},{name},{count + offset * (3 if index == 3 else 1)}\n"
        for index, (name, count) in enumerate(
            [("Lee", 9), ("Kim", 4), ("Void", 1), ("Total cast", 14)]
        )
        for offset, (race, ward) in enumerate(["aN", "aS", "bN", "bS"])
    ]
    path = write("race,ward,name,votes\n" + "".join(rows))
    flags = ["--outcome", "name", "--success", "Lee", "--weight", "votes", *JSON]
    assert get_counts(cli("estimate", path, *flags, "--by", "race")) == [(19, 31), (23, 43)]


@pytest.mark.parametrize("label", ["Total staff", "staff_total", "Staff (TOTAL)"])
def test_total_label_is_never_added_unasked(cli, write, label):
    rows = f"{label},A,1,3\nnurses,A,4,9\ndoctors,A,2,8\nnurses,B,1,5\n"
    arguments = ["estimate", write(f"who,site,s,n\n{rows}"), "--by", "site", *JSON]
    assert cli(*arguments).is_rejected("row 2", "--exclude", f"who={label}")
    excluded = cli(*arguments, "--exclude", f"who={label}")
    assert get_counts(excluded) == [(6, 17), (1, 5)]
    assert "left out 1 row" in excluded.stderr
    assert get_counts(cli(*arguments, "--summary-rows", "keep"))[0] == (7, 20)


def test_file_of_totals_is_not_added_to_other_files(cli, write):
    totals = write("who,site,s,n\nTotal staff,A,9,20\nTotal staff,B,3,9\n", "a.csv")
    parts = write("who,site,s,n\nnurses,A,4,9\nnurses,B,1,5\n", "b.csv")
    assert cli("estimate", totals, parts, "--by", "site").is_rejected("row 2", "--exclude")


def test_total_of_overlapping_subgroups_is_ambiguous(cli, write):
    rows = "".join(
        f"{who},{site},{s + k},{n + k}\n"
        for who, s, n in [("All pupils", 20, 40), ("girls", 9, 21), ("boys", 9, 17), ("poor", 3, 9)]
        for k, site in enumerate("AB")
    )
    assert cli("estimate", write(f"who,site,s,n\n{rows}")).is_rejected("who=All pupils")


def test_total_with_qualifier_is_dropped_or_ambiguous(cli, write):
    text = "ad,budget,s,n\nx,Lifetime total,2,30\ny,Daily,5,70\nz,Daily,1,20\nTotal: ads,,8,120\n"
    assert len(cli("estimate", write(text), *JSON).parse_json()["rows"]) == 3
    assert cli("estimate", write(text + "Total: account,,9,400\n")).is_rejected("row 6")


@pytest.mark.parametrize(
    ("row", "is_dropped"),
    [
        ("Summe,2.33,2.87,1.97", True),
        ("Mittelwert,.58,.72,.49", True),
        ("Avg. rank,2,1,3", True),
        ("Mean,.1,.2,.3", False),
        ("Wins,0,4,0", False),
        ("Geometric mean,.57,.70,.48", False),
        ("Rang moyen,2,1,3", False),
        ("Razem,2.33,2.87,1.97", False),
    ],
)
def test_rank_command_and_function_share_the_rule(cli, write, row, is_dropped):
    expected = cli("rank", write(SCORES), *RANK).parse_json()
    path, frame = write(SCORES + row), pd.read_csv(io.StringIO(SCORES + row))
    if is_dropped:
        assert cli("rank", path, *RANK).parse_json() == expected
        with pytest.warns(UserWarning, match="left out"):
            assert ss.rank(frame, higher_is_better=True).pvalue == expected["pvalue"]
        return
    assert cli("rank", path, *RANK).is_rejected("row 6", "--exclude")
    with pytest.raises(ss.InputError, match="summary_rows="):
        ss.rank(frame.set_index("task"), higher_is_better=True)
    exclusion = f"task={row.partition(',')[0]}"
    assert cli("rank", path, *RANK, "--exclude", exclusion).parse_json() == expected
    assert ss.rank(frame, higher_is_better=True, summary_rows="drop").pvalue == expected["pvalue"]


@pytest.mark.parametrize("row", ["Prior,0.3,0.7", "P(state),30%,70%", "Kans,0.3,0.7"])
def test_probabilities_below_costs_are_not_an_action(cli, write, row):
    arguments = ["decide", write(COSTS + row), "-p", "wet=0.3"]
    assert cli(*arguments).is_rejected("row 4")
    assert "Choose go" in cli(*arguments, "--exclude", f"plan={row.partition(',')[0]}").stdout


@pytest.mark.parametrize("column", ["numTaxa,3,3", "richness,2,3", "Total reads,5,8"])
def test_statistic_column_is_not_a_species(cli, write, column):
    name, first, second = column.split(",")
    path = write(f"site,{name},a,b,c\nx,{first},4,0,1\ny,{second},1,2,5\n")
    result = cli("unseen", path, "--samples", "rows", "--format", "json")
    assert [row["tokens"] for row in result.parse_json()["rows"]] == [5, 8]
    assert name in result.stderr


def test_declared_label_column_is_not_a_species(cli, write):
    path = write("site,run,a,b\nx,7,4,1\ny,7,1,2\n")
    flags = ["--samples", "rows", "--column-type", "run=category", "--format", "json"]
    assert [row["tokens"] for row in cli("unseen", path, *flags).parse_json()["rows"]] == [5, 3]


@pytest.mark.parametrize(
    ("exclusions", "message"),
    [
        (["g"], "COL=VALUE"),
        (["h=a"], "unknown column"),
        (["g=c"], "never holds 'c'"),
        (["g=a", "g=b"], "leaves no rows"),
    ],
)
def test_invalid_exclusion_is_rejected(cli, write, exclusions, message):
    flags = [f"--exclude={exclusion}" for exclusion in exclusions]
    assert cli("estimate", write("g,s,n\na,1,2\nb,1,3\n"), *flags).is_rejected(message)


def test_invalid_counts_are_dropped_on_request(cli, write):
    path = write("g,s,n\na,3,9\nb,<10,40\nc,,7\nd,5,4\ne,-1,3\nf,1.5,3\ng,c,c\nh,2,6\n")
    result = cli("estimate", path)
    assert result.is_rejected("row 3", "'<10'", "--invalid-rows drop")
    assert "leave only the number" not in result.stderr
    result = cli("estimate", path, "--invalid-rows", "drop", *JSON)
    assert [row["g"] for row in result.parse_json()["rows"]] == ["a", "h"]
    for fragment in ("6 of 8 rows", "2 where 's' or 'n' is not a number (row 3, 8)", "missing"):
        assert fragment in result.stderr
    for fragment in ("negative (row 6)", "whole number (row 7)", "trials in 'n' (row 5)"):
        assert fragment in result.stderr
    all_invalid = write("g,s,n\na,5,4\n")
    assert cli("estimate", all_invalid, "--invalid-rows", "drop").is_rejected(
        "more than the trials"
    )


def test_missing_markers_are_not_failures(cli, write):
    path = write("g,y\na,paid\na,null\na,late\na,n/a\n")
    arguments = ["estimate", path, "--outcome", "y", "--success", "paid", *JSON]
    assert cli(*arguments).is_rejected("row 3", "'null'", "--invalid-rows drop", "--labels exact")
    assert get_counts(cli(*arguments, "--invalid-rows", "drop")) == [(1, 2)]
    assert get_counts(cli(*arguments, "--labels", "exact")) == [(1, 4)]


@pytest.mark.parametrize(
    ("command", "clean", "invalid_row"),
    [
        ("rank --higher-is-better", SCORES, "t5,.5,timeout,.4"),
        ("decide -p wet=0.3", COSTS, "fly,tbd,5"),
        ("unseen", "bird,count\nwren,1\njay,4\nrook,2\n", "owl,<5"),
        ("unseen --samples rows", "site,a,b\nx,1,4\ny,3,0\n", "z,?,1"),
    ],
)
def test_every_command_drops_invalid_rows(cli, write, command, clean, invalid_row):
    expected = cli(*command.split(), write(clean)).stdout
    path = write(clean + invalid_row)
    assert cli(*command.split(), path).is_rejected("--invalid-rows drop")
    result = cli(*command.split(), path, "--invalid-rows", "drop")
    assert (result.stdout, "dropped 1 of" in result.stderr) == (expected, True)


def test_subtotals_under_an_unknown_label_are_questioned(cli, write):
    rows = "a,1,10\nb,3,20\nZwischenstand Nord,4,30\nc,2,17\nd,5,41\n"
    assert cli("estimate", write(f"shop,hits,visits\n{rows}Sued,7,58\n")).is_rejected("--exclude")
    assert cli("estimate", write(f"shop,hits,visits\n{rows}Sued,7,59\n")).exit_code == 0
