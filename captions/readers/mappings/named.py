"""This module reads two fixed JSON layouts: COCO Captions and Karpathy's `dataset_*.json`."""

import posixpath
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from captions.errors import InputError
from captions.readers.document import Document
from captions.readers.mappings.columns import Columns
from captions.readers.mappings.nested import rejection
from captions.readers.mappings.table import Table
from captions.readers.mappings.values import Row, as_list, objects_of, text_of

# These standard keys of an image are not kept as labels.
_COCO = {"id", "license", "width", "height", "date_captured", "coco_url", "flickr_url", "url"}
_KARPATHY = {"filepath", "filename", "imgid", "cocoid"}


def named_table(root: dict[str, Any], document: Document) -> Table | None:
    settings, images = document.settings, as_list(root.get("images"))
    annotations = [each for each in as_list(root.get("annotations")) if isinstance(each, dict)]

    def columns(photo: str, identity: str, standard: set[str]) -> Columns:
        split = settings.split_column or "split"
        used = frozenset({*standard, photo, split} - {settings.group_by})
        # A copy that is kept for scoring has ids, and no names.
        usual = any(isinstance(each, dict) and {photo, "coco_url"} & set(each) for each in images)
        return Columns((photo,), ("",), split, settings.id_column or identity, used, usual)

    if any(isinstance(image, dict) and "sentences" in image for image in images[:100]):
        photo = settings.photo_column or "filename"
        rows = _karpathy(root, photo, document)
        return Table("karpathy", columns(photo, "cocoid", _KARPATHY), rows)
    if any((settings.caption_column or "caption") in each for each in annotations) and (
        "images" in root or "image_id" in annotations[0] or len(annotations[0]) == 1
    ):
        photo = settings.photo_column or "file_name"
        return Table("coco", columns(photo, "id", _COCO), _coco(root, photo, document))
    return None


def _coco(root: dict[str, Any], photo: str, document: Document) -> Iterator[Row]:
    path, key = document.path, document.settings.caption_column or "caption"
    captions: dict[str, list[Any]] = defaultdict(list)
    for number, each in enumerate(objects_of(root["annotations"], f"{path}: annotations"), 1):
        place = f"{path}, annotation {number}"
        if not (identity := text_of(each.get("image_id"), place)):
            raise InputError(f"{place} has no image_id. Add one, or remove the annotation.")
        captions[identity] += as_list(rejection(each) or each.get(key))
    names: dict[str, str] = {}
    for number, image in enumerate(objects_of(root.get("images", []), f"{path}: images"), 1):
        place = f"{path}, image {number}"
        identity = text_of(image.get("id"), place)
        name = text_of(image.get(photo) or image.get("coco_url"), place) or identity
        if identity not in names:
            names[identity] = name
            yield place, {**image, photo: name, "": captions.pop(identity, [])}
        elif names[identity] != name:
            raise InputError(
                f"{place}: {name} and {names[identity]} share the id {identity!r}. Give each its "
                "own id."
            )
    for identity, texts in captions.items():  # not among the images, so the id is all there is
        yield f"{path}, image_id {identity}", {photo: identity, "id": identity, "": texts}


def _karpathy(root: dict[str, Any], photo: str, document: Document) -> Iterator[Row]:
    key = document.settings.caption_column or "raw"
    for number, image in enumerate(objects_of(root["images"], f"{document.path}: images"), 1):
        place = f"{document.path}, image {number}"
        name = text_of(image.get(photo), place)
        name = name and posixpath.join(text_of(image.get("filepath"), place), name)
        texts = [
            " ".join(text_of(word, place) for word in as_list(each.get(key, each.get("tokens"))))
            if isinstance(each, dict)
            else each
            for each in as_list(image.get("sentences") or [])
        ]
        yield place, {**image, photo: name, "": texts}
