"""Small synthetic data sets on disk."""

import csv
import hashlib
import io
import json

from PIL import Image

from captions.photos.survey import check
from captions.readers.dataset import load
from captions.settings import DataSettings, VocabularySettings
from captions.storage.files import LocalFiles


def photo(seed):
    """A tiny PNG that differs for every seed."""
    output = io.BytesIO()
    pixels = hashlib.sha256(str(seed).encode()).digest()[:12]
    Image.frombytes("RGB", (2, 2), pixels).save(output, "PNG")
    return output.getvalue()


def write(folder, contents):
    """Text and bytes are written as they are, None as a photo, and anything else as JSON."""
    for name, content in contents.items():
        if content is None:
            content = photo(name.rpartition("/")[2])
        elif not isinstance(content, str | bytes):
            content = json.dumps(content)
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return folder


def table(rows, delimiter=","):
    output = io.StringIO()
    csv.writer(output, delimiter=delimiter, lineterminator="\n").writerows(rows)
    return output.getvalue()


def lines(rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


def read(path, **settings):
    return load(DataSettings(path=str(path), **settings), LocalFiles())


def captions_in(path, **settings):
    return {each.id: list(each.captions) for each in read(path, **settings).photos}


def reasons(found):
    return {skip.item: skip.reason.partition(" (")[0] for skip in found.skipped}


def checked(path, **settings):
    return check(DataSettings(path=str(path), **settings), VocabularySettings(), LocalFiles())


def splits_in(path, **settings):
    found = checked(path, **settings).splits
    return {each.photo.id: name for name, photos in found.items() for each in photos}
