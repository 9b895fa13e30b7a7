"""A home's record of the captions that its models wrote, so that they never pass for a person's.

The record holds digests, and no text. It is a folder of up to 256 files, chosen by the start of
the photo's hash, so a call reads only a small part of a large record. Files are only appended to,
in single writes, so any number of processes may add to them without a lock.
"""

import hashlib
import re
import time
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from captions.files import HOME_MARKER
from captions.metrics.facts import words

FOLDER = "authorship"
PERSON, MODEL = "person", "model"

# The digests of a photo and a caption, the author, and the time. A torn line matches nothing.
_LINE = re.compile(rf"([0-9a-f]{{16}}) ([0-9a-f]{{12}}) ({PERSON}|{MODEL}) (\d+)\n")


def record(
    home: str | Path | None, captions: Iterable[tuple[str, str]], author: str = MODEL
) -> None:
    """Note who wrote each (file hash, caption). Call it before the caption is shown or saved.

    The first author of a photo's caption stays its author. Nothing happens if `home` is no home,
    or cannot be written to.
    """
    by_file = defaultdict(set)
    for file_hash, caption in captions:
        if file_hash and caption:
            by_file[file_hash[:2]].add((file_hash[:16], _digest(caption)))
    with suppress(OSError):
        if not (home and by_file and Path(home, HOME_MARKER).exists()):
            return
        Path(home, FOLDER).mkdir(exist_ok=True)
        for name, pairs in by_file.items():
            path = Path(home, FOLDER, name)
            known = {line[:2] for line in _read(path)}
            if new := pairs - known:
                ending = f"{author} {int(time.time())}\n"
                with path.open("ab", buffering=0) as file:
                    file.write("".join(f"{photo} {text} {ending}" for photo, text in new).encode())


def _digest(caption: str) -> str:
    """Case and punctuation do not count: a spreadsheet or a shop may change them."""
    return hashlib.sha256(" ".join(words(caption)).encode()).hexdigest()[:12]


def _read(path: Path) -> list[tuple[str, str, str, str]]:
    with suppress(FileNotFoundError):
        return _LINE.findall(path.read_text("latin-1"))
    return []
