"""The libraries that a command imports, which dominate its time on a small file."""

import sys

import pytest
from helpers import run_command


@pytest.mark.parametrize(
    ("arguments", "content"),
    [
        (["estimate"], "page,successes,trials\na,1,30\nb,9,40\nc,25,50\nd,4,20\ne,30,45\n"),
        (["rank", "--lower-is-better"], "a,b,c\n0.1,0.2,0.3\n0.2,0.5,0.4\n0.3,0.4,0.7\n"),
    ],
    ids=["estimate", "rank"],
)
def test_command_imports_no_unused_library(tmp_path, arguments, content):
    (tmp_path / "table.csv").write_text(content)
    code = (
        "import sys\n"
        "from smallsample.cli.app import app\n"
        "app(sys.argv[1:], standalone_mode=False)\n"
        "unused = {'scipy.optimize', 'scipy.sparse', 'scipy.stats', 'matplotlib', 'jinja2'}\n"
        "sys.exit(' '.join(unused & set(sys.modules)) or 0)"
    )
    result = run_command(sys.executable, "-c", code, *arguments, tmp_path / "table.csv")
    assert result.exit_code == 0, result.stderr
