"""This module reads Parquet files that hold photos (Hugging Face, img2dataset) or their names."""

from collections import deque
from collections.abc import Iterator
from typing import IO, Any
from urllib.parse import quote, unquote

import pyarrow
from pyarrow import parquet

from captions.errors import InputError
from captions.limits import MAX_ROWS
from captions.readers.containers.packed import check_expansion, opened, value_of
from captions.readers.document import Document, Unmapped, base64_in, from_base64
from captions.readers.mappings.table import Table, table_of
from captions.readers.mappings.values import Row

_BATCH = 32  # rows, each of which may hold a large photo
_BUFFER = 2**20  # without one, a column's whole chunk is read at once


def read(document: Document) -> list[Table]:
    rows: list[Row] = []
    with opened(document, "Parquet", pyarrow.ArrowException, UnicodeError) as stream:
        file = parquet.ParquetFile(stream, buffer_size=_BUFFER)
        groups = [file.metadata.row_group(n) for n in range(file.num_row_groups)]
        check_expansion(sum(group.total_byte_size for group in groups), document)
        if file.metadata.num_rows > MAX_ROWS:
            raise InputError(
                f"{document.path} has more than the limit of {MAX_ROWS:,} rows. Split the file."
            )
        names = [field.name for field in file.schema_arrow if not _is_vector(field.type)]
        size = 0
        for group in range(len(groups)):
            first = len(rows)
            for batch in _batches(file, group, names):
                check_expansion(size := size + batch.nbytes, document)
                for row in batch.to_pylist():
                    values = _placed(row, "", f"{group}+{len(rows) - first}")
                    values.pop("__index_level_0__", None)  # pandas' own
                    rows.append((f"{document.path}, row {len(rows) + 1}", values))
    if not rows:
        raise Unmapped(f"{document.path} is empty.")
    return [table_of("parquet", rows, document)]


class Cursor:
    """Reads photos from a Parquet file, in one pass if rows are requested roughly in order."""

    def __init__(self, stream: IO[bytes]) -> None:
        self._stream, self._part, self._end = stream, (-1, ""), 0
        self._kept: deque[tuple[int, Any]] = deque(maxlen=4)

    def read(self, group: int, row: int, path: str) -> bytes:
        name, *keys = map(unquote, path.split(":")[1:])
        if (group, name) != self._part or not self._kept or row < self._kept[0][0]:
            file = parquet.ParquetFile(self._stream, buffer_size=_BUFFER)
            self._part, self._end, self._batches = (group, name), 0, _batches(file, group, [name])
            self._kept.clear()
        while self._end <= row:
            if (batch := next(self._batches, None)) is None:
                raise EOFError("the Parquet file no longer has its row")
            self._kept.append((self._end, batch.column(0)))
            self._end += len(batch)
        start, column = next(kept for kept in reversed(self._kept) if kept[0] <= row)
        value = column[row - start].as_py()
        for key in keys:
            value = value and value[int(key) if isinstance(value, list) else key]
        return from_base64(base64_in(value)) if isinstance(value, str) else value or b""


def _batches(file: parquet.ParquetFile, group: int, names: list[str]) -> Iterator[Any]:
    return file.iter_batches(_BATCH, [group], names, use_threads=False)


def _is_vector(kind: pyarrow.DataType) -> bool:
    """Whether a column holds lists of numbers, such as embeddings, which are large and unused."""
    inner = getattr(kind, "value_type", None)
    if inner is None or pyarrow.types.is_dictionary(kind):
        return False
    return pyarrow.types.is_primitive(inner) or _is_vector(inner)


def _placed(value: Any, key: str, where: str) -> Any:
    if isinstance(value, bytes):
        return value_of(value, key, where)
    if isinstance(value, str) and (photo := base64_in(value)):
        return value_of(photo, "image", where)
    if isinstance(value, list):
        return [_placed(each, key, f"{where}:{n}") for n, each in enumerate(value)]
    if not isinstance(value, dict):
        return value
    placed = {k: _placed(v, k, f"{where}:{quote(k, safe='')}") for k, v in value.items()}
    if placed.keys() == {"bytes", "path"}:  # Hugging Face's Image
        inside, name = placed["bytes"], placed["path"] or ""
        return inside._replace(name=name) if inside else name
    return placed
