"""This module writes and reads the TFRecord shards, which hold one tf.Example for each photo."""

import json
from collections.abc import Container, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice, zip_longest
from pathlib import Path

import tensorflow as tf

from captions.readers.columns import context_of

# A TFRecord is: its length (8 bytes), a checksum (4), the data, a checksum (4).
_HEADER_SIZE = 12
_FOOTER_SIZE = 4


@dataclass(frozen=True)
class Record:
    """One photo with its captions. `image` is empty in shards that hold captions only."""

    id: str
    hash: str
    captions: list[str]
    tokens: list[list[str]]  # one list per caption
    labels: dict[str, str] = field(default_factory=dict)
    image: bytes = b""
    is_taught: bool = False  # a teacher model wrote its captions

    def context(self, columns: Sequence[str]) -> dict[str, str]:
        return context_of(self.labels, columns, self.id)

    def serialize(self) -> bytes:
        example = tf.train.Example()
        features = example.features.feature
        texts = {
            "id": [self.id],
            "hash": [self.hash],
            "captions": self.captions,
            "tokens": [" ".join(tokens) for tokens in self.tokens],
            "labels": [json.dumps(self.labels, sort_keys=True)],
        }
        for name, values in texts.items():
            features[name].bytes_list.value.extend(value.encode() for value in values)
        features["lengths"].int64_list.value.extend(map(len, self.tokens))
        if self.is_taught:
            features["taught"].int64_list.value.append(1)
        if self.image:
            features["image"].bytes_list.value.append(self.image)
        return example.SerializeToString(deterministic=True)

    @classmethod
    def parse(cls, data: bytes) -> "Record":
        features = tf.train.Example.FromString(data).features.feature

        def texts(name: str) -> list[str]:
            return [value.decode() for value in features[name].bytes_list.value]

        return cls(
            id=texts("id")[0],
            hash=texts("hash")[0],
            captions=texts("captions"),
            tokens=[tokens.split(" ") for tokens in texts("tokens")],
            labels=json.loads(texts("labels")[0]),
            image=b"".join(features["image"].bytes_list.value),
            is_taught="taught" in features,
        )


def shards_in(folder: str | Path) -> list[Path]:
    return sorted(Path(folder).glob("*-of-*.tfrecord"))


def write_shard(path: Path, records: Iterable[Record]) -> None:
    # Not compressed: photos do not shrink, and PhotoShards needs offsets.
    with tf.io.TFRecordWriter(str(path)) as writer:
        for record in records:
            writer.write(record.serialize())


def read_records(shards: Iterable[Path]) -> Iterator[Record]:
    for shard in shards:
        for _, data in _scan(shard):
            yield Record.parse(data)


class PhotoShards:
    def __init__(self, shards: Sequence[Path]) -> None:
        self._shards = shards
        self._places: dict[str, tuple[Path, int, int]] = {}

    def read(self, hashes: Iterable[str]) -> list[bytes]:
        if not self._places:
            self._places = {
                Record.parse(data).hash: (shard, offset, len(data))
                for shard in self._shards
                for offset, data in _scan(shard)
            }
        return [self._read_one(*self._places[digest]) for digest in hashes]

    def sample(self, hashes: Container[str], count: int) -> Iterator[bytes]:
        """Yield up to `count` of these photos. The shards are shuffled, so the sample is random."""
        shards = self._shards[:: len(self._shards) // count + 1]
        turns = zip_longest(*(read_records([shard]) for shard in shards))
        records = (record for turn in turns for record in turn if record)
        return islice((record.image for record in records if record.hash in hashes), count)

    @staticmethod
    def _read_one(shard: Path, offset: int, size: int) -> bytes:
        with shard.open("rb") as file:
            file.seek(offset)
            return Record.parse(file.read(size)).image


def _scan(shard: Path) -> Iterator[tuple[int, bytes]]:
    offset = 0
    for data in tf.compat.v1.io.tf_record_iterator(str(shard)):
        yield offset + _HEADER_SIZE, data
        offset += _HEADER_SIZE + len(data) + _FOOTER_SIZE
