"""Which of two close models is the better, when the user has not said how to tell."""

import math
from collections.abc import Mapping, Sequence
from statistics import fmean, stdev
from typing import Literal, NamedTuple

_NORMAL_95 = 1.96
_TELLS_APART = 1.0  # standard errors. Under that, the model that learnt from more is preferred.

DecidedBy = Literal["clear fall", "clear gain", "likelihood", "score", "data"]


class Gain(NamedTuple):
    """Of the candidate over the served model, with its 95% interval."""

    mean: float
    low: float
    high: float

    @classmethod
    def of(cls, gains: Sequence[float]) -> "Gain":
        """From that of each photo."""
        half = _NORMAL_95 * stdev(gains) / math.sqrt(len(gains)) if gains[1:] else math.inf
        return cls(fmean(gains), fmean(gains) - half, fmean(gains) + half)

    @property
    def standard_errors(self) -> float:
        return self.mean / max((self.high - self.low) / (2 * _NORMAL_95), 1e-4)


class Decision(NamedTuple):
    is_better: bool
    by: DecidedBy
    metric: str  # that showed it, or else the first


def decide(scores: Mapping[str, Gain], likelihood: Gain | None, more_data: int) -> Decision:
    """`scores` has the deciding metric first. `more_data` is negative if the candidate had less."""
    for metric, gain in scores.items():
        if gain.high < 0:
            return Decision(False, "clear fall", metric)
    for metric, gain in scores.items():
        if gain.low > 0:
            return Decision(True, "clear gain", metric)
    first = next(iter(scores))
    lean = (likelihood or scores[first]).standard_errors
    if more_data and abs(lean) < _TELLS_APART:
        return Decision(more_data > 0, "data", first)
    return Decision(lean >= 0, "likelihood" if likelihood else "score", first)
