"""Which file interface reaches a path. Beam is imported only for buckets."""

from captions.errors import InputError
from captions.storage.files import Files, LocalFiles


def files_for(path: str | None) -> Files:
    scheme, found, _ = (path or "").partition("://")
    if not found:
        return LocalFiles()
    if scheme not in ("s3", "gs"):
        raise InputError(f"{path}: data can be a local path, s3:// or gs://, not {scheme}://.")
    from components.beam.buckets import BeamFiles

    return BeamFiles()
