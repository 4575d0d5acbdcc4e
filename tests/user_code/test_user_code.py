"""Loading the user's code, and recording its dependencies."""

import importlib.metadata
import os
import py_compile
import shutil
import sqlite3
import sys
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from helpers import run_command

import smallsample as ss
from smallsample.errors import InputError
from smallsample.user_code.archiving import lay_out_copies, make_reference_portable, select_files
from smallsample.user_code.dependencies import Dependencies
from smallsample.user_code.loading import load_function
from smallsample.user_code.recording import record_dependencies

WITH_HELPER = "def f(s, n):\n    import helper\n    return s * 0 + helper.K\n"


def evaluate_mae(study):
    return ss.evaluate(study).set_index("method")["exact_mae"].round(9).to_dict()


def write_study(write, **estimators):
    methods = ", ".join(
        f"{{name: {name}, estimator: '{reference}'}}" for name, reference in estimators.items()
    )
    text = f"probabilities: [0.5]\nsizes: [2]\ntrials: 0\nmethods: [{methods}]\n"
    return write(text, "study/study.yaml")


def call_and_record(reference, study_directory):
    with record_dependencies(study_directory) as dependencies:
        value = load_function(reference, study_directory)()
    return value, dependencies


def collect_copies(dependencies, study_directory, declared_files=()):
    selection = select_files(dependencies, study_directory, declared_files)
    return lay_out_copies(selection.contents, study_directory)


def test_each_estimator_imports_its_own_helper(write):
    for directory, k in (("a", 0.1), ("b", 0.7)):
        write(WITH_HELPER, f"study/{directory}/est.py")
        write(f"K = {k}\n", f"study/{directory}/helper.py")
    assert evaluate_mae(write_study(write, a="a/est.py:f", b="b/est.py:f")) == {"a": 0.4, "b": 0.2}


@pytest.mark.parametrize("reference", ["est.py:f", "est:f"])
def test_reloads_edited_helper_despite_host_module_and_bytecode(write, monkeypatch, reference):
    write(WITH_HELPER, "study/est.py")
    helper, study = write("K = 0.1\n", "study/helper.py"), write_study(write, a=reference)
    py_compile.compile(helper)
    monkeypatch.syspath_prepend(helper.parent)
    host_module = importlib.import_module("helper")
    try:
        assert evaluate_mae(study) == {"a": 0.4}
        before = helper.stat()
        helper.write_text("K = 0.2\n")
        os.utime(helper, ns=(before.st_atime_ns, before.st_mtime_ns))
        assert evaluate_mae(study) == {"a": 0.3}
        assert sys.modules["helper"] is host_module
    finally:
        del sys.modules["helper"]


@pytest.mark.parametrize(
    "last_statement", ["return s * 0 + K + float(open('m.txt').read())", "1 / 0"]
)
def test_restores_host_import_state(write, monkeypatch, last_statement):
    def get_host_state():
        paths = list(sys.path), list(sys.meta_path)
        return paths, dict(sys.modules), Path.cwd(), sys.dont_write_bytecode

    monkeypatch.setattr(sys, "dont_write_bytecode", False)
    evaluate_mae(write_study(write, a="laplace"))
    imports = "import sys\nsys.path.insert(0, 'lib')\nfrom space.deep import K\n"
    write(f"{imports}def f(s, n):\n    {last_statement}\n", "study/mine/est.py")
    write("K = 0.1\n", "study/lib/space/deep.py")
    write("0.1", "study/m.txt")
    study, before = write_study(write, a="mine/est.py:f"), get_host_state()
    if "return" in last_statement:
        assert evaluate_mae(study) == {"a": 0.3}
    else:
        with pytest.raises(InputError, match="ZeroDivisionError"):
            evaluate_mae(study)
    assert get_host_state() == before
    assert not list(study.parent.rglob("__pycache__"))


def test_keeps_module_that_host_imports_between_calls(write, tmp_path, monkeypatch):
    write(WITH_HELPER, "study/est.py")
    write("K = 1\n", "study/helper.py")
    function = load_function("est.py:f", tmp_path / "study")
    monkeypatch.syspath_prepend(write("K = 2\n", "host/helper.py").parent)
    host_module = importlib.import_module("helper")
    assert (function(0, 0), sys.modules.pop("helper")) == (1, host_module)


