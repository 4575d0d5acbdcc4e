"""An output directory: the files in it that smallsample wrote.

A file is tracked if smallsample recorded its checksum when writing it. Only tracked files are
replaced or removed, and one that has changed since is backed up first. A file's name is its path
relative to the output directory.
"""

import shutil
import sys
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from smallsample.errors import InputError, format_list
from smallsample.io.atomic import compute_checksum, write_atomically
from smallsample.pipeline import layout
from smallsample.pipeline.manifest import parse_manifest


def _is_contained(name: str) -> bool:
    """Return whether the relative path `name` stays inside its directory."""
    return not Path(name).is_absolute() and ".." not in Path(name).parts


class OutputDirectory:
    """The directory that holds the results of one study."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._checksums: dict[str, str | None] = {}

    def get_checksum(self, name: str) -> str | None:
        """Return the checksum of `name`, or None if it is missing. The first answer is cached."""
        if name not in self._checksums:
            path = self.path / name
            self._checksums[name] = compute_checksum(path) if path.is_file() else None
        return self._checksums[name]

    @contextmanager
    def write_atomically(self, name: str) -> Iterator[Path]:
        """Yield a temporary path, which replaces the file `name` if the block succeeds."""
        path, scratch_directory = self.path / name, self.path / layout.SCRATCH
        for directory in (scratch_directory, path.parent):
            directory.mkdir(parents=True, exist_ok=True)
        with write_atomically(path, scratch_directory) as temporary_path:
            yield temporary_path

    def write_text(self, name: str, text: str) -> None:
        """Write `text` to the file `name` atomically."""
        with self.write_atomically(name) as temporary_path:
            temporary_path.write_bytes(text.encode())

    def track_file(self, name: str, checksum: str) -> None:
        """Record that smallsample wrote the file `name` with this `checksum`."""
        if _is_contained(name):
            self.write_text(f"{layout.TRACKED}/{name}", checksum)

    def untrack_file(self, name: str) -> None:
        """Remove the record of the file `name`, and leave the file as it is."""
        if _is_contained(name):
            (self.path / layout.TRACKED / name).unlink(missing_ok=True)

    def read_tracked_files(self) -> dict[str, str]:
        """Return the recorded checksum of each tracked file."""
        directory = self.path / layout.TRACKED
        return {
            path.relative_to(directory).as_posix(): path.read_text(errors="replace")
            for path in sorted(directory.rglob("*"))
            if path.is_file()
        }

    def _is_untracked(self, name: str) -> bool:
        return (self.path / name).exists() and not (self.path / layout.TRACKED / name).exists()

    def validate_manifest(self) -> None:
        """Raise InputError if there is a manifest that smallsample did not write.

        This writes nothing, so call it before anything is created in the directory.
        """
        if not self._is_untracked(layout.MANIFEST):
            return
        try:
            parse_manifest((self.path / layout.MANIFEST).read_bytes())
        except InputError as error:
            raise InputError(
                f"{self.path.resolve()}: {error}. Move that file, or choose another output "
                "directory"
            ) from None

    def validate_outputs_tracked(self, names: Iterable[str]) -> None:
        """Raise InputError if writing the outputs `names` would replace an untracked file."""
        untracked_files = [
            name
            for name in names
            if _is_contained(name)
            and not name.startswith(layout.STATE)
            and self._is_untracked(name)
        ]
        if untracked_files:
            raise InputError(
                f"{self.path.resolve()} holds files that smallsample did not write and would "
                f"replace: {format_list(untracked_files, 5)}. Move them, or choose another output "
                "directory"
            )

    def prepare_for_run(self, protected_paths: Collection[Path]) -> None:
        """Delete temporary files, track the manifest's files, and back up edited outputs.

        `protected_paths` are inputs of the run. It never replaces them, so they need no backup.
        """
        for directory in (layout.SCRATCH, f"{layout.STATE}/recipes"):  # from older releases
            shutil.rmtree(self.path / directory, ignore_errors=True)
        tracked_files = self.read_tracked_files()
        for name, checksum in self._read_trusted_manifest(tracked_files).items():
            path = self.path / name
            is_inside = path.parent.resolve().is_relative_to(self.path.resolve())
            if name not in tracked_files and is_inside and path.is_file():
                tracked_files[name] = checksum
                self.track_file(name, checksum)
        for name, checksum in tracked_files.items():
            actual = self.get_checksum(name)
            if actual in (None, checksum) or (self.path / name).resolve() in protected_paths:
                continue
            self.back_up_file(name)
            # An edited manifest keeps a mismatching record, so that no later run trusts it.
            if name != layout.MANIFEST:
                self.track_file(name, str(actual))

    def _read_trusted_manifest(self, tracked_files: dict[str, str]) -> dict[str, str]:
        """Return the checksums of the manifest and its files, if smallsample wrote it.

        An unpacked archive has no other record of its files. A manifest that differs from its
        tracked checksum was edited and may list the user's files. It is trusted only if SHA256SUMS
        confirms it, as when an archive is unpacked over earlier results.
        """
        checksum = self.get_checksum(layout.MANIFEST)
        if checksum is None:
            return {}
        is_edited = tracked_files.get(layout.MANIFEST, checksum) != checksum
        if is_edited and self._read_archived_checksum() != checksum:
            return {}
        try:
            manifest = parse_manifest((self.path / layout.MANIFEST).read_bytes())
        except InputError:
            return {}
        return {**manifest["checksums"], layout.MANIFEST: checksum}

    def _read_archived_checksum(self) -> str | None:
        """Return the manifest's checksum in the SHA256SUMS of an unpacked archive, if any."""
        path = self.path / layout.CHECKSUMS
        lines = path.read_text(errors="replace").splitlines() if path.is_file() else []
        return next((line[:64] for line in lines if line[66:] == layout.MANIFEST), None)

    def back_up_file(self, name: str) -> None:
        """Copy an edited output to the backup directory, and print the path of the copy."""
        if name.startswith(layout.STATE):
            return
        backup_name = f"{layout.BACKUPS}/{str(self.get_checksum(name))[:8]}/{name}"
        with self.write_atomically(backup_name) as temporary_path:
            shutil.copyfile(self.path / name, temporary_path)
        backup_path = self.path.resolve() / backup_name
        print(
            f"note: {name} was edited or damaged; it is set aside as {backup_path}", file=sys.stderr
        )

    def find_obsolete_files(self, current_names: Collection[str]) -> list[str]:
        """Return the tracked files other than `current_names`, the manifest and the archive."""
        retained = {*current_names, layout.MANIFEST, layout.ARCHIVE}
        return [name for name in self.read_tracked_files() if name not in retained]

    def remove_file(self, name: str) -> None:
        """Remove the tracked file `name`, and the directories that become empty."""
        if checksum := self.get_checksum(name):
            if checksum != (self.path / layout.TRACKED / name).read_text():
                self.back_up_file(name)
            (self.path / name).unlink()
        for parent in list(Path(name).parents)[:-1]:
            with suppress(OSError):
                (self.path / parent).rmdir()
        self.untrack_file(name)
