"""Paths of the Snakefile, the bundled studies and the examples, in a wheel or in a checkout."""

from pathlib import Path

PACKAGE = Path(__file__).resolve().parent
ROOT = PACKAGE / "bundle" if (PACKAGE / "bundle").is_dir() else PACKAGE.parent


def find_bundled_studies() -> dict[str, Path]:
    """Map the name of each bundled study to its YAML file."""
    return {path.stem: path for path in sorted((ROOT / "config").glob("*.yaml"))}
