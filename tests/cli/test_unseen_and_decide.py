import numpy as np
import pytest
from helpers import EXAMPLES
from scipy import stats

JSON = ("--format", "json")
HEATING = EXAMPLES / "heating.csv"
COUNTS = [1] * 6 + [2, 2, 3, 5]
WORDS = ["a", "NA", "null", "d", "e", "f", "g", "h", "i", "total"]


def test_text_counts_and_spectra_agree(cli, write):
    pairs = list(zip(WORDS, COUNTS, strict=True))
    sources = [
        [write(" ".join(f"{word}. " * count for word, count in pairs), "a.txt")],
        [write("word,count\n" + "".join(f"{word},{count}\n" for word, count in pairs), "a.csv")],
        [write("".join(f"{word}\t{count}\n" for word, count in pairs), "headerless.tsv")],
        [write("".join(f"   {count} {word}\n" for word, count in pairs), "uniq.out")],
        [write("\n".join(map(str, COUNTS)), "bare.csv")],
        [
            write(
                "x,y\n" + "".join(f"{index},{count}\n" for index, count in enumerate(COUNTS)),
                "b.csv",
            ),
            "--counts",
            "y",
        ],
        [write("n_r,r\n1,5\n6,1\n2,2\n1,3\n", "spectrum.csv")],
        [write("1 6\n2 2\n3 1\n5 1\n", "spectrum.txt"), "--spectrum"],
    ]
    results = [
        cli("unseen", *source, "--vocabulary", 110, *JSON).parse_json() for source in sources
    ]
    assert all(result | {"rows": 0} == results[0] | {"rows": 0} for result in results)
    assert results[0]["per_unseen_type"] == pytest.approx(1 / 300)
    assert sum(row["probability"] for row in results[0]["rows"]) == pytest.approx(2 / 3)


def test_first_half_of_text_predicts_second_half(cli, write, tmp_path):
    path = write(
        " ".join(f"w{word}" for word in np.random.default_rng(0).zipf(1.3, 50_000)), "a.txt"
    )
    check = cli("unseen", path, "--check", "--plot", "a.png", *JSON).parse_json()["check"]
    assert check["predicted"] == pytest.approx(check["observed"], rel=0.06)
    both = cli(
        "unseen", path, write("one two two", "$b$.txt"), "--zipf", "z.svg", *JSON
    ).parse_json()["files"]
    assert [record["tokens"] for record in both] == [50_000, 3]
    assert "$b$.txt (exponent" in (tmp_path / "z.svg").read_text()


@pytest.mark.parametrize(
    ("text", "name", "fragments"),
    [
        ("word,count\na,2.5\n", "a.csv", ["row 2", "not a whole number"]),
        ("word,count\na,2\na,1\n", "a.csv", ["row 3", "twice"]),
        ("r,count\n1,5\n2,1\n", "a.csv", ["--spectrum"]),
        ("1 120\n2 40\n", "a.txt", ["mostly numbers"]),
        ("...", "a.txt", ["nothing was seen"]),
    ],
)
def test_unseen_rejects_invalid_samples(cli, write, text, name, fragments):
    assert cli("unseen", write(text, name)).is_rejected(name, *fragments)


def test_decides_from_probabilities(cli):
    result = cli("decide", HEATING, "-p", "FAIL=10%", *JSON).parse_json()
    assert [(row["action"], row["risk"]) for row in result["risks"]] == [
        ("repair", 3000),
        ("wait", 3065),
    ]
    assert (result["action"], result["most_probable"]) == ("repair", "survive")
    assert result["flips"] == [
        {"probability": pytest.approx(150 / 2150), "below": "wait", "above": "repair"}
    ]
    inline = (
        "--states",
        "fail,survive",
        "--action",
        "repair=3000,3000",
        "--action",
        "wait=5000,2850",
    )
    assert (
        cli("decide", *inline, "-p", "survive=0.9", "-p", "fail=0.1", *JSON).parse_json() == result
    )


def test_decides_from_counts(cli):
    result = cli("decide", HEATING, "--count", "fail=2", "--trials", 9, *JSON).parse_json()
    assert result["risks"][1]["risk"] == pytest.approx((3 * 5000 + 8 * 2850) / 11)
    assert result["flips"][0]["chance_above"] == pytest.approx(stats.beta.sf(150 / 2150, 3, 8))
    options = (
        "--count",
        "fail=0",
        "--count",
        "survive=9",
        "--prior",
        "fail=0.1",
        "--m",
        11,
        "--confidence",
        0.99,
    )
    informed = cli("decide", HEATING, *options, *JSON).parse_json()
    assert informed["probabilities"]["fail"] == pytest.approx(1.1 / 20)
    assert (informed["action"], informed["most_probable"]) == ("wait", None)


@pytest.mark.parametrize(
    ("options", "fragments"),
    [
        ([], ["--probability", "--count"]),
        (["-p", "fial=0.1"], ["did you mean 'fail'"]),
        (["-p", "fail=0.5", "-p", "survive=0.6"], ["add up to 1.1"]),
        (["-p", "0.1"], ["STATE=VALUE"]),
        (["--count", "fail=2"], ["survive", "--trials"]),
        (["--count", "fail=12", "--trials", "9"], ["add up to 12"]),
    ],
)
def test_decide_rejects_invalid_options(cli, options, fragments):
    assert cli("decide", HEATING, *options).is_rejected(*fragments)


def test_decision_from_counts_names_its_prior(cli):
    arguments = ["decide", HEATING, "--count", "fail=0", "--trials", 150]
    assert "Prior: uniform, with m = 2, which is Laplace's rule" in cli(*arguments).stdout
    arguments += ["--prior", "fail=0.1", "--m", 20]
    assert "Prior: fail 0.1, survive 0.9, with m = 20" in cli(*arguments).stdout
    expected = {"method": "m_estimate", "mean": {"fail": 0.1, "survive": 0.9}, "m": 20}
    assert cli(*arguments, *JSON).parse_json()["prior"] == expected
    assert "Prior" not in cli("decide", HEATING, "-p", "fail=0.1").stdout


def test_costs_may_have_a_currency(cli, write):
    path = write('plan,wet,dry\ngo,"£12,000",(£500)\nstay,"£4,000",£0\n')
    risks = cli("decide", path, "-p", "wet=0.5", *JSON).parse_json()["risks"]
    assert [row["risk"] for row in risks] == [5750, 2000]
