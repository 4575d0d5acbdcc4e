"""Which of the user's files may be published, and what `depends_on` matches."""

import pytest

from smallsample.errors import InputError
from smallsample.user_code.archiving import lay_out_copies, select_files
from smallsample.user_code.dependencies import find_declared_files
from smallsample.user_code.loading import load_function
from smallsample.user_code.recording import record_dependencies


def record_call(write, body):
    study_directory = write(f"def f():\n    {body}\n", "study/est.py").parent
    with record_dependencies(study_directory) as dependencies:
        load_function("est.py:f", study_directory)()
    return dependencies, study_directory


@pytest.mark.parametrize(
    ("name", "reason"),
    [
        (".env", "hidden"),
        (".config/key.txt", "hidden"),
        (".secrets.py", "hidden"),
        ("../.env", "hidden"),
        ("../credentials.json", "outside"),
        ("link.json", "outside"),
    ],
)
def test_omits_private_file_unless_declared(write, tmp_path, name, reason):
    if name == "link.json":
        (write("", "study/study.yaml").parent / name).symlink_to(write("secret", "keys.json"))
    else:
        write("secret", f"study/{name}")
    dependencies, study_directory = record_call(write, f"open({name!r}).close()")
    selection = select_files(dependencies, study_directory)
    assert set(lay_out_copies(selection.contents, study_directory)) == {"est.py"}
    assert selection.omissions == [{"path": name, "reason": reason}]

    selection = select_files(dependencies, study_directory, [name])
    assert b"secret" in selection.contents.values()
    assert selection.omissions == []
    (study_directory / name).write_text("changed")
    assert dependencies.find_changed(study_directory) == [name]


@pytest.mark.parametrize(
    "body",
    [
        "import subprocess; subprocess.run('true', shell=True)",
        "import subprocess, sys; subprocess.run([sys.executable, '-V'])",
        "import os, tempfile\n    with tempfile.TemporaryDirectory() as d: os.listdir(d)",
        "open('/dev/null').close()",
    ],
)
def test_system_and_temporary_files_are_not_dependencies(write, body):
    dependencies, study_directory = record_call(write, body)
    assert dependencies.get_file_paths(study_directory) == [study_directory / "est.py"]
    assert dependencies.find_changed(study_directory) == []


@pytest.mark.parametrize(
    ("pattern", "expected"),
    [
        (".env", [".env"]),
        ("data", ["data/a.csv", "data/deep/b.csv"]),
        ("data/*.csv", ["data/a.csv"]),
        ("data/.*", ["data/.token"]),
        ("m[1].txt", ["m[1].txt"]),
        ("../*.json", ["../credentials.json"]),
        ("**/*.csv", ["data/a.csv", "data/deep/b.csv"]),
        (".", ["data/a.csv", "data/deep/b.csv", "m[1].txt"]),
        ("out/tables/*.csv", ["out/tables/amae.csv"]),
    ],
)
def test_expands_depends_on(write, tmp_path, pattern, expected):
    names = ".env m[1].txt data/a.csv data/.token data/deep/b.csv data/__pycache__/c.pyc"
    for name in [*names.split(), "out/tables/amae.csv", "out/.smallsample/run.lock"]:
        write("", f"study/{name}")
    write("", "credentials.json")
    assert find_declared_files([pattern], tmp_path / "study") == expected


def test_rejects_depends_on_entry_without_match(tmp_path):
    with pytest.raises(InputError, match=r"depends_on: 'data/\*' matches no file"):
        find_declared_files(["data/*"], tmp_path)
