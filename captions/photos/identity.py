"""This module defines a photo's id: the hash that decides its split and keys cached features."""

import hashlib
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any


def content_hash(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


@dataclass(frozen=True)
class PhotoIds:
    """A home's rules and records for identifying photos and keeping them in their splits.

    A photo's identity is its file's hash. Release 0.1 hashed the converted photo, which may differ
    between Pillow versions. Homes from that release keep that rule and record each hash in `noted`,
    because trained photos could otherwise move into `eval`.
    """

    by_file: bool = True
    noted: dict[str, str] = field(default_factory=dict)  # a converted file's hash -> its identity
    # The next two fields keep a photo in its split when its near-duplicates are added or removed.
    trained: frozenset[str] = frozenset()  # photos that a model was trained on
    placed: dict[str, str] = field(default_factory=dict)  # splits that earlier runs gave
    eval_share: float | None = None  # the smallest data.eval_share that a run has used
    home: Path | None = field(default=None, compare=False)  # has the `Pictures`; not stored

    def of(self, file_hash: str, converted_hash: str) -> str:
        return file_hash if self.by_file else self.noted.get(file_hash, converted_hash)

    def stored(self) -> dict[str, Any]:
        return {"by_file": self.by_file, "noted": self.noted, "eval_share": self.eval_share}

    def updated(self, later: "PhotoIds") -> "PhotoIds":
        """Merge in `later` records. A photo whose later split is "" loses its stored split."""
        placed = {photo: split for photo, split in (self.placed | later.placed).items() if split}
        share = min(filter(None, [self.eval_share, later.eval_share]), default=None)
        noted, trained = self.noted | later.noted, self.trained | later.trained
        return PhotoIds(self.by_file, noted, trained, placed, share, self.home or later.home)

    def to_json(self) -> dict[str, Any]:
        return self.stored() | {"trained": sorted(self.trained), "placed": self.placed}

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "PhotoIds":
        fields: dict[str, Any] = stored | {"trained": frozenset(stored["trained"])}
        return cls(**fields)
