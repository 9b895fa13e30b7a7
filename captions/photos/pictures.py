"""This module lets a photo keep its identity when only its metadata, such as a keyword, changes.

A home identifies a photo by the hash that its file had when the home first saw it. The ledger
`pictures/` maps a digest of the image without its metadata to that hash.
"""

from collections import defaultdict
from collections.abc import Container, Iterable
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from captions.evidence import verdicts
from captions.photos.identity import content_hash
from captions.photos.normalise import picture_digest
from captions.storage.ledger import Ledger

FOLDER = "pictures"


class Pictures:
    """A home's record of each photo's first file hash, which stays its id after metadata edits."""

    def __init__(self, home: Path | None, may_write: bool = True) -> None:
        self._ledger, self._may_write = Ledger(home, FOLDER) if home else None, may_write

    def identify(self, photo: bytes, known: Container[str] = ()) -> str:
        """Return and record a photo's id: its file's hash when the home first saw the image.

        If the file's present hash is among the `known` ids, that hash is the id.
        """
        if self._ledger is None:
            return content_hash(photo)
        picture = picture_digest(photo)
        recorded = self._recorded(picture)
        identity = self._identity(picture, content_hash(photo), known, recorded)
        if identity not in recorded:
            self._add([(picture, identity)])
        return identity

    def find(self, picture: str, file_hash: str, known: Container[str] = ()) -> str:
        """Look up a photo's id, given its hashes without metadata (`picture`) and with it."""
        return self._identity(picture, file_hash, known, self._recorded(picture))

    def record(self, identities: Iterable[tuple[str, str]]) -> None:
        """Store pairs of a photo's hash without metadata and the id that the home gives it."""
        self._add([(p, each) for p, each in identities if each not in self._recorded(p)])

    def _identity(self, picture: str, own: str, known: Container[str], recorded: list[str]) -> str:
        """Return the id first given to this image, unless the file's `own` hash is an id too."""
        earlier = [*recorded, *self._reviewed.get(picture, ())]
        return own if not earlier or own in earlier or own in known else earlier[0]

    def _add(self, identities: list[tuple[str, str]]) -> None:
        if self._ledger is None or not self._may_write:
            return
        if not self._ledger.folder.exists():
            reviewed = [(p, each) for p, hashes in self._reviewed.items() for each in hashes]
            identities = [*reviewed, *identities]
        self._ledger.add(f"{picture} {each}" for picture, each in identities)

    def _recorded(self, picture: str) -> list[str]:
        return [line.split()[1] for line in self._ledger.find(picture)] if self._ledger else []

    @cached_property
    def _reviewed(self) -> dict[str, list[str]]:
        """For a home with no index yet, map each reviewed photo's EXIF-free hash to its ids."""
        found = defaultdict(list)
        if self._ledger and not self._ledger.folder.exists():
            copies = self._ledger.folder.with_name(verdicts.FOLDER) / verdicts.PHOTOS
            for copy in sorted(copies.glob("?" * 64)):
                with suppress(OSError):
                    found[picture_digest(copy.read_bytes())].append(copy.name)
        return found
