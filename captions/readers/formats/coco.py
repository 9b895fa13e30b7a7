"""COCO Captions: `images`, and `annotations` that refer to them by id."""

from collections import defaultdict
from collections.abc import Iterator

from captions.errors import InputError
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

_STANDARD = {"id", "license", "width", "height", "date_captured", "coco_url", "flickr_url", "url"}


def claims(document: Document, settings: DataSettings) -> bool:
    root = document.json
    annotations = root.get("annotations") if isinstance(root, dict) else None
    key = settings.caption_column or "caption"
    return isinstance(annotations, list) and any(
        isinstance(each, dict) and key in each for each in annotations
    )


def read(document: Document, settings: DataSettings) -> Iterator[Entry]:
    path = document.path
    root = document.json if isinstance(document.json, dict) else {}
    captions: dict[str, list[str]] = defaultdict(list)
    for number, each in enumerate(objects_of(root.get("annotations"), f"{path}: annotations"), 1):
        place = f"{path}, annotation {number}"
        if not (identity := text_of(each.get("image_id"), place)):
            raise InputError(f"{place} has no image_id.")
        captions[identity] += captions_of(each.get(settings.caption_column or "caption"), place)

    photo_key, split_key = settings.photo_column or "file_name", settings.split_column or "split"
    names: dict[str, str] = {}
    for number, image in enumerate(objects_of(root.get("images", []), f"{path}: images"), 1):
        place = f"{path}, image {number}"
        identity = text_of(image.get("id"), place)
        name = text_of(image.get(photo_key) or image.get("coco_url"), place) or identity
        if identity not in names:
            names[identity] = name
            yield Entry(
                name,
                captions.pop(identity, []),
                place,
                split_of(image.get(split_key), place),
                text_of(image.get(settings.id_column or "id"), place),
                labels_of(image, {*_STANDARD, photo_key, split_key} - {settings.group_by}),
            )
        elif names[identity] != name:
            raise InputError(f"{place}: {name} has the id {identity!r} of {names[identity]}.")
    for identity, texts in captions.items():  # not among the images, so the id is all there is
        yield Entry(identity, texts, f"{path}, image_id {identity}", id=identity)
