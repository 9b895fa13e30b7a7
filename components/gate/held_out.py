"""Divides `eval` into the photos that choose between models and the photos that calibrate.

A model that was chosen for doing well on some photos looks better on them than it is. So a third
of `eval` chooses checkpoints, trials and the served model, and the rest earns the promise. Photos
of one product are not independent, so the unit is a group: a product's photos with their copies.
"""

from collections.abc import Iterable, Sequence

from scipy.cluster.hierarchy import DisjointSet

from captions.errors import InputError
from captions.evidence.promise import calibrating
from components.artifacts import layout
from components.artifacts.encoded import Encoded
from trainer.data.records import Record

ENOUGH_TO_DIVIDE = 400  # groups. From this many on, the photos that choose are not scored either.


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
                f"No eval photo is left to judge by: all {len(self.eval):,} are training photos, "
                "near-duplicates of them, or photos of the same products. `showtell check` lists "
                "them."
            )
        # In order of hash, so that nearly every group keeps its part as `eval` grows. Even hashes
        # come first, because they chose the checkpoints of release 0.3.
        names = sorted(set(self.groups(self.fair)), key=lambda name: (int(name, 16) % 2, name))
        self._choosing = set(names[: max(len(names) - calibrating(len(names)), 1)])
        self.is_divided = len(names) >= ENOUGH_TO_DIVIDE

    def groups(self, records: Iterable[Record]) -> list[str]:
        """The name of each photo's group."""
        return [self._group_of.get(record.hash, record.hash) for record in records]

    def with_groups(self, hashes: Iterable[str]) -> set[str]:
        """These photos, the others of their groups, and edited copies of any of them."""

        def grown(found: set[str]) -> set[str]:
            return found.union(*(group for group in self._groups if not found.isdisjoint(group)))

        known = grown(set(hashes))
        return grown(known | {copy for copy, original in self._edited.items() if original in known})

    def unseen(self, records: Iterable[Record], trained: Iterable[str]) -> list[Record]:
        """Those that share a group with none of the `trained` photos, in order of id."""
        known = self.with_groups(trained)
        return sorted((r for r in records if r.hash not in known), key=lambda r: r.id)

    def choosing(self, records: Iterable[Record]) -> list[Record]:
        return [record for record in records if self._chooses(record)]

    def judging(self, records: Iterable[Record]) -> list[Record]:
        """Those that are scored."""
        return [record for record in records if not (self.is_divided and self._chooses(record))]

    def calibrating(self, records: Iterable[Record]) -> list[Record]:
        """One photo of each group that chooses nothing, in order of id."""
        rest = sorted((r for r in records if not self._chooses(r)), key=lambda r: r.hash)
        one_each = dict(zip(self.groups(rest), rest, strict=True))
        return sorted(one_each.values(), key=lambda record: record.id)

    def _chooses(self, record: Record) -> bool:
        return self._group_of.get(record.hash, record.hash) in self._choosing


def _merged(groups: Sequence[Sequence[str]]) -> list[set[str]]:
    """Groups that share a photo become one."""
    sets = DisjointSet(photo for group in groups for photo in group)
    for first, *others in groups:
        for photo in others:
            sets.merge(first, photo)
    return sets.subsets()