IMPORT_BY_SPEC = (
    "import importlib.util as u; s = u.spec_from_file_location('k', 'lib/k' + '.py'); "
    "m = u.module_from_spec(s); s.loader.exec_module(m); k = m.K"
)
READ_STATEMENTS = {
    "import importlib; k = importlib.import_module('lib' + '.k').K": "lib/k.py",
    "import sys; sys.path.append('lib'); from k import K as k": "lib/k.py",
    "import runpy; k = runpy.run_path('lib/k' + '.py')['K']": "lib/k.py",
    IMPORT_BY_SPEC: "lib/k.py",
    "k = open('../shared_data/m' + '.txt').read()": "../shared_data/m.txt",
    "import pathlib; k = pathlib.Path(__file__).with_name('study.yaml').read_text()": "study.yaml",
    "import numpy; k = numpy.loadtxt('../shared_data/m' + '.txt')": "../shared_data/m.txt",
    "import numpy; k = numpy.load('k' + '.npy', mmap_mode='r')[0]": "k.npy",
    "import pandas; k = pandas.read_csv('k' + '.csv').k[0]": "k.csv",
    "import sqlite3; k = sqlite3.connect('k' + '.db').execute('select k from t').fetchone()[0]": (
        "k.db"
    ),
    "import glob; k = open(glob.glob('../shared_data/*')[0]).read()": "../shared_data/m.txt",
}


@pytest.mark.parametrize(("code", "file"), READ_STATEMENTS.items())
def test_records_read_file_and_runs_from_its_copy(write, tmp_path, code, file):
    study_directory = write(f"def f():\n    {code}\n    return float(k)\n", "p/study/est.py").parent
    for name in ("shared_data/m.txt", "study/study.yaml", "study/unread.txt"):
        write("3", f"p/{name}")
    write("K = 3\n", "p/study/lib/k.py")
    np.save(study_directory / "k.npy", [3])
    write("k\n3\n", "p/study/k.csv")
    with closing(sqlite3.connect(study_directory / "k.db")) as database:
        database.execute("create table t as select 3 as k")

    value, dependencies = call_and_record("est.py:f", study_directory)
    assert value == 3
    assert set(dependencies.get_file_paths(study_directory)) == {
        study_directory / "est.py",
        (study_directory / file).resolve(),
    }
    assert Dependencies.from_json(dependencies.to_json()).find_changed(study_directory) == []
    archived = collect_copies(dependencies, study_directory, [file])
    (study_directory / file).write_text("4")
    assert dependencies.find_changed(study_directory) == [file]
    with pytest.raises(InputError, match="changed during the run"):
        collect_copies(dependencies, study_directory, [file])

    shutil.rmtree(tmp_path / "p")
    for name, content in archived.items():
        write("", f"provenance/{name}").write_bytes(content)
    write("the study", "provenance/study.yaml")
    value, rerun_dependencies = call_and_record("est.py:f", tmp_path / "provenance")
    assert value == 3
    assert collect_copies(rerun_dependencies, tmp_path / "provenance", [file]) == archived


def test_detects_creation_of_file_that_failed_to_open(write, tmp_path):
    write("try:\n    open('better.txt')\nexcept OSError:\n    pass\ndef f(): pass\n", "est.py")
    _, dependencies = call_and_record("est.py:f", tmp_path)
    write("", "unrelated.txt")
    assert not dependencies.find_changed(tmp_path)
    write("", "better.txt")
    assert dependencies.find_changed(tmp_path) == ["better.txt"]


@pytest.mark.parametrize(
    "statement",
    [
        "with open('state', 'r+') as file: file.write(file.read() + 'x')",
        "subprocess.run(['sed', '-i', 's/$/x/', 'state'])",
        "os.system('echo $$ > state'); open('state').read(); os.system('echo x > state')",
        "open('state').read(); os.remove('state')",
    ],
)
def test_file_that_code_modifies_is_not_a_dependency(write, tmp_path, statement):
    write("1", "state")
    write(
        f"import os, subprocess, time\ndef f():\n    time.sleep(0.02)\n    {statement}\n", "est.py"
    )
    assert list(call_and_record("est.py:f", tmp_path)[1].files) == ["est.py"]


@pytest.mark.parametrize(("module", "expected"), [("numpy.x", []), ("helper", ["settings.ini"])])
def test_file_that_library_reads_on_import_is_not_a_dependency(write, tmp_path, module, expected):
    write("", "settings.ini")
    statement = f"exec('open(\"settings.ini\").close()', {{'__name__': {module!r}}})"
    write(f"def f(): {statement}\n", "est.py")
    assert list(call_and_record("est.py:f", tmp_path)[1].files) == ["est.py", *expected]


