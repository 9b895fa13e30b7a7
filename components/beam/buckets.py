"""Reads data in S3 and Cloud Storage buckets, through the clients behind Beam's file systems.

Beam's `FileSystems` makes a new client, and so a new connection, for every call, and reads `[` and
`*` in a folder's name as a pattern. fsspec holds a whole listing in memory: s3fs took 28 MB for
30,000 objects, where the paginator took 1 MB, so a backfill of millions would need gigabytes.
"""

import errno
import io
import os
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import IO, Any

from apache_beam.io.aws.clients.s3.messages import GetRequest
from apache_beam.options.pipeline_options import PipelineOptions

from captions.errors import InputError, ShowtellError
from captions.storage.files import FileInfo, join

# boto3 asks EC2's metadata server for credentials only if the user sets this to false.
os.environ.setdefault("AWS_EC2_METADATA_DISABLED", "true")

_LOGINS = {
    "s3": "AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY and AWS_ENDPOINT_URL",
    "gs": "GOOGLE_APPLICATION_CREDENTIALS",
}
_clients = threading.local()  # Beam's client for S3 remembers the object that it is reading


class BeamFiles:
    """Lists and reads files in buckets. Credentials come from the environment."""

    def list(self, folder: str) -> Iterable[FileInfo]:
        """List a page at a time. Beam's own listing keeps every name, and stops at empty pages."""
        (scheme, bucket, prefix), client = _parts(join(folder, "")), _client(join(folder, ""))
        with _explaining(folder, is_object=False):
            for key, size, changed in _objects(client, scheme, bucket, prefix):
                if not key.endswith("/"):
                    yield FileInfo(f"{scheme}://{bucket}/{key}", size, changed.timestamp())

    def stat(self, path: str) -> FileInfo | None:
        if not _parts(path)[2] or path.endswith("/"):
            return None
        (scheme, bucket, key), client = _parts(path), _client(path)
        # Beam would send one request for the size and another for the time, so use its client.
        try:
            with _explaining(path):
                if scheme == "s3":
                    item = client.client.get_object_metadata(GetRequest(bucket, key))
                    return FileInfo(path, item.size, item.last_modified.timestamp())
                blob = client.client.bucket(bucket).get_blob(key)
                return blob and FileInfo(path, blob.size, blob.updated.timestamp())
        except FileNotFoundError:
            return None

    def read(self, path: str) -> bytes:
        client = _client(path)
        with _explaining(path), client.open(path, "rb") as file:
            return file.read()

    def open(self, path: str) -> IO[bytes]:
        _client(path)  # raises a clear error if the bucket cannot be read
        with _explaining(path):  # a new client, since other calls happen while the file is open
            return io.BufferedReader(_Explained(path, _connect(*_parts(path)).open(path, "rb")))


class _Explained(io.RawIOBase):
    """An open object in a bucket. Its read errors tell a missing object from an outage."""

    def __init__(self, path: str, file: Any) -> None:
        self._path, self._file = path, file

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        with _explaining(self._path):
            return self._file.seek(offset, whence)

    def readinto(self, buffer: Any) -> int:
        with _explaining(self._path):
            return self._file.readinto(buffer)


def _objects(client: Any, scheme: str, bucket: str, prefix: str) -> Iterator[tuple]:
    if scheme == "s3":
        paginator = client.client.client.get_paginator("list_objects_v2")
        for page in paginator.paginate(Bucket=bucket, Prefix=prefix):
            for item in page.get("Contents", ()):
                yield item["Key"], item["Size"], item["LastModified"]
    else:
        for blob in client.client.list_blobs(bucket, prefix=prefix):
            yield blob.name, blob.size, blob.updated


def _parts(path: str) -> tuple[str, str, str]:
    scheme, _, rest = path.partition("://")
    bucket, _, key = rest.partition("/")
    return scheme, bucket, key


def _client(path: str) -> Any:
    """Return this thread's client for the path's bucket, connecting on first use."""
    scheme, bucket, key = _parts(path)
    name = f"{scheme}://{bucket}"
    if name not in vars(_clients):
        try:
            vars(_clients)[name] = _connect(scheme, bucket, key)
        except Exception as error:  # the two clouds' libraries have no base class in common
            reason = str(error).strip().partition("\n")[0].rstrip(".")
            raise InputError(
                f"The bucket {name} cannot be read: {reason}. Check the bucket's name, and the "
                f"credentials in {_LOGINS[scheme]}."
            ) from None
    return vars(_clients)[name]


def _connect(scheme: str, bucket: str, key: str) -> Any:
    """Return a client after one test request that bypasses Beam's retries.

    Beam would retry for minutes, and would treat a missing bucket as an empty one.
    """
    if scheme == "s3":
        from apache_beam.io.aws.s3io import S3IO

        s3 = S3IO(options=PipelineOptions([]))
        s3.client.client.list_objects_v2(Bucket=bucket, Prefix=key, MaxKeys=1)
        return s3
    from apache_beam.io.gcp.gcsio import GcsIO

    gcs = GcsIO(pipeline_options=PipelineOptions([]))
    next(iter(gcs.client.list_blobs(bucket, prefix=key, max_results=1)), None)
    return gcs


@contextmanager
def _explaining(path: str, is_object: bool = True) -> Iterator[None]:
    """Translate a client's errors, so that a missing photo is skipped but an outage stops the run.

    A missing object becomes FileNotFoundError, and any other error becomes ShowtellError.
    """
    try:
        yield
    except Exception as error:
        is_missing = isinstance(error, FileNotFoundError) or getattr(error, "code", None) == 404
        if is_object and is_missing:
            raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), path) from None
        reason = str(getattr(error, "message", None) or error).rstrip(".")
        raise ShowtellError(f"{path} cannot be read: {reason}.") from None
