"""The rows of `dataset.read_rows`, as showtell/inference/items.py takes them."""

from collections.abc import Mapping
from typing import NamedTuple

from captions.readers import dataset
from captions.readers.mappings.values import Written
from captions.settings import DataSettings
from captions.storage.files import Files


class Located(NamedTuple):
    id: str
    path: str
    problem: str
    labels: Mapping[str, str]
    written: Written
    place: str
    position: int
    separator: str


def read_rows(path: str, settings: DataSettings, files: Files) -> list[Located]:
    return [
        Located(e.id, *match[:2], e.labels, e.written, e.place, e.position, e.written.separator)
        for e, match in dataset.read_rows(path, settings, files)
    ]
