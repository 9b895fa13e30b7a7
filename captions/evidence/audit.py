"""This module works out the promise (certified precision) that held-out captions support."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from captions.evidence import promise
from captions.metrics.facts import Words, words

KEPT_SHARE = 0.75  # a promise that publishes less than this share of another's is clearly worse

Judgements = Mapping[str, Mapping[Words, bool]]  # as `Verdicts.judgements` gives them


class HeldOutCaption(NamedTuple):
    id: str
    hash: str  # identifies the photo in the shards
    file_hash: str  # identifies the photo in verdicts
    context: dict[str, str]
    caption: str
    evidence: float  # the score that ranks the captions, most confident first
    may_publish: bool  # False if no threshold would publish it, as when it is cut short
    is_borne_out: bool  # whether its references, or its row's facts, show it to be right


class Audit:
    def __init__(self, captions: Sequence[HeldOutCaption], judgements: Judgements) -> None:
        self.captions = sorted(captions, key=lambda one: -one.evidence)
        # A reviewer's verdict overrides the automatic rules. None means that neither has decided.
        self.right: dict[str, bool | None] = {}
        for one in captions:
            said, text = judgements.get(one.file_hash, {}), words(one.caption)
            self.right[one.hash] = said.get(text, one.is_borne_out or None) if text else False
        self.ranked = [one for one in self.captions if one.may_publish]
        self._scores = [one.evidence for one in self.ranked]
        self._right = [self.right[one.hash] for one in self.ranked]

    @property
    def undecided(self) -> list[HeldOutCaption]:
        return [one for one in self.captions if self.right[one.hash] is None]

    def earned(self, precision: float) -> dict[str, float] | None:
        """Return the `promise` for a run's JSON, or None if `precision` cannot be certified."""
        if not (found := promise.certify(self._scores, self._right, precision)):
            return None
        share = found.photos / len(self.captions)
        counts = {"photos": found.photos, "wrong": found.wrong}
        return {"precision": precision, "published_share": share, **counts}

    def needs_verdicts(self, precision: float) -> bool:
        """Whether far fewer captions would be certified if reviewers' verdicts were ignored."""
        ours, by_rules = (each.earned(precision) for each in (self, Audit(self.captions, {})))
        return bool(ours and (by_rules["photos"] if by_rules else 0) < KEPT_SHARE * ours["photos"])

    def to_judge(self, precision: float, share: float = 0.0) -> list[HeldOutCaption]:
        """Return the unreviewed captions whose review could let the model publish more captions.

        If there are any, include every unreviewed one in the most confident `share` of captions.
        """
        if not (needed := promise.to_judge(self._scores, self._right, precision)):
            return []
        count = max(needed[-1] + 1, math.ceil(share * len(self.captions)))
        return [one for one in self.ranked[:count] if self.right[one.hash] is None]
