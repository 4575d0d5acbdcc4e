"""The `estimate` command with parents, covariates, margins, `--versus` and `--best`."""

import numpy as np
import pandas as pd
import pytest
from scipy import special

import smallsample as ss
from smallsample.cli.parsing import expand_multi_value_options

JSON = ("--format", "json")


FLAGS = ("--within", "region", "--covariate", "staff")


@pytest.fixture
def stores(cli):
    rng = np.random.default_rng(3)
    table = pd.DataFrame(
        {
            "region": np.repeat(list("ABCDEFGH"), 8),
            "store": np.tile(np.arange(1, 9), 8),
            "staff": rng.integers(1, 6, 64),
            "n": rng.integers(40, 60, 64),
        }
    )
    logit = np.repeat(np.linspace(-2.5, 0.5, 8), 8) + 0.4 * (table["staff"] - 3)
    table["s"] = rng.binomial(table["n"], special.expit(logit))
    table.to_csv("stores.csv", index=False)
    return table


def get_column(result, name="estimate"):
    return [row[name] for row in result["rows"]]


def test_counts_observations_and_python_api_agree(cli, stores):
    observations = stores.loc[stores.index.repeat(stores["n"])]
    observations = observations.assign(
        y=1 * (observations.groupby(level=0).cumcount() < observations["s"])
    )
    observations[["region", "store", "staff", "y"]].to_csv("raw.csv", index=False)
    expected = ss.estimate(
        stores["s"], stores["n"], within=stores["region"], covariates=stores[["staff"]]
    )
    for arguments in (
        ["stores.csv", *FLAGS],
        [*FLAGS, "stores.csv"],
        ["stores.csv", "--by", "store", *FLAGS],
        ["raw.csv", "--outcome", "y", "--by", "store", *FLAGS],
        ["--outcome", "y", *FLAGS, "--by", "region", "store", "raw.csv"],
    ):
        result = cli("estimate", *arguments, *JSON).parse_json()
        assert get_column(result) == pytest.approx(expected["estimate"].tolist())


def test_reports_effects(cli, stores):
    region, staff = cli("estimate", "stores.csv", *FLAGS, *JSON).parse_json()["prior"]["effects"]
    assert region["clear"]
    assert region["highest"] in "GH"
    assert region["lowest"] in "AB"
    assert staff["lower"] < np.exp(0.4) < staff["upper"]
    stdout = cli("estimate", "stores.csv", *FLAGS).stdout
    assert "The rate rises with staff: each 1 more multiplies the odds by 1." in stdout
    assert "Larger groups" not in stdout
    assert "kinds of group" not in stdout


def test_saved_prior_resolves_its_predictor_columns(cli, stores, write):
    flags = ("--within", "region", "--save-prior", "p.json")
    learnt = cli("estimate", "stores.csv", *flags, *JSON).parse_json()
    new = write("Region,store,s,n\nA,9,0,0\nH,9,0,0\nZ,1,0,0\n")
    low, high, unseen = get_column(
        cli("estimate", new, "--use-prior", "p.json", *JSON).parse_json()
    )
    pooled = stores.groupby("region")[["s", "n"]].sum().eval("s / n")
    assert [low, high] == pytest.approx([pooled["A"], pooled["H"]], abs=0.06)
    assert unseen == pytest.approx(learnt["prior"]["new_group"], abs=0.01)
    missing_column = cli("estimate", write("store,s,n\n1,2,3\n"), "--use-prior", "p.json")
    assert "the saved prior needs the columns region" in missing_column.stderr


