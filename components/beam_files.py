"""Data in buckets, through Beam's file systems."""

from collections.abc import Iterable

from apache_beam.io.filesystem import BeamIOError, CompressionTypes, FileMetadata, FileSystem
from apache_beam.io.filesystems import FileSystems
from apache_beam.options.pipeline_options import PipelineOptions

from captions.files import FileInfo


class BeamFiles:
    """The readers' file interface for buckets. Credentials come from the environment."""

    def list(self, folder: str) -> Iterable[FileInfo]:
        return self._match(folder.rstrip("/") + "/**")

    def stat(self, path: str) -> FileInfo | None:
        system = _system(path)
        is_bucket = "/" not in path.partition("://")[2].rstrip("/")
        if is_bucket or path.endswith("/") or not system.exists(path):
            return None
        return _info(system.metadata(path))

    def read(self, path: str) -> bytes:
        with _system(path).open(path, compression_type=CompressionTypes.UNCOMPRESSED) as file:
            return file.read()

    @staticmethod
    def _match(pattern: str) -> Iterable[FileInfo]:
        try:
            found = _system(pattern).match([pattern])[0].metadata_list
        except BeamIOError as error:
            raise OSError(*map(str, (error.exception_details or {}).values())) from error
        return [_info(file) for file in found if not file.path.endswith("/")]


def _system(path: str) -> FileSystem:
    # Outside a running Beam pipeline the default instance has no options, which S3 refuses.
    return type(FileSystems.get_filesystem(path))(PipelineOptions([]))


def _info(file: FileMetadata) -> FileInfo:
    return FileInfo(file.path, file.size_in_bytes, file.last_updated_in_seconds)
