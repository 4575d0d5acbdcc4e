"""The versions of a job in a conda environment, which Snakemake's own follows on `sys.path`."""

import sysconfig

import pytest
import yaml

from smallsample.pipeline.versions import format_requirements, parse_requirements
from smallsample.user_code.dependencies import ChangeDetector, Dependencies


@pytest.fixture
def site_directory(write, tmp_path):
    metadata = "Metadata-Version: 2.1\nName: PyYAML\nVersion: 0.1\n"
    write(metadata, "site-packages/pyyaml-0.1.dist-info/METADATA")
    return str(tmp_path / "site-packages")


def test_versions_are_checked_in_environment_of_job(site_directory, tmp_path):
    dependencies, detector = Dependencies(libraries={"PyYAML": "0.1"}), ChangeDetector(tmp_path)
    assert detector.find_changed(dependencies, [site_directory]) == []
    assert detector.find_changed(dependencies) == ["PyYAML"]


def test_requirements_take_only_imported_libraries_from_host(site_directory, monkeypatch):
    monkeypatch.syspath_prepend(site_directory)
    monkeypatch.setattr(sysconfig, "get_path", lambda key: site_directory)
    pins = parse_requirements(format_requirements(["mpmath"], uses_conda=True))
    assert pins["pyyaml"] == "0.1"
    assert set(pins) == {"python", "smallsample", "smallsample-revision", "pyyaml", "mpmath"}


def test_requirements_follow_search_path(site_directory, monkeypatch):
    assert parse_requirements(format_requirements())["pyyaml"] == yaml.__version__
    with monkeypatch.context() as patch:
        patch.syspath_prepend(site_directory)
        assert parse_requirements(format_requirements())["pyyaml"] == "0.1"
    assert parse_requirements(format_requirements())["pyyaml"] == yaml.__version__
