"""A model's captions of the photos under review, so that a restart need not make them again."""

import json
import zlib
from contextlib import suppress
from pathlib import Path
from typing import Any

from captions import progress
from components.artifacts.serving import stamp

FOLDER = "captions"
MODELS_KEPT = 3


class Cache:
    """Lines of a checksum and a JSON object. Whatever is damaged or missing is made again."""

    def __init__(self, reviews: Path, model: Path) -> None:
        self._file = reviews / FOLDER / f"{stamp(model)}.txt"
        self._file.parent.mkdir(exist_ok=True)
        self._file.touch()
        newest = sorted(self._file.parent.glob("*.txt"), key=lambda path: -path.stat().st_mtime)
        for path in newest[MODELS_KEPT:]:
            path.unlink(missing_ok=True)

    def read(self) -> list[dict[str, Any]]:
        """Oldest first."""
        lines = [line for line in self._file.read_bytes().splitlines() if line]
        whole = [line for line in lines if line == _checked(line.partition(b" ")[2])]
        if len(whole) < len(lines):
            progress.say(f"{self._file} was damaged, so some photos are captioned again.")
            with suppress(OSError):
                self._file.write_bytes(b"\n".join(whole))
        return [json.loads(line.partition(b" ")[2]) for line in whole]

    def add(self, entry: dict[str, Any]) -> None:
        # The newline comes first, so that a torn line takes no other with it.
        with suppress(OSError), self._file.open("ab") as file:
            file.write(b"\n" + _checked(json.dumps(entry).encode()))


def _checked(text: bytes) -> bytes:
    return b"%08x %s" % (zlib.crc32(text), text)
