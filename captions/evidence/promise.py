"""The threshold above which captions may be published, and what an audit must ask to earn it.

Learn then Test (Angelopoulos et al., arXiv 2110.01052) with a fixed sequence: ever larger sets of
the most confident held-out captions each take an exact binomial test, and the first that fails
ends the search. The sequence depends only on how many captions there are, so its tests share RISK.
"""

import math
from bisect import bisect_left
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np
from scipy.special import bdtr

RISK = 0.1  # the chance that a promise is made which the true precision does not keep
# The first set allows a few errors, so that one early error does not end the search.
_FIRST_ERRORS, _FIRST_AT_LEAST, _FIRST_AT_MOST = 2, 0.15, 0.5  # the last two are shares of all

Judged = Sequence[bool | None]  # whether each caption is right; None counts as wrong


class Threshold(NamedTuple):
    threshold: float  # a caption whose score reaches it is published
    photos: int  # held-out captions that reach it
    wrong: int  # of those


def is_certified(photos: int, wrong: int, precision: float, risk: float = RISK) -> bool:
    return wrong < photos and bdtr(wrong, photos, 1 - precision) <= risk


def is_beyond_luck(photos: int, wrong: int, precision: float) -> bool:
    """Whether a promise would still hold if it were the best of a thousand models' results."""
    return is_certified(photos, wrong, precision, RISK / 1000)


def calibrating(eval_photos: int) -> int:
    """How many of them calibrate. The other third chooses between checkpoints and models."""
    return eval_photos - eval_photos // 3


def eval_needed(precision: float, wrong: int = 0) -> int:
    """The smallest `eval` split in which `photos_needed` photos calibrate."""
    needed = photos_needed(precision, wrong)
    return needed + (needed - 1) // 2


@cache
def photos_needed(precision: float, wrong: int = 0) -> int:
    counts = range(math.ceil(3 * (wrong + 1) / (1 - precision)) + 1)
    return bisect_left(counts, True, key=lambda photos: is_certified(photos, wrong, precision))


def best_precision(photos: int) -> float:
    """What so many captions could show, were all of them right."""
    return RISK ** (1 / photos) if photos else 0.0


def outlook(photos: int, precision: float) -> str:
    """What an `eval` of this size could back, to say before any work."""
    best = math.floor(100 * best_precision(calibrating(photos))) / 100
    needed = eval_needed(precision)
    sentence = f"About {photos:,} eval photos could show a precision of {best:.2f} at most."
    asked = f"{precision:g} (confidence.precision)"
    if photos < needed:
        return (
            f"{sentence} {asked} needs {needed - photos:,} more in eval if none is wrong, and "
            f"{eval_needed(precision, 2) - photos:,} more if two are. Until then, every caption "
            "goes to review."
        )
    return f"{sentence} That is enough for {asked}, if the most confident captions are right."


def in_words(made: Mapping[str, float]) -> str:
    """Of the `promise` of a run's JSON."""
    return (
        f"Promise: with {1 - RISK:.0%} certainty, at least {made['precision'] * 100:g}% of the "
        f"captions marked publish are right. That is {made['published_share']:.0%} of photos like "
        f"eval's, where {made['photos'] - made['wrong']:,} of the {made['photos']:,} published "
        "are known to be right."
    )


def certify(scores: Sequence[float], right: Judged, precision: float) -> Threshold | None:
    """`scores` order the captions, and must have been chosen without knowing which are right."""
    promise = None
    for chosen in _sets(scores, precision):
        wrong = sum(not right[each] for each in chosen)
        if not is_certified(len(chosen), wrong, precision):
            break
        promise = Threshold(float(scores[chosen[-1]]), len(chosen), wrong)
    return promise


def to_judge(scores: Sequence[float], right: Judged, precision: float) -> list[int]:
    """The undecided captions on which the next set depends, most confident first.

    Empty once no answer could lower the threshold.
    """
    for chosen in _sets(scores, precision):
        if not is_certified(len(chosen), sum(not right[each] for each in chosen), precision):
            undecided = [each for each in chosen if right[each] is None]
            known = sum(not right[each] for each in chosen) - len(undecided)
            return undecided if is_certified(len(chosen), known, precision) else []
    return []


def _sets(scores: Sequence[float], precision: float) -> Iterator[list[int]]:
    """Each is the smallest that allows one more error. Equal scores are published together."""
    total, sizes = len(scores), list[int]()
    while (size := photos_needed(precision, len(sizes))) <= total:
        sizes.append(size)
    if not sizes:
        return
    small = sum(size <= _FIRST_AT_MOST * total for size in sizes[1 : _FIRST_ERRORS + 1])
    first = max(small, sum(size < _FIRST_AT_LEAST * total for size in sizes[:-1]))
    order = np.argsort(np.negative(scores), kind="stable")
    falling = np.negative(scores)[order]
    for size in [*sizes[first:], total]:
        yield order[: np.searchsorted(falling, falling[size - 1], "right")].tolist()
