"""The manual's examples run as written, each page in a directory of its own.

A `console` block holds commands, each with the output to expect, if any; `...` stands for any text.
A `pycon` block is a doctest. A block with `title="NAME"` is written to that file.
"""

import doctest
import os
import re
import shlex
import shutil
from pathlib import Path

import pytest
import typer
from helpers import EXAMPLES, ROOT, run_command, run_forked

import smallsample
from smallsample.cli.app import app
from smallsample.studies.errors.schema import MethodEntry
from smallsample.studies.registry import STUDY_TYPES

pytestmark = pytest.mark.usefixtures("rough_charts")
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
BLOCK = re.compile(r'^```(\w+)(?: title="(.+?)")?\n(.*?)^```$', re.MULTILINE | re.DOTALL)
DOCTEST_FLAGS = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE


def get_page_name(page):
    return str(page.relative_to(ROOT))


def read_page(page):
    return (ROOT / "docs" / page).read_text()


def run_example(command):
    """Our plain commands run in forks, unless MANUAL_IN_SHELL is set, as on an installed wheel."""
    plain = re.fullmatch(r"(?:(\w+)=\$PWD/(\w+) )?((?:smallsample|snakemake) [^|<>*$;&]*)", command)
    if not plain or os.environ.get("MANUAL_IN_SHELL"):
        return run_command("bash", "-o", "pipefail", "-c", command)
    variable, directory, words = plain.groups()
    env = {variable: str(Path(directory).absolute())} if variable else {}
    return run_forked(*shlex.split(words), cwd=".", env=env)


def run_commands(block):
    for command, expected in re.findall(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", block, re.MULTILINE):
        result = run_example(command)
        fails = expected.startswith("error: ")
        assert (result.exit_code != 0) == fails, f"{command}\n{result.stderr}"
        output = result.stderr if fails else result.stdout
        matches = doctest.OutputChecker().check_output(expected, output, DOCTEST_FLAGS)
        assert matches or not expected, f"{command}\n{output}"


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if re.search("```(console|pycon)", page.read_text())],
    ids=get_page_name,
)
def test_examples_run_as_shown(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text, names = page.read_text(), {}
    if "$ smallsample init" not in text:
        shutil.copytree(EXAMPLES, tmp_path, dirs_exist_ok=True)
    for number, (language, title, block) in enumerate(BLOCK.findall(text)):
        if title:
            (tmp_path / title).write_text(block)
        elif language == "console":
            run_commands(block)
        elif language == "pycon":
            test = doctest.DocTestParser().get_doctest(block, names, f"block {number}", None, 0)
            runner = doctest.DocTestRunner(optionflags=DOCTEST_FLAGS)
            assert not runner.run(test, clear_globs=False).failed
            names = test.globs


def test_links_resolve():
    for page in [*PAGES, ROOT / "CHANGELOG.md"]:
        for path, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", BLOCK.sub("", page.read_text())):
            target = page.parent / path if path else page
            assert target.exists(), f"{get_page_name(page)}: {path}"
            if anchor:
                headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.MULTILINE)
                slugs = [re.sub(r"[^\w -]", "", text).replace(" ", "-") for text in headings]
                assert anchor in slugs, f"{get_page_name(page)}: {anchor}"


def test_every_option_is_described():
    pages = {"init": "run.md"} | dict.fromkeys(["archive", "verify", "compare"], "archives.md")
    for word, command in typer.main.get_command(app).commands.items():
        text = read_page(pages.get(word, f"{word}.md")) + read_page("files.md")
        flags = {option.opts[0] for option in command.params if option.opts[0].startswith("--")}
        assert flags - set(re.findall(r"--[a-z][a-z-]*", text)) == set(), word


def test_every_public_name_and_study_key_is_described():
    assert set(smallsample.__all__) - set(re.findall(r"\w+", read_page("python.md"))) == set()
    models = [*(study_type.schema for study_type in STUDY_TYPES.values()), MethodEntry]
    keys = {key for model in models for key in model.model_fields}
    assert [key for key in keys if f"`{key}`" not in read_page("study-file.md")] == []
