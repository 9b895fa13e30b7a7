"""A model's held-out captions, what is known of whether they are right, and what that earns."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from captions.evidence import promise
from captions.metrics.facts import Words, words

KEPT_SHARE = 0.75  # publishing less than this share of another promise's photos is clearly less

Judgements = Mapping[str, Mapping[Words, bool]]  # as `Verdicts.judgements` gives them


class HeldOutCaption(NamedTuple):
    id: str
    hash: str  # by which the shards know the photo
    file_hash: str  # and by which verdicts do
    context: dict[str, str]
    caption: str
    evidence: float  # orders the captions
    may_publish: bool  # at some threshold: it is whole, its photo is familiar, and so on
    is_borne_out: bool  # by its references, or by its row's facts


class Audit:
    def __init__(self, captions: Sequence[HeldOutCaption], judgements: Judgements) -> None:
        self.captions = sorted(captions, key=lambda one: -one.evidence)
        # None if only a person could tell. Their word overrules the rules.
        self.right: dict[str, bool | None] = {
            one.hash: judgements.get(one.file_hash, {}).get(
                words(one.caption), one.is_borne_out or None
            )
            if words(one.caption)
            else False
            for one in captions
        }
        self.ranked = [one for one in self.captions if one.may_publish]
        self._evidence = [one.evidence for one in self.ranked]
        self._right = [self.right[one.hash] for one in self.ranked]

    @property
    def undecided(self) -> list[HeldOutCaption]:
        return [one for one in self.captions if self.right[one.hash] is None]

    def earned(self, precision: float) -> dict[str, float] | None:
        """The `promise` of a run's JSON. It is of the first `photos` of `ranked`."""
        if not (found := promise.certify(self._evidence, self._right, precision)):
            return None
        share = found.photos / len(self.captions)
        counts = {"photos": found.photos, "wrong": found.wrong}
        return {"precision": precision, "published_share": share, **counts}

    def needs_verdicts(self, precision: float) -> bool:
        """Whether the promise would publish clearly fewer captions without people's verdicts."""
        ours, by_rules = (each.earned(precision) for each in (self, Audit(self.captions, {})))
        return bool(ours and (by_rules["photos"] if by_rules else 0) < KEPT_SHARE * ours["photos"])

    def to_judge(self, precision: float, share: float = 0.0) -> list[HeldOutCaption]:
        """Those on which the next lower threshold depends, or one that publishes `share`.

        Empty once no answer could lower the threshold.
        """
        if not (needed := promise.to_judge(self._evidence, self._right, precision)):
            return []
        count = max(needed[-1] + 1, math.ceil(share * len(self.captions)))
        return [one for one in self.ranked[:count] if self.right[one.hash] is None]
