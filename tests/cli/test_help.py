"""The panels of `--help`, and what it imports."""

import re
import sys

import typer
from helpers import run_command

from smallsample.cli.app import app


def test_estimate_help_shows_option_groups_as_panels(cli):
    _, *parts = re.split(r"^(\w[\w ]+):$", cli("estimate", "--help").stdout, flags=re.MULTILINE)
    panels = dict(zip(parts[::2], parts[1::2], strict=True))
    expected_flags = {
        "Arguments": "FILE...",
        "Input table and columns": "--sheet",
        "Surveys and repeated observations": "--cluster",
        "Ratios of observed to expected": "--adjust-for",
        "Model and prior": "--within",
        "Intervals and comparisons": "--level",
        "Output and plots": "--funnel",
        "Options": "--help",
    }
    assert list(panels) == list(expected_flags)
    assert all(flag in panels[title] for title, flag in expected_flags.items())


def test_help_imports_no_heavy_library():
    code = (
        "import sys\n"
        "from smallsample.cli.app import app\n"
        "for arguments in [[], ['estimate'], ['decide'], ['unseen'], ['rank'], ['archive']]:\n"
        "    app([*arguments, '--help'], standalone_mode=False)\n"
        "heavy = {'numpy', 'pandas', 'scipy', 'matplotlib', 'rich', 'snakemake'}\n"
        "sys.exit(' '.join(heavy & set(sys.modules)) or 0)"
    )
    result = run_command(sys.executable, "-c", code)
    assert result.exit_code == 0, result.stderr


def test_main_help_lists_each_command_with_its_docstring(cli):
    main_help = " ".join(cli("--help").stdout.split())
    for name, command in typer.main.get_command(app).commands.items():
        assert f"{name} {command.help}" in main_help


def test_unknown_command_gets_suggestion(cli):
    assert cli("estimat").is_rejected("estimate")