def test_sibling_function_shares_module(write, tmp_path):
    write("class A: pass\ndef make(): return A()\ndef check(a): return type(a) is A\n", "est.py")
    make = load_function("est.py:make", tmp_path)
    assert make.load_sibling("check")(make())
    with pytest.raises(InputError, match="did you mean 'check'"):
        make.load_sibling("chek")


def test_rejects_file_modified_during_run(write, tmp_path):
    file = write("def f(): return 1\n", "est.py")

    def run_job():
        with record_dependencies(tmp_path):
            load_function("est.py:f", tmp_path)()
            file.write_text("def f(): return 2\n")

    with pytest.raises(InputError, match=r"est\.py changed during the run"):
        run_job()
    first = call_and_record("est.py:f", tmp_path)[1]
    file.write_text("def f(): return 3\n")
    with pytest.raises(InputError, match=r"est\.py changed during the run"):
        Dependencies.merge([first, call_and_record("est.py:f", tmp_path)[1]])


def test_ignores_written_files_hidden_directories_and_unread_names(write, tmp_path):
    write("secret", ".keys/token")
    write("private", "study/notes.txt")
    write("", "study/log.txt")
    body = "open('log.txt').read(); open('log.txt', 'a').write('x'); open('../.keys/token').read()"
    study_directory = write(f"SEE = 'notes.txt'\ndef f():\n    {body}\n", "study/est.py").parent
    assert set(
        collect_copies(call_and_record("est.py:f", study_directory)[1], study_directory)
    ) == {"est.py"}


def test_records_libraries_by_distribution(write, tmp_path):
    importlib.import_module("PIL")
    write("import yaml, json\ndef f(): import PIL\n", "est.py")
    _, dependencies = call_and_record("est.py:f", tmp_path)
    assert {name.lower(): version for name, version in dependencies.libraries.items()} == {
        name: importlib.metadata.version(name) for name in ("pyyaml", "pillow")
    }
    dependencies.libraries["numpy"] = "1.0"
    assert dependencies.find_changed(tmp_path) == ["numpy"]


def test_copies_host_path_module_beside_study(write, tmp_path, monkeypatch):
    write("from .base import K\ndef f(): return K\n", "elsewhere/pack/mod.py")
    write("K = 5\n", "elsewhere/pack/base.py")
    study_directory = write("", "study/study.yaml").parent
    monkeypatch.syspath_prepend(tmp_path / "elsewhere")
    assert set(
        collect_copies(call_and_record("pack.mod:f", study_directory)[1], study_directory)
    ) == {
        "pack/mod.py",
        "pack/base.py",
    }
    assert make_reference_portable(f"{tmp_path}/b/est.py:f", study_directory) == "../b/est.py:f"


def evaluate_in_memory(function, **settings):
    method = {"name": "mine", "estimator": function, **settings}
    return evaluate_mae({"probabilities": [0.5], "sizes": [4], "trials": 0, "methods": [method]})


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda s, n, prior: np.random.default_rng().beta(s + 1, n - s + 1), "it is random"),
        (lambda s, n, prior: np.random.default_rng(0).beta(s + 1, n - s + 1), "or is random"),
        (lambda s, n, prior: (s + 2 * s.sum() / n.sum()) / (n + 2), "pools"),
        (lambda s, n, prior: s / (s.max() + 1), "pools"),
        (lambda s, n, prior: (s - s.min()) / n, "pools"),
        (lambda s, n, prior: (s + prior.mean()) / (n + 1), "pools"),
    ],
)
def test_rejects_random_or_pooling_estimator(function, message):
    with pytest.raises(InputError, match=f"method 'mine': returned .*{message}"):
        evaluate_in_memory(function, p_d=0.2)


def test_allows_rounding_that_depends_on_array():
    assert evaluate_in_memory(lambda s, n: s / n * (1 - 1e-12 * s.size)) == {"mine": 0.1875}


def test_optional_imports_of_a_library_are_not_recorded(write, tmp_path):
    # In a new interpreter, scipy.special imports pytest if that is installed.
    write("import scipy.special\ndef f(): pass\n", "est.py")
    program = (
        "from pathlib import Path\n"
        "from smallsample.user_code.loading import load_function\n"
        "from smallsample.user_code.recording import record_dependencies\n"
        "with record_dependencies(Path()) as dependencies: load_function('est.py:f', Path())\n"
        "print(*dependencies.libraries)"
    )
    libraries = set(run_command(sys.executable, "-c", program, cwd=tmp_path).stdout.split())
    assert libraries - {"numpy"} == {"scipy"}
