"""What a photo is known by. That decides its split, and keys its features."""

import hashlib
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any


def content_hash(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


@dataclass(frozen=True)
class PhotoIds:
    """A photo is known by the hash of its file.

    Homes from release 0.1 hashed it after any conversion, which another Pillow may do to other
    bytes. They go on doing so, or trained photos would move into `eval`, and note each answer.
    """

    by_file: bool = True
    noted: dict[str, str] = field(default_factory=dict)  # a converted file's hash -> its identity
    # What keeps a photo in its split when near-duplicates of it come and go.
    trained: frozenset[str] = frozenset()  # a model has learned from these
    placed: dict[str, str] = field(default_factory=dict)  # splits that earlier runs gave
    eval_share: float | None = None  # the least that a run has drawn with
    home: Path | None = field(default=None, compare=False)  # whose `Pictures` apply; not stored

    def of(self, file_hash: str, converted_hash: str) -> str:
        return file_hash if self.by_file else self.noted.get(file_hash, converted_hash)

    def stored(self) -> dict[str, Any]:
        """What models keep of it."""
        return {"by_file": self.by_file, "noted": self.noted, "eval_share": self.eval_share}

    def updated(self, later: "PhotoIds") -> "PhotoIds":
        """With what `later` knows. A photo that it places at "" has no place any more."""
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
