"""Lets a photo keep its identity when only its metadata changes, such as a keyword or a caption.

A home knows a photo by the hash that its file had when the home first saw it. The folder
`pictures/` leads from a digest of the picture alone to that hash. Its files are only appended to,
in single writes, so any number of processes may add to them without a lock.
"""

import re
from collections import defaultdict
from collections.abc import Container, Iterable
from contextlib import suppress
from pathlib import Path

from captions import verdicts
from captions.files import HOME_MARKER
from captions.photos.identity import content_hash
from captions.photos.normalise import picture_digest

FOLDER = "pictures"


class Pictures:
    """Without a home, a photo is known by the hash of its file."""

    def __init__(self, home: Path | None, may_write: bool = True) -> None:
        self._home, self._may_write = home, may_write
        self._reviewed: dict[str, list[str]] | None = None

    def identify(self, photo: bytes, known: Container[str] = ()) -> str:
        """The hash by which the home knows this photo. A new photo is recorded."""
        if self._home is None:
            return content_hash(photo)
        picture = picture_digest(photo)
        identity = self.find(picture, content_hash(photo), known)
        self.record([(picture, identity)])
        return identity

    def find(self, picture: str, file_hash: str, known: Container[str] = ()) -> str:
        """A file whose own hash is `known` keeps it, even if another has the same picture."""
        earlier = [*self._recorded(picture), *self._of_verdicts().get(picture, ())]
        return (
            file_hash if not earlier or file_hash in earlier or file_hash in known else earlier[0]
        )

    def record(self, identities: Iterable[tuple[str, str]]) -> None:
        """Each is a picture's digest and its hash. A home that is read-only is left as it is."""
        if not (self._may_write and self._home and (self._home / HOME_MARKER).exists()):
            return
        reviewed = [(p, each) for p, hashes in self._of_verdicts().items() for each in hashes]
        with suppress(OSError):
            (self._home / FOLDER).mkdir(exist_ok=True)
            for picture, identity in [*reviewed, *identities]:
                if identity not in self._recorded(picture):
                    with (self._home / FOLDER / picture[:2]).open("ab", buffering=0) as file:
                        file.write(f"\n{picture} {identity}".encode())
            self._reviewed = {}

    def _recorded(self, picture: str) -> list[str]:
        with suppress(OSError):
            if self._home:
                lines = (self._home / FOLDER / picture[:2]).read_text("latin-1")
                start, found = lines.find(picture), []
                while start >= 0:
                    found += re.findall(r"^\w+ ([0-9a-f]{64})", lines[start : start + 200])
                    start = lines.find(picture, start + 1)
                return found
        return []

    def _of_verdicts(self) -> dict[str, list[str]]:
        """A home that has no record yet starts it from the copies of its reviewed photos."""
        if self._reviewed is None:
            self._reviewed = defaultdict(list)
            if self._home and not (self._home / FOLDER).exists():
                for copy in sorted((self._home / verdicts.FOLDER / verdicts.PHOTOS).glob("?" * 64)):
                    with suppress(OSError):
                        self._reviewed[picture_digest(copy.read_bytes())].append(copy.name)
        return self._reviewed
