"""Weights, clusters, comparisons and the sentences that report them in `smallsample estimate`."""

import re

import numpy as np
import pandas as pd
import pytest

import smallsample as ss

JSON = ("--format", "json")
SURVEY = ("--outcome", "agrees", "--by", "region", "--weight", "wt")
SITES = "site,arm,successes,trials\n" + "".join(
    f"{site},A,{count},1000\n{site},B,{count + 13},1000\n"
    for site, count in zip("nesw", (50, 70, 90, 60), strict=True)
)


def build_survey(decimals):
    rng = np.random.default_rng(0)
    return pd.DataFrame(
        {
            "region": np.repeat(["north", "south"], 40),
            "wt": rng.uniform(200, 4000, 80).round(decimals),
            "agrees": rng.choice(["yes", "no"], 80, p=[0.4, 0.6]),
            "rating": rng.choice(["good", "fair", "poor"], 80),
            "household": np.arange(80) // 3,
        }
    )


@pytest.mark.parametrize("decimals", [0, 2])
def test_survey_weights_require_a_type_and_give_the_precision_of_the_respondents(
    cli, write, decimals
):
    survey = build_survey(decimals)
    path = write(survey.to_csv(index=False))
    cli("estimate", path, *SURVEY).is_rejected("'wt'", "--weight-type")
    result = cli("estimate", path, *SURVEY, "--weight-type", "sampling", *JSON).parse_json()
    for row, (_, weights) in zip(result["rows"], survey.groupby("region")["wt"], strict=True):
        assert row["effective_trials"] == pytest.approx(
            weights.sum() ** 2 / (weights**2).sum(), 0.03
        )
        assert row["rate"] == pytest.approx(row["successes"] / row["trials"])
        assert row["upper"] - row["lower"] > 0.2
    assert result["design"]["observations"] == 80
    result = cli("estimate", path, *SURVEY, "--weight-type", "frequency", *JSON).parse_json()
    assert result["rows"][0]["upper"] - result["rows"][0]["lower"] < 0.01


def test_weights_and_clusters_agree_with_python_for_several_classes(cli, write):
    survey = build_survey(2)
    flags = "--outcome rating --by region --weight wt --weight-type sampling --cluster household"
    result = cli("estimate", write(survey.to_csv(index=False)), *flags.split(), *JSON).parse_json()
    rows = pd.DataFrame(result["rows"]).set_index(["region", "rating"])
    counts = ss.count_outcomes(
        survey, "rating", "region", "wt", weight_type="sampling", cluster="household"
    )
    expected = ss.estimate_classes(counts, weighted=True).loc[rows.index]
    np.testing.assert_allclose(rows["upper"], expected["upper"], rtol=1e-5)
    np.testing.assert_allclose(
        rows["count"], survey.groupby(["region", "rating"])["wt"].sum()[rows.index]
    )


def test_repeated_visits_of_a_visitor_do_not_decide_a_test(cli, write):
    visitors = pd.DataFrame({"visitor": range(200), "arm": np.repeat(["A", "B"], 100)})
    visitors["bought"] = (visitors["visitor"] % 100 < np.repeat([20, 27], 100)).astype(int)
    path = write(pd.concat([visitors] * 12).to_csv(index=False))
    flags = ("--outcome", "bought", "--by", "arm", "--best", "highest")
    assert "choose B" in cli("estimate", path, *flags).stdout
    summary = cli("estimate", path, *flags, "--cluster", "visitor").stdout
    assert "cannot yet tell" in summary
    assert "The design effect is 12.00" in summary


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--weight-type sampling", "requires --weight"),
        ("--weight trials --weight-type survey", "frequency, sampling"),
        ("--cluster site --compare", "does not accept --cluster"),
        ("--cluster site", "every group is a single cluster"),
        ("--difference-plot d.png", "requires --versus"),
        ("--bound above", "lower, upper"),
    ],
)
def test_rejects_inconsistent_flags(cli, write, flags, message):
    cli("estimate", write(SITES), *flags.split()).is_rejected(message)


def test_inconclusive_sites_are_decisive_together(cli, write):
    arguments = ("estimate", write(SITES), "--within", "site", "--versus", "A")
    result = cli(*arguments, *JSON).parse_json()
    assert all(row["difference_lower"] < 0 for row in result["rows"][1::2])
    (overall,) = result["overall"]
    assert (overall["label"], overall["parents"]) == ("B", 4)
    assert (overall["difference"], overall["lift"]) == pytest.approx((0.013, 52 / 270))
    assert cli(*arguments).stdout.startswith(
        "Overall, across 4 values of site, B has a higher rate than A: the difference is 1.3 "
    )


def test_first_line_states_the_rate_and_the_summary_names_the_prior(cli):
    summary = cli("estimate", 0, 150).stdout
    assert summary.startswith("The estimated rate is 0.331% (95% interval 0% to 1.66%).")
    bound = cli("estimate", 0, 299, "--interval", "clopper-pearson", "--bound", "upper").stdout
    assert "(95% upper bound 0.997%)" in bound


def test_undecided_test_states_the_further_trials(cli, write):
    path = write("arm,successes,trials\nA,50,1000\nB,58,1000\n")
    arguments = ("estimate", path, "--versus", "A", "--best", "lowest")
    summary, result = cli(*arguments).stdout, cli(*arguments, *JSON).parse_json()
    count = re.search(r"About ([\d,]+) more trials per group", summary)[1].replace(",", "")
    assert int(count) == result["more_trials"][0]["trials_per_group"]
    assert 1000 < int(count) < 20_000
    assert "the rate is below that of A" in summary


@pytest.mark.parametrize(("count", "is_decided"), [(140, False), (200, True)])
def test_sequential_verdict_follows_the_sequential_interval(cli, write, count, is_decided):
    path = write(f"arm,successes,trials\nA,100,1000\nB,{count},1000\n")
    flags = ("--versus", "A", "--best", "highest", "--interval", "sequential")
    result = cli("estimate", path, *flags, *JSON).parse_json()
    assert result["rows"][1]["p_best"] > 0.95
    assert (result["rows"][1]["difference_lower"] > 0) == is_decided
    assert ("choose B" in result["choice"][0]) == is_decided


def test_difference_plot_has_the_users_names_and_the_overall_effect(cli, write, tmp_path):
    path = write(SITES.replace("successes", "$orders$").replace("B", "$\\beta_$"))
    flags = ("--successes", "$orders$", "--within", "site", "--versus", "A")
    assert cli("estimate", path, *flags, "--difference-plot", "d.svg").exit_code == 0
    figure = (tmp_path / "d.svg").read_text()
    for text in ("The rate of $orders$, compared with A", "site, arm", "overall, $\\beta_$"):
        assert text in figure


@pytest.mark.parametrize("counts", ["A,0,0\nB,0,0", "A,0,9\nB,9,9", "A,0,9\nB,0,9", "A,3,9"])
@pytest.mark.parametrize("flags", ["", "--interval sequential", "--method relative_frequency"])
def test_degenerate_comparisons_have_a_readable_summary(cli, write, counts, flags):
    path = write(f"arm,successes,trials\n{counts}\n")
    result = cli("estimate", path, "--versus", "A", "--best", "highest", *flags.split())
    assert result.exit_code == 0, result.stderr
    assert not re.search(r"\b(nan|inf)\b", result.stdout.partition("\n\n")[0])
