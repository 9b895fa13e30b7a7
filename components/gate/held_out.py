"""Which held-out photos may choose a checkpoint, and which may judge a model."""

from collections.abc import Iterable

from captions.errors import InputError
from components.artifacts import layout
from components.artifacts.encoded import Encoded
from trainer.data.records import Record

ENOUGH_TO_DIVIDE = 400  # eval photos


class HeldOut:
    def __init__(self, encoded: Encoded) -> None:
        captions = encoded.captions
        self._edited: dict[str, str] = layout.read(encoded.folder / layout.EDITED_COPIES)
        self._copies: list[list[str]] = layout.read(captions.folder / layout.COPIES)
        self._first_copy = {photo: group[0] for group in self._copies for photo in group}
        self.train, self.eval = captions.records("train"), captions.records("eval")
        self.trained = self.with_copies(record.hash for record in self.train)
        self.fair = [record for record in self.eval if record.hash not in self.trained]
        if not self.fair:
            raise InputError(
                f"No eval photo is left to judge by: all {len(self.eval):,} are training photos "
                "or near-duplicates of them. `showtell check` lists the copies."
            )
        self.is_divided = len(self.fair) >= ENOUGH_TO_DIVIDE

    def with_copies(self, hashes: Iterable[str]) -> set[str]:
        def grown(found: set[str]) -> set[str]:
            return found.union(*(group for group in self._copies if not found.isdisjoint(group)))

        known = grown(set(hashes))
        return grown(known | {copy for copy, original in self._edited.items() if original in known})

    def unseen(self, records: Iterable[Record], trained: Iterable[str]) -> list[Record]:
        """Those that are none of these photos, nor copies of one, in order of id."""
        known = self.with_copies(trained)
        return sorted((r for r in records if r.hash not in known), key=lambda r: r.id)

    @property
    def choosing(self) -> list[Record]:
        return [r for r in self.fair if not (self.is_divided and self._half(r))]

    def judging(self, records: Iterable[Record]) -> list[Record]:
        return [r for r in records if not self.is_divided or self._half(r)]

    def _half(self, record: Record) -> int:
        """By hash, so that a photo keeps its part as `eval` grows, and its copies share it."""
        return int(self._first_copy.get(record.hash, record.hash), 16) % 2
