"""Settings that would read the data. None is suggested before it has been tried."""

import json
import posixpath
import shlex
from collections.abc import Callable, Sequence
from typing import Any

from captions.errors import InputError
from captions.readers.document import Option, Unclear
from captions.readers.resolver import local_part
from captions.readers.source import Source
from captions.records import DataSet
from captions.settings import DataSettings
from captions.storage.files import base_name, join, parent

_MOST_TRIES = 6  # each reads all the annotations
_PHOTO_FOLDERS = ("images", "Images", "photos", "imgs", "img", "pictures", "media")


class Refusal(InputError):
    """Its message ends with the settings, which `--json` gives as `suggested_settings`."""

    def __init__(self, message: str, suggested_settings: dict[str, Any] | None = None) -> None:
        self.suggested_settings = suggested_settings or {}
        advice = f" It can be read with {as_options(self.suggested_settings)}"
        super().__init__(message + advice if suggested_settings else message)


def as_options(settings: dict[str, Any]) -> str:
    texts = {k: v if isinstance(v, str) else json.dumps(v) for k, v in settings.items()}
    return " ".join(f"--set {shlex.quote(f'{key}={text}')}" for key, text in texts.items())


def tried(
    options: Sequence[Option], settings: DataSettings, load: Callable[[DataSettings], DataSet]
) -> dict[str, Any]:
    """The first option that finds most photos, with any that its own reading asks for."""
    waiting, best = list(options), {}
    for _ in range(_MOST_TRIES):
        if not waiting:
            break
        option = waiting.pop(0)
        further: Sequence[Option] = ()
        try:
            found = load(settings.model_copy(update=option))
            further = found.options
            if len(found.photos) > sum(s.whole_photo and s.fault for s in found.skipped):
                best, waiting = option, []
        except InputError as error:
            further = error.options if isinstance(error, Unclear) else ()
        waiting[:0] = [option | each for each in further if each.keys() - option.keys()]
    return {f"data.{key}": value for key, value in best.items()}


def for_missing(names: Sequence[str], document: str, source: Source) -> list[Option]:
    """Folders outside the data that hold the first of the missing photos."""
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