def test_margins_affect_estimates_unless_prior_is_flat(cli, stores):
    cells = ("estimate", "stores.csv", "--by", "region", "store", *JSON)
    flat = cli("estimate", "stores.csv", "--save-prior", "flat.json", *JSON).parse_json()
    crossed = cli(*cells, "--save-prior", "crossed.json").parse_json()
    assert {item["role"] for item in crossed["prior"]["effects"]} == {"margin"}
    assert get_column(crossed) != pytest.approx(get_column(flat))
    assert get_column(cli(*cells, "--use-prior", "crossed.json").parse_json()) == pytest.approx(
        get_column(crossed)
    )
    for flags in (["--use-prior", "flat.json"], ["--no-margins"]):
        assert get_column(cli(*cells, *flags).parse_json()) == pytest.approx(get_column(flat))
    rejected = cli("estimate", "stores.csv", "--within", "region", "--use-prior", "flat.json")
    assert "cannot use region" in rejected.stderr


@pytest.mark.parametrize(
    ("values", "is_numeric"),
    [(["1", "2.5", "10"], True), (["007", "12", "13"], False), (["a", "b", "NA"], False)],
)
def test_infers_numeric_or_categorical_covariate(cli, write, values, is_numeric):
    rows = "".join(f"g{index},{values[index % 3]},{index},20\n" for index in range(9))
    result = cli("estimate", write(f"g,c,s,n\n{rows}"), "--covariate", "c", *JSON).parse_json()
    assert ("step" in result["prior"]["effects"][0]) == is_numeric


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--within gap", "row 3, column 'gap': the empty cell is a missing value"),
        ("--covariate hole", "row 4, column 'hole': 'NA' is a missing value"),
        ("--by g --covariate c", "row 3, column 'c': '2' differs from '1' in row 2 of the same"),
        ("--within g --method laplace", "only the learnt method uses parents"),
        ("--within g --covariate g", "both a parent and a covariate"),
        ("--successes s --covariate s", "holds the outcomes"),
        ("--method mine.py:f", "only --compare takes"),
    ],
)
def test_rejects_invalid_predictors(cli, write, flags, message):
    path = write("g,gap,hole,c,s,n\na,u,1,1,1,9\na,,2,2,3,8\nb,u,NA,3,2,7\n")
    result = cli("estimate", path, *flags.split())
    assert result.exit_code == 1
    assert message in result.stderr


def test_arms_are_compared_with_control_of_same_parent(cli, write):
    path = write(
        "test,arm,s,n\nx,new,3000,100000\nx,old,2000,100000\ny,old,30000,100000\n"
        "y,new,25000,100000\nz,new,900,10000\n"
    )
    flags = ("--within", "test", "--versus", "old", "--best", "highest")
    result = cli("estimate", path, *flags, *JSON).parse_json()
    assert get_column(result, "difference") == pytest.approx(
        [0.01, None, None, -0.05, None], abs=2e-3
    )
    assert [line[:21] for line in result["choice"]] == [
        "Best in x: choose new",
        "Best in y: choose old",
    ]
    single_reference = cli(
        "estimate", path, "--within", "test", "--versus", "x, old", *JSON
    ).parse_json()
    assert get_column(single_reference, "difference")[2] == pytest.approx(0.28, abs=2e-3)


def test_compare_accepts_parents_and_custom_estimator(cli, write):
    rows = "".join(f"{index % 2},{1 + 4 * (index % 2)},6\n" for index in range(20))
    write("def f(s, n):\n    return (s + 1) / (n + 2)\n", "Mine.py")
    flags = ("--within", "r", "--compare", "--method", "Mine.py:f")
    result = cli("estimate", write(f"r,s,n\n{rows}"), *flags, *JSON).parse_json()
    loss = {item["method"]: item["log_loss"] for item in result["methods"]}
    assert loss["Mine.py:f"] == pytest.approx(loss["laplace"])
    assert loss["learnt"] < loss["learnt_flat"]


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("f --by a b --within c d", "f --by a --by b --within c --within d"),
        ("--by=a b --sort c f", "--by=a --by b --sort c f"),
        ("--by a - --within c d", "--by a - --within c --within d"),
        ("--by a b -- f", "--by a --by b -- f"),
    ],
)
def test_expands_multi_value_options(arguments, expected):
    assert (
        expand_multi_value_options(arguments.split(), ["--by", "--within", "--sort"])
        == expected.split()
    )
