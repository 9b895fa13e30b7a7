"""This module stores a large set of short lines in a home, with two copies of each file.

A line starts with a hexadecimal key, whose first two digits choose its file. So a lookup reads only
a small part of the set.
"""

import errno
from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import chain, permutations
from pathlib import Path

from captions import progress
from captions.errors import writing_to
from captions.storage import lines
from captions.storage.files import HOME_MARKER

_FILES = [f"{number:02x}" for number in range(256)]


class Ledger:
    def __init__(self, home: Path, name: str) -> None:
        self.folder = home / name

    def add(self, new: Iterable[str]) -> None:
        """Append lines to both copies of the ledger. Do nothing if the home is read-only."""
        by_name = defaultdict(list)
        for line in new:
            by_name[line[:2]].append(line)
        try:
            if self.folder.with_name(HOME_MARKER).exists():
                with writing_to(self.folder.parent):
                    self.folder.mkdir(exist_ok=True)
                for name, group in by_name.items():
                    for path in self._copies(name):
                        lines.append(path, group)
        except OSError as error:
            if error.errno not in (errno.EROFS, errno.EACCES, errno.EPERM):
                raise

    def find(self, key: str) -> list[str]:
        found = (line for path in self._copies(key[:2]) for line in lines.read(path, key))
        return list(dict.fromkeys(found))

    def __iter__(self) -> Iterator[str]:
        return chain.from_iterable(map(self.find, _FILES))

    def repair(self) -> None:
        """Repair the two copies that the ledger keeps of each file, by giving both every line."""
        for name in _FILES:
            held = {path: dict.fromkeys(lines.read(path)) for path in self._copies(name)}
            for path, other in permutations(held):
                if lost := [line for line in held[other] if line not in held[path]]:
                    lines.append(path, lost)
                    progress.warn(f"{path} had lost lines. They are restored from {other.name}.")

    def _copies(self, name: str) -> list[Path]:
        return [self.folder / name, self.folder / f"{name}.copy"]
