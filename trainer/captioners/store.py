"""One model's results by request digest, appended as they come, so that stopped work carries on."""

import json
import zlib
from collections.abc import Mapping
from pathlib import Path

from captions import progress
from captions.storage import atomic
from trainer.request import Row

SUFFIX = ".captions"
_MARK = b"showtell captions of "


def is_store(path: Path) -> bool:
    """Whether showtell made this file, and so may replace or delete it."""
    if path.is_symlink() or not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(len(_MARK)) == _MARK


class Store:
    """A first line that names the model, then lines of a checksum and JSON.

    It is a cache: a damaged line, or another model's file, is dropped.
    """

    def __init__(self, path: Path, model_id: str) -> None:
        self.path, title = path, _MARK + model_id.encode()
        first, *lines = path.read_bytes().split(b"\n") if path.exists() else [b""]
        whole = [line for line in lines if first == title and line == _checked(line[9:])]
        if len(whole) < len(lines):
            progress.say(f"{path} is damaged, or another model's: some photos are captioned again.")
        if first != title or len(whole) < len(lines):
            with atomic.staged(path) as stage:
                stage.write_bytes(b"\n".join([title, *whole]))
        self.rows: dict[str, Row] = dict(json.loads(line[9:]) for line in whole)

    def add(self, rows: Mapping[str, Row]) -> None:
        self.rows.update(rows)
        # The newline comes first, so that a torn line takes no other with it.
        lines = (b"\n" + _checked(json.dumps(item).encode()) for item in rows.items())
        with self.path.open("ab") as file:
            file.write(b"".join(lines))


def _checked(text: bytes) -> bytes:
    return b"%08x %s" % (zlib.crc32(text), text)
