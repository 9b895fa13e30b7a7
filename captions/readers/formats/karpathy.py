"""Karpathy's `dataset_coco.json`, `dataset_flickr8k.json` and `dataset_flickr30k.json`."""

import posixpath
from collections.abc import Iterator
from typing import Any

from captions.readers.document import Document
from captions.readers.formats.entry import (
    Entry,
    captions_of,
    labels_of,
    objects_of,
    split_of,
    text_of,
)
from captions.settings import DataSettings

_STANDARD = {"filepath", "filename", "imgid", "cocoid", "split"}


def claims(document: Document, settings: DataSettings) -> bool:
    images = document.json.get("images") if isinstance(document.json, dict) else None
    return isinstance(images, list) and any(
        isinstance(image, dict) and "sentences" in image for image in images[:100]
    )


def read(document: Document, settings: DataSettings) -> Iterator[Entry]:
    root = document.json if isinstance(document.json, dict) else {}
    for number, image in enumerate(objects_of(root.get("images"), f"{document.path}: images"), 1):
        place = f"{document.path}, image {number}"
        name = text_of(image.get(settings.photo_column or "filename"), place)
        sentences = objects_of(image.get("sentences") or [], f"{place}: sentences")
        yield Entry(
            name and posixpath.join(text_of(image.get("filepath"), place), name),
            [_text(sentence, settings.caption_column or "raw", place) for sentence in sentences],
            place,
            split_of(image.get(settings.split_column or "split"), place),
            text_of(image.get(settings.id_column or "cocoid"), place),
            labels_of(image, _STANDARD - {settings.group_by}),
        )


def _text(sentence: dict[str, Any], key: str, place: str) -> str:
    return " ".join(captions_of(sentence.get(key, sentence.get("tokens")), place))
