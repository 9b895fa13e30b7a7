"""This module divides the `eval` split into model-selection photos and calibration photos.

A model that was selected for doing well on some photos looks better on them than it is. So a third
of `eval` selects checkpoints, trials and the served model, and the rest calibrates the promise. A
group (one product's photos and their copies) is never divided, since those photos are not
independent.
"""

from collections.abc import Iterable, Sequence

from scipy.cluster.hierarchy import DisjointSet

from captions.errors import InputError
from captions.evidence.promise import calibrating
from components.artifacts import layout
from components.artifacts.encoded import Encoded
from trainer.data.records import Record

ENOUGH_TO_DIVIDE = 400  # from this many groups on, scores leave out the model-selection photos


class HeldOut:
    def __init__(self, encoded: Encoded) -> None:
        captions = encoded.captions
        self._edited: dict[str, str] = layout.read(encoded.folder / layout.EDITED_COPIES)
        self._groups = _merged(
            [each for n in (layout.COPIES, layout.GROUPS) for each in captions.read(n)]
        )
        self._group_of = {photo: min(group) for group in self._groups for photo in group}
        listed = encoded.folder / layout.UNTAUGHT
        untaught = set(layout.read(listed) if listed.exists() else ())
        self.train = [record for record in captions.records("train") if record.hash not in untaught]
        self.eval = captions.records("eval")
        self.trained = self.with_groups(record.hash for record in self.train)
        self.fair = [record for record in self.eval if record.hash not in self.trained]
        if not self.fair:
            raise InputError(
                f"No eval photo is left to evaluate on: all {len(self.eval):,} are training "
                "photos, near-duplicates of them, or photos of the same products. Add different "
                "photos. `showtell check DATA` lists the duplicates."
            )
        # Sort by hash, so that nearly every group stays in its part as `eval` grows. Even hashes
        # come first, because release 0.3 selected checkpoints on them.
        names = sorted(set(self.groups(self.fair)), key=lambda name: (int(name, 16) % 2, name))
        self._selection = set(names[: max(len(names) - calibrating(len(names)), 1)])
        self.is_divided = len(names) >= ENOUGH_TO_DIVIDE

    def groups(self, records: Iterable[Record]) -> list[str]:
        return [self._group_of.get(record.hash, record.hash) for record in records]

    def with_groups(self, hashes: Iterable[str]) -> set[str]:
        """Return these photo hashes, plus those of the same products and of any edited copies."""

        def grown(found: set[str]) -> set[str]:
            return found.union(*(group for group in self._groups if not found.isdisjoint(group)))

        known = grown(set(hashes))
        return grown(known | {copy for copy, original in self._edited.items() if original in known})

    def unseen(self, records: Iterable[Record], trained: Iterable[str]) -> list[Record]:
        """Return the records that are not `trained` photos, their copies or the same products."""
        known = self.with_groups(trained)
        return sorted((r for r in records if r.hash not in known), key=lambda r: r.id)

    def selection(self, records: Iterable[Record]) -> list[Record]:
        return [record for record in records if self._is_for_selection(record)]

    def scored(self, records: Iterable[Record]) -> list[Record]:
        """Return the records to report scores on, without model-selection ones if eval is large."""
        return [
            record for record in records if not (self.is_divided and self._is_for_selection(record))
        ]

    def calibrating(self, records: Iterable[Record]) -> list[Record]:
        """Return the records to calibrate on: one per product, and none used to select models."""
        rest = sorted((r for r in records if not self._is_for_selection(r)), key=lambda r: r.hash)
        one_each = dict(zip(self.groups(rest), rest, strict=True))
        return sorted(one_each.values(), key=lambda record: record.id)

    def _is_for_selection(self, record: Record) -> bool:
        return self._group_of.get(record.hash, record.hash) in self._selection


def _merged(groups: Sequence[Sequence[str]]) -> list[set[str]]:
    sets = DisjointSet(photo for group in groups for photo in group)
    for first, *others in groups:
        for photo in others:
            sets.merge(first, photo)
    return sets.subsets()
