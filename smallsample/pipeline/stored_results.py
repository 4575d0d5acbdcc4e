"""Read the results in an output directory or an archive, without running any of their code."""

import hashlib
import json
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from smallsample.errors import InputError, error_context
from smallsample.io.parquet import convert_arrow_errors
from smallsample.pipeline import layout
from smallsample.pipeline.archive import open_verified_archive
from smallsample.pipeline.manifest import parse_manifest
from smallsample.studies.migration import migrate_study
from smallsample.studies.registry import STUDY_TYPES

MAX_TABLE_CELLS = 10**8
_MAX_FILE_BYTES = 2**30


class StoredResults:
    """The files that the manifest at `path` lists. `root` is the directory or the open archive."""

    def __init__(self, path: Path, root: Path | zipfile.Path) -> None:
        self.path = path
        self._root = root
        with error_context(path):
            if not (root / layout.MANIFEST).is_file():
                raise InputError(
                    f"there is no {layout.MANIFEST}; give an archive, or the output directory of "
                    "a finished run"
                )
            self._manifest = parse_manifest((root / layout.MANIFEST).read_bytes())
        self.checksums: dict[str, str] = self._manifest["checksums"]
        self.versions: dict[str, str] = self._manifest["versions"]

    @property
    def study(self) -> dict[str, Any]:
        """The study's keys, with the defaults of those that its release did not have."""
        keys: dict[str, Any] = self._manifest["study"]
        with suppress(ValueError, LookupError, TypeError):  # it is then compared as it was stored
            schema = STUDY_TYPES[keys.get("kind", "errors")].schema
            study = schema.model_validate(migrate_study(keys))
            return dict(study.model_dump(mode="json", exclude_none=True))
        return keys

    def read_table(self, name: str) -> pd.DataFrame:
        """Read the Parquet file `name`."""
        content = self._read_file(name)
        with error_context(f"{self.path}: {name}"), convert_arrow_errors():
            file = pq.ParquetFile(pa.BufferReader(content))
            if file.metadata.num_rows * file.metadata.num_columns > MAX_TABLE_CELLS:
                raise InputError(f"it exceeds the limit of {MAX_TABLE_CELLS:,} cells")
            return file.read().to_pandas()

    def read_ranking(self) -> list[str]:
        """Return the methods from the best mean rank to the worst, if the study ranks them."""
        if layout.RANKING not in self.checksums:
            return []
        content = self._read_file(layout.RANKING)
        try:
            mean_ranks = json.loads(content)["mean_ranks"]
            return sorted(mean_ranks, key=lambda method: (mean_ranks[method], method))
        except ValueError, LookupError, TypeError:
            raise InputError(f"{self.path}: {layout.RANKING} is damaged") from None

    def _read_file(self, name: str) -> bytes:
        with error_context(self.path):
            if not (self._root / name).is_file():
                raise InputError(f"{name} is missing; run the study again")
            with (self._root / name).open("rb") as file:
                content: bytes = file.read(_MAX_FILE_BYTES + 1)
            if len(content) > _MAX_FILE_BYTES:
                raise InputError(f"{name} exceeds the limit of {_MAX_FILE_BYTES // 2**30} GiB")
            if hashlib.sha256(content).hexdigest() != self.checksums[name]:
                raise InputError(f"{name} has changed since the run; run the study again")
        return content


@contextmanager
def open_results(path: Path) -> Iterator[StoredResults]:
    """Open the output directory or the archive at `path`."""
    if path.is_dir():
        yield StoredResults(path, path)
        return
    with open_verified_archive(path) as archive:
        yield StoredResults(path, zipfile.Path(archive))
