"""`smallsample plan`: its sentences and output formats."""

import json

import pytest
from helpers import run_forked

pytestmark = pytest.mark.usefixtures("rough_charts")


def run_plan(arguments, cwd):
    return run_forked("smallsample", "plan", *arguments.split(), cwd=cwd)


@pytest.mark.parametrize(
    ("arguments", "phrases"),
    [
        ("--rate 0 --below 0.01", ["299 trials", "With no success,"]),
        ("--rate 0.98 --above 0.92", ["95 trials", "at most 3 failures", "power is 87.7%"]),
        ("--rate 0.2 --width 0.1", ["243 trials", "\N{PLUS-MINUS SIGN}5%"]),
        ("--rate 0.06 --lift -0.5", ["per arm", "from 6% to 3%"]),
    ],
)
def test_states_the_plan(arguments, phrases, tmp_path):
    result = run_plan(arguments, tmp_path)
    assert [phrase for phrase in phrases if phrase not in result.stdout] == [], result.stderr


def test_writes_json_and_a_plot(tmp_path):
    result = run_plan("--rate 0.3 --lift 1 --format json --plot curve.svg", tmp_path)
    plan = json.loads(result.stdout)
    assert plan["total_trials"] == 2 * plan["trials"] == 2 * plan["rows"][0]["trials"]
    assert "Trials to detect a change from 30% to 60%" in (tmp_path / "curve.svg").read_text()


@pytest.mark.parametrize(
    ("name", "content"), [("a.html", b"<img"), ("a.md", b"299 trials"), ("a.xlsx", b"xl/media")]
)
def test_writes_documents(name, content, tmp_path):
    assert run_plan(f"--rate 0 --below 0.01 --out {name}", tmp_path).exit_code == 0
    assert content in (tmp_path / name).read_bytes()


def test_invalid_plan_writes_nothing(tmp_path):
    result = run_plan("--rate 5 --lift 0.2 --out plan.html", tmp_path)
    assert result.stderr.startswith("error: rate is 5")
    assert not any(tmp_path.iterdir())
