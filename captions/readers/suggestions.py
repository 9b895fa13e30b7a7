"""This module proposes settings that may read the data better, for `dataset.suggest` to try."""

import json
import posixpath
import shlex
from collections.abc import Mapping, Sequence
from typing import Any

from captions.readers.resolver import local_part
from captions.readers.source import Source
from captions.storage.files import base_name, join, parent

Option = dict[str, Any]
"""A set of values for the `data` settings, under which the data may be read better."""

_PHOTO_FOLDERS = ("images", "Images", "photos", "imgs", "img", "pictures", "media")


def as_options(settings: Mapping[str, Any]) -> str:
    texts = {k: v if isinstance(v, str) else json.dumps(v) for k, v in settings.items()}
    return " ".join(f"--set {shlex.quote(f'{key}={text}')}" for key, text in texts.items())


def for_missing(names: Sequence[str], document: str, source: Source) -> list[Option]:
    """Suggest values of data.photo_folder: folders near `document` that hold missing `names`."""
    folders = []
    above = posixpath.normpath(join(source.folder, "..")) if "://" not in document else ""
    above = above or parent(source.folder)
    for name in (local_part(name)[0] for name in names[:3]):
        paths = [posixpath.join(parent(document), name), join(above, name)]
        paths += [join(join(above, folder), base_name(name)) for folder in _PHOTO_FOLDERS]
        for path in paths:
            if any(source.files.stat(path + ending) for ending in ("", ".jpg", ".png")):
                folders.append(parent(path if "://" in path else posixpath.normpath(path)))
    # Photos in several folders are found from the one above them.
    folders += [parent(each) for each in folders if parent(each) not in (above, ".", "/", "..")]
    return [{"photo_folder": folder} for folder in dict.fromkeys(folders)]
