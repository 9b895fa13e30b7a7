"""Which of two close models is the better, when the user has not said how to tell."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from statistics import fmean, stdev
from typing import Literal, NamedTuple

from captions.evidence.promise import is_beyond_luck
from trainer.stored.card import Calibration

_NORMAL_95 = 1.96
_TELLS_APART = 1.0  # standard errors. Under that, the model that learnt from more is preferred.

DecidedBy = Literal["clear fall", "clear gain", "likelihood", "score", "data"]


class Gain(NamedTuple):
    """Of the candidate over the served model, with its 95% interval."""

    mean: float
    low: float
    high: float

    @classmethod
    def of(cls, gains: Sequence[float], groups: Sequence[str] = ()) -> "Gain":
        """Average the photos' gains. The photos of one group are first averaged into one gain."""
        by_group = defaultdict(list)
        for group, gain in zip(groups or range(len(gains)), gains, strict=True):
            by_group[group].append(gain)
        gains = list(map(fmean, by_group.values()))
        half = _NORMAL_95 * stdev(gains) / math.sqrt(len(gains)) if gains[1:] else math.inf
        return cls(fmean(gains), fmean(gains) - half, fmean(gains) + half)

    @property
    def standard_errors(self) -> float:
        return self.mean / max((self.high - self.low) / (2 * _NORMAL_95), 1e-4)


class Decision(NamedTuple):
    is_better: bool
    by: DecidedBy
    metric: str  # that showed it, or else the first


def decide(
    scores: Mapping[str, Gain], close_score: Gain, likelihood: Gain | None, more_data: int
) -> Decision:
    """`scores` has the deciding metric first. `more_data` is negative if the candidate had less.

    Only a clear difference in `scores` counts. `close_score` and `likelihood` are of the photos
    that choose, so that a model does not stay served for its luck on those that calibrate.
    """
    for metric, gain in scores.items():
        if gain.high < 0:
            return Decision(False, "clear fall", metric)
    for metric, gain in scores.items():
        if gain.low > 0:
            return Decision(True, "clear gain", metric)
    first = next(iter(scores))
    lean = (likelihood or close_score).standard_errors
    if more_data and abs(lean) < _TELLS_APART:
        return Decision(more_data > 0, "data", first)
    return Decision(lean >= 0, "likelihood" if likelihood else "score", first)


def holds_its_place(served: Calibration, candidate_to_judge: int) -> bool:
    """Whether a served promise may keep out a candidate that would publish less.

    If any promise could, the luckiest model of all the runs would be served for good.
    """
    if not (made := served.promise):
        return False
    awaits_an_audit = served.needs_verdicts and candidate_to_judge > 0
    return awaits_an_audit or is_beyond_luck(made.photos, made.wrong, made.precision)
