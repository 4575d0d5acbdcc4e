"""What a study concludes from its grid, and from its comparison with the paper."""

import json

import numpy as np
import pandas as pd
import pytest

import smallsample as ss
from smallsample.errors import InputError
from smallsample.pipeline import comparison as comparing
from smallsample.pipeline import layout, versions
from smallsample.reporting.ranking_section import RankingSection
from smallsample.reporting.sections import Results, restore_section
from smallsample.studies.errors.report.sample_size import compute_skewness
from smallsample.studies.loading import load_study


def build_section(errors, score="exact_mae"):
    return RankingSection(
        methods=sorted(set(errors["method"])),
        problems=["p", "size"],
        score=score,
        alpha=0.05,
        test="nemenyi",
        df="infinite",
        results=Results(errors),
    )


def build_section_from_losses(score="exact_mae", **losses):
    rows = [
        ((index + 1) / 10, "1", name, value)
        for name, values in losses.items()
        for index, value in enumerate(values)
    ]
    return build_section(pd.DataFrame(rows, columns=["p", "size", "method", score]), score)


def get_verdicts(section):
    table = section.list_items()[0].build()
    return {frozenset((row.a, row.b)): row.lower for row in table.itertuples()}


def test_verdicts_do_not_depend_on_grid_resolution():
    methods = [{"name": n, "estimator": n} for n in ("relative_frequency", "laplace", "piegat")]
    for count, edge in ((5, 0.1), (21, 0.01), (199, 0.005)):
        grid = np.linspace(edge, 1 - edge, count).round(6).tolist()
        study = {"trials": 0, "probabilities": grid, "sizes": [1, 2, 3], "methods": methods}
        section = build_section(ss.evaluate(study))
        assert list(get_verdicts(section).values()) == ["depends"] * 3
        assert f"conditional on this grid of {3 * count} points" in " ".join(
            section.format_findings()
        )


def test_consistent_but_tiny_difference_is_negligible():
    base = np.linspace(0.05, 0.2, 9)
    section = build_section_from_losses(x=base, y=base + 0.00006, z=base + 0.02)
    assert get_verdicts(section)[frozenset("xy")] == "negligible"
    assert get_verdicts(section)[frozenset("xz")] == "a"
    assert "0.0% below that of y, a negligible gap" in section.format_findings()[0]


def test_findings_explain_why_best_mean_and_best_rank_differ():
    findings = build_section_from_losses(x=[1, 1, 1, 9.0], y=[2.0] * 4).format_findings()
    assert len(findings) == 3
    assert findings[0].startswith("y has the lowest mean exact_mae, 2.0000, which is 33.3% below")
    assert findings[1].startswith("x has the best mean rank, 1.25, although y has the lowest mean")
    assert "x is the lower of the two at 3 of 4 points" in findings[1]


def test_table_lists_where_each_method_is_lower():
    table = build_section_from_losses(x=[1, 1, 3, 2, 1.0], y=[2.0] * 5).list_items()[0].build()
    assert table.iloc[0].tolist() == [
        *("x", "y", "-0.4000", "-20.0%", "0.1 to 0.2, 0.5", "0.3", "depends")
    ]


def test_four_wins_of_four_show_no_difference():
    section = build_section_from_losses(x=[1.0] * 4, y=[2.0] * 4)
    assert section.list_documents()["ranking.json"]()["pvalue"] == pytest.approx(2 / 2**4)
    assert "methods differ" not in " ".join(section.format_findings())


def test_infinite_loss_is_shown_and_ranks_last():
    section = build_section_from_losses(x=[np.inf, np.inf], y=[1e9, np.inf], z=[1.0, 2.0])
    assert section.list_documents()["ranking.json"]()["mean_ranks"] == {
        "z": 1,
        "y": 2.25,
        "x": 2.75,
    }
    assert (
        "z has the lowest mean exact_mae, 1.5000; y is next, and is infinite at 1"
        in section.format_findings()[0]
    )
    assert set(section.list_items()[-1].build()["mean a - b"]) == {"inf"}


def test_bias_ranks_by_absolute_value():
    section = build_section_from_losses("exact_bias", x=[-0.3, -0.2], y=[0.1, -0.1])
    assert section.list_documents()["ranking.json"]()["mean_ranks"] == {"y": 1, "x": 2}


def test_far_from_a_half_the_length_has_a_negative_binomial_skewness():
    assert compute_skewness(ss.shortest_sample(0.01)) == pytest.approx(
        1.99 / np.sqrt(4 * 0.99), abs=1e-7
    )


def test_claims_of_the_paper_are_checked():
    settings = load_study("paper").plan_report().get_settings("tables")[-1]
    findings = " ".join(restore_section(settings, Results(ss.evaluate("paper"))).format_findings())
    assert (
        "Piegat at every probability. By the exact errors that fails at p = 0.5 by 0.0013"
        in findings
    )
    assert "our means are 0.112 and 0.198" in findings
    assert "That holds" in findings


def write_results(directory, revision, name, text):
    files = {layout.REQUIREMENTS: f"# {versions.REVISION_KEY}=={revision}\n", name: text}
    for path, content in files.items():
        (directory / path).parent.mkdir(parents=True, exist_ok=True)
        (directory / path).write_text(content)
    return directory / name


def test_only_an_earlier_revision_may_have_another_layout(tmp_path):
    name, current_revision = "tables/amae.csv", versions.REVISION
    new = write_results(tmp_path / "new", current_revision, name, "size,a\n1,0.25\n2,0.20\n")
    transposed, edited = "method,1,2\na,0.25,0.20\n", "size,a\n1,0.25\n2,0.10\n"
    comparing.compare_text_tables(
        write_results(tmp_path / "old", 2, name, transposed), new, False, False
    )
    for revision, text in (
        (current_revision, transposed),
        (versions.LAYOUT_REVISION, transposed),
        (current_revision, edited),
        (2, edited),
    ):
        old = write_results(tmp_path / "old", revision, name, text)
        with pytest.raises(InputError, match="line"):
            comparing.compare_text_tables(old, new, False, False)


def test_earlier_ranking_is_compared_with_the_large_sample_one(tmp_path):
    result = build_section_from_losses(x=[1.0] * 4, y=[2.0] * 4).list_documents()["ranking.json"]()
    new = write_results(tmp_path / "new", versions.REVISION, "ranking.json", json.dumps(result))
    earlier_json = json.dumps(result["asymptotic"])
    comparing.compare_json_files(
        write_results(tmp_path / "old", 2, "ranking.json", earlier_json), new
    )
    with pytest.raises(InputError, match="pvalue"):
        comparing.compare_json_files(
            write_results(tmp_path / "old", versions.LAYOUT_REVISION, "ranking.json", earlier_json),
            new,
        )
