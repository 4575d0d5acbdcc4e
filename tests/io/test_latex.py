"""LaTeX tables, compiled by pdflatex with the article class."""

import re
import shutil
import subprocess

import numpy as np
import pandas as pd
import pytest

import smallsample as ss
from smallsample.io import latex as latex_text
from smallsample.io.latex import format_latex_table
from smallsample.reporting.sections import Results, Table, restore_section
from smallsample.studies.loading import load_study

needs_latex = pytest.mark.skipif(
    not (shutil.which("pdflatex") and shutil.which("pdftotext")),
    reason="pdflatex or pdftotext is not installed",
)


def compile_tables(tables, directory):
    """Return the PDF text, asserting no overfull box, oversized float or duplicate label."""
    start = r"\documentclass{article}\usepackage{booktabs}\begin{document}"
    body = "\\clearpage\n".join(tables)
    (directory / "all.tex").write_text(f"{start}\n{body}\\end{{document}}\n", encoding="utf-8")
    command = ["pdflatex", "-interaction=nonstopmode", "-no-shell-escape", "all.tex"]
    process = subprocess.run(
        command, cwd=directory, capture_output=True, text=True, errors="replace"
    )
    assert not re.findall(r"(?m)^(?:!|Overfull|.*Float too large).*\n.*", process.stdout)
    assert process.returncode == 0
    assert len(set(re.findall(r"\\label\{(.*?)\}", body))) == len(tables)
    return subprocess.check_output(["pdftotext", "all.pdf", "-"], cwd=directory, text=True)


def test_only_generated_notation_is_set_as_math():
    cells = pd.DataFrame({"name": ["p_d", "$x$", "a"], "p_d": ["7.43e-18", "-0.5", "inf"]})
    latex = format_latex_table(cells, "By p_d.", labels={"a": r"50% $\hat p$"})
    assert r"name & $p_d$ \\" in latex
    assert r"p\_d & $7.43\times10^{-18}$ \\" in latex
    assert r"\$x\$ & $-$0.5 \\" in latex
    assert r"50\% $\hat p$ & $\infty$ \\" in latex


@pytest.mark.parametrize("label", [r"$\input{other}$", "$^^5cinput$", "$a}{$", "$a^$", r"$a\\b$"])
def test_unsafe_formula_is_escaped_as_text(label):
    assert latex_text.format_label(label) == latex_text.escape_text(label)


@needs_latex
def test_unicode_characters_compile(tmp_path):
    letters = "".join(map(chr, [*range(32, 0x180), *range(0x386, 0x3CF), 0x416, 0x4E2D, 0x1F600]))
    names = [letters[start : start + 9] for start in range(0, len(letters), 9)]
    labels = {"a": r"Šidák β $\sqrt{2}\,λ_\text{max}$", "b": r"$\mathbb{E}[5\%]$"}
    cells = pd.DataFrame({"method": ["a", "b", *names]})
    assert "β" in compile_tables(
        [format_latex_table(cells, " ".join(names), "letters", labels)], tmp_path
    )


@needs_latex
def test_tables_of_any_shape_fit_page_and_keep_all_numbers(tmp_path):
    rng, tables, numbers = np.random.default_rng(1), [], set()

    def make_text(max_length):
        return "".join(rng.choice(list("abmwWMi_ é&λ"), rng.integers(1, max_length)))

    for rows, columns, max_length in [
        (0, 3, 9),
        (3, 40, 30),
        (90, 9, 120),
        (2500, 1, 9),
        (5, 6, 60),
    ]:
        values = np.char.mod("%.5f", rng.random((rows, columns)))
        cells = pd.DataFrame(
            values, columns=[make_text(max_length) for _ in range(columns)], dtype=object
        )
        cells.insert(0, "name", [make_text(max_length) for _ in range(rows)])
        tables.append(format_latex_table(cells, make_text(300)))
        numbers |= set(values.ravel())
    assert numbers <= set(compile_tables(tables, tmp_path).split())


@needs_latex
def test_command_tables_fit_page(cli, write, tmp_path):
    counts = write("name,hits,trials\nA very long name of a group in Ελλάδα,1,9000000\nb,4,9\n")
    scores = write("task,forest,boosted trees,nearest\nx,1,2,3\ny,2,3,1\nz,1,3,2\n", "scores.csv")
    outputs = [
        cli("estimate", counts, "--format", "latex").stdout,
        cli("rank", scores, "--higher-is-better", "--rope", 0.1, "--format", "latex").stdout,
    ]
    tables = re.split(r"(?=\\begin\{table\}\n\\centering\n\\caption)", "".join(outputs))[1:]
    assert len(tables) == 3
    assert "forest" in compile_tables(tables, tmp_path)


@needs_latex
@pytest.mark.parametrize("name", ["paper", "new-estimators"])
def test_study_tables_fit_page(name, tmp_path):
    outline, results = load_study(name).plan_report(), Results(ss.evaluate(name))
    settings = [
        setting for stage in ("tables", "ranking") for setting in outline.get_settings(stage)
    ]
    tables = [
        format_latex_table(item.build(), item.caption, item.name, section.labels)
        for section in (restore_section(setting, results) for setting in settings)
        for item in section.list_numbered_items()
        if isinstance(item, Table)
    ]
    assert "Laplace" in compile_tables(tables, tmp_path)


@needs_latex
@pytest.mark.parametrize("options", [(), ("--best", "highest", "--versus", "Birch")])
def test_wrapping_keeps_words_whole(cli, write, tmp_path, options):
    label = "Consolidated Ironmongery and Fastenings Limited"
    counts = write(f"supplier,hits,visits\n{label},3,10\nBirch,1,12\nCedar,14,210\n")
    headers = cli("estimate", counts, *options, "--format", "csv").stdout.splitlines()[0].split(",")
    latex = cli("estimate", counts, *options, "--format", "latex").stdout
    assert [
        word for word in [*headers, *label.split()] if latex_text.escape_text(word) not in latex
    ] == []
    assert "Ironmongery" in compile_tables([latex], tmp_path)
