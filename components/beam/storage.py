"""Chooses the file interface for a path: the local disk, or a bucket (which imports Beam)."""

from collections.abc import Iterable
from typing import IO

from captions.errors import InputError
from captions.storage.files import FileInfo, Files, LocalFiles


def files_for(path: str | None) -> Files:
    scheme, found, _ = (path or "").partition("://")
    if not found:
        return LocalFiles()
    if scheme not in ("s3", "gs"):
        raise InputError(f"{path}: data can be a local path, s3:// or gs://, not {scheme}://.")
    from components.beam.buckets import BeamFiles

    return BeamFiles()


class AnyFiles:
    """A file interface that chooses the local disk or a bucket separately for each path."""

    def list(self, folder: str) -> Iterable[FileInfo]:
        return files_for(folder).list(folder)

    def stat(self, path: str) -> FileInfo | None:
        return files_for(path).stat(path)

    def read(self, path: str) -> bytes:
        return files_for(path).read(path)

    def open(self, path: str) -> IO[bytes]:
        return files_for(path).open(path)
