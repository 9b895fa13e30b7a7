"""This module has the helpers for formats with photos inside them: tar, Parquet and TFRecord."""

import gzip
import hashlib
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, cast

from captions.errors import InputError
from captions.limits import MAX_EXPANSION, SMALL_EXPANSION
from captions.readers.document import Document
from captions.readers.mappings.values import Embedded
from captions.storage.files import suffix

_PHOTO_KEY = re.compile(r"(^|[./])(bytes|encoded|data|image|img|photo|jpe?g|png|webp)$", re.I)


def value_of(data: bytes, key: str, where: str) -> Embedded | str:
    """Decode a field's bytes as text. For a photo, return its position in the file instead."""
    if not (data and _PHOTO_KEY.search(key)):
        try:
            return data.decode()
        except UnicodeDecodeError:
            pass
    return Embedded(where, hashlib.sha1(data, usedforsecurity=False).digest())


def unzipped(file: IO[bytes], path: str) -> IO[bytes]:
    return cast(IO[bytes], gzip.GzipFile(fileobj=file)) if is_gzip(path) else file


@contextmanager
def opened(document: Document, kind: str, *faults: type[Exception]) -> Iterator[IO[bytes]]:
    caught: tuple[type[Exception], ...] = (OSError, EOFError, zlib.error, *faults)
    try:
        with document.files.open(document.path) as file:
            yield unzipped(file, document.path)
    except MemoryError:
        raise
    except caught as error:
        reason = str(getattr(error, "strerror", None) or error).rstrip(".")
        raise InputError(f"{document.path} cannot be read as {kind}: {reason}.") from None


def check_expansion(size: int, document: Document) -> None:
    if size > max(SMALL_EXPANSION, MAX_EXPANSION * document.size):
        raise InputError(
            f"{document.path} expands to {size // 10**6:,} MB or more, past the limit of "
            f"{MAX_EXPANSION} times its size. Store it without compression."
        )


def is_gzip(path: str) -> bool:
    return suffix(path) in (".gz", ".tgz")
