"""This module reads TFRecords of tf.Example or im2txt's SequenceExample, without TensorFlow."""

import struct
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import IO, Any

import google_crc32c
from google.protobuf import descriptor_pb2, message_factory
from google.protobuf.message import DecodeError

from captions.limits import MAX_PHOTO_BYTES, MAX_ROW_BYTES
from captions.readers.containers.packed import check_expansion, opened, value_of
from captions.readers.document import Document
from captions.readers.mappings.table import Table, table_of
from captions.readers.mappings.values import Row
from captions.settings import DataSettings
from captions.storage.files import LocalFiles

# These are the protobuf messages, with fields in order. A Record without lists is an Example.
_MESSAGES = {
    "Record": ["Features context", "Lists lists"],
    "Features": ["repeated Named items"],
    "Named": ["string key", "Feature value"],
    "Lists": ["repeated NamedList items"],
    "NamedList": ["string key", "Steps value"],
    "Steps": ["repeated Feature items"],
    "Feature": ["Bytes texts", "Floats floats", "Integers integers"],
    "Bytes": ["repeated bytes items"],
    "Floats": ["repeated float items"],
    "Integers": ["repeated int64 items"],
}
_ENDS = ("<S>", "</S>")  # of im2txt's captions


def read(document: Document) -> list[Table]:
    rows: list[Row] = []
    record_class = _record_class()
    with opened(document, "TFRecords", DecodeError, struct.error) as file:
        for offset, data in _records(file, document):
            record, row = record_class.FromString(data), {}
            for named in record.context.items:
                values = _values(named.value, named.key, data, offset)
                row[named.key] = values[0] if len(values) == 1 else values
            for named in record.lists.items:
                steps = [v for s in named.value.items for v in _values(s, named.key, data, offset)]
                texts = [step for step in steps if isinstance(step, str)]
                if texts and (texts[0] in _ENDS or not any(" " in text for text in texts)):
                    texts = [" ".join(word for word in texts if word not in _ENDS)]
                row[named.key] = texts
            rows.append((f"{document.path}, record {len(rows) + 1}", dict(sorted(row.items()))))
    if not rows:
        return []  # a writer that shards by hash leaves some empty
    return [table_of("tfrecord", rows, document)]


def rows_of_shard(path: Path) -> list[dict[str, Any]]:
    """Return the rows of a shard that a run wrote, without the slow import of TensorFlow."""
    settings = DataSettings(photo_column="hash", caption_column="captions")
    tables = read(Document.at(str(path), LocalFiles(), settings))
    return [row for table in tables for _, row in table.rows]


def _values(feature: Any, key: str, data: bytes, offset: int) -> list[Any]:
    numbers = [*feature.integers.items[:2], *feature.floats.items[:2]]
    texts = [value_of(v, key, f"{offset + data.find(v)}+{len(v)}") for v in feature.texts.items]
    return texts or (numbers if len(numbers) == 1 else [])


def _records(file: IO[bytes], document: Document) -> Iterator[tuple[int, bytes]]:
    offset = 0
    while header := file.read(12):
        size, checksum = struct.unpack("<QI", header)
        if checksum != _checksum(header[:8]):
            raise OSError(f"it is damaged at byte {offset:,}")
        check_expansion(offset + size, document)
        if size > MAX_PHOTO_BYTES + MAX_ROW_BYTES:
            raise OSError(f"the record at byte {offset:,} is past the limit on a photo's size")
        data = file.read(size)
        if file.read(4) != struct.pack("<I", _checksum(data)):
            raise OSError(f"it is cut short or damaged in the record at byte {offset:,}")
        yield offset + 12, data
        offset += size + 16


def _checksum(data: bytes) -> int:
    crc = google_crc32c.value(data)
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF


@cache
def _record_class() -> Any:
    file = descriptor_pb2.FileDescriptorProto(name="showtell.proto", package="showtell")
    for name, fields in _MESSAGES.items():
        message = file.message_type.add(name=name)
        for number, (*repeated, kind, key) in enumerate(map(str.split, fields), 1):
            field = message.field.add(name=key, number=number)
            field.label = field.LABEL_REPEATED if repeated else field.LABEL_OPTIONAL
            if kind in _MESSAGES:
                field.type, field.type_name = field.TYPE_MESSAGE, f".showtell.{kind}"
            else:
                field.type = getattr(field, f"TYPE_{kind.upper()}")
    return message_factory.GetMessages([file])["showtell.Record"]
