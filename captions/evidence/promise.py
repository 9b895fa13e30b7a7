"""This module finds the score threshold above which captions have a certified precision.

The method is Learn then Test (Angelopoulos et al., arXiv 2110.01052). Ever larger sets of the most
confident held-out captions each take an exact binomial test, until one fails. The sets' sizes
depend only on the number of captions, so all the tests together have the error rate RISK.
"""

import math
from bisect import bisect_left
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np
from scipy.special import bdtr

RISK = 0.1  # the chance of promising a precision that the model does not have
# The first set allows a few errors, so that one early error does not end the search.
_FIRST_ERRORS, _FIRST_AT_LEAST, _FIRST_AT_MOST = 2, 0.15, 0.5  # the last two: shares of captions

Judged = Sequence[bool | None]  # whether each caption is right; None counts as wrong


class Threshold(NamedTuple):
    threshold: float  # a caption whose score reaches it is published
    photos: int  # how many held-out captions reach the threshold
    wrong: int  # how many of those captions are wrong


def is_certified(photos: int, wrong: int, precision: float, risk: float = RISK) -> bool:
    return wrong < photos and bdtr(wrong, photos, 1 - precision) <= risk


def is_beyond_luck(photos: int, wrong: int, precision: float) -> bool:
    """Whether `wrong` errors in `photos` certify `precision` at a 1,000 times smaller RISK."""
    return is_certified(photos, wrong, precision, RISK / 1000)


def calibrating(eval_photos: int) -> int:
    """Return how many eval photos are for calibration. The other third is for model selection."""
    return eval_photos - eval_photos // 3


def eval_needed(precision: float, wrong: int = 0) -> int:
    needed = photos_needed(precision, wrong)
    return needed + (needed - 1) // 2


@cache
def photos_needed(precision: float, wrong: int = 0) -> int:
    counts = range(math.ceil(3 * (wrong + 1) / (1 - precision)) + 1)
    return bisect_left(counts, True, key=lambda photos: is_certified(photos, wrong, precision))


def best_precision(photos: int) -> float:
    """Return the highest precision that this many captions can certify, if all are right."""
    return RISK ** (1 / photos) if photos else 0.0


def outlook(photos: int, precision: float) -> str:
    """Return a message on whether an eval split of this size can certify `precision`."""
    best = math.floor(100 * best_precision(calibrating(photos))) / 100
    needed = eval_needed(precision)
    sentence = f"About {photos:,} eval photos can certify a precision of {best:.2f} at most."
    asked = f"{precision:g} (confidence.precision)"
    if photos < needed:
        return (
            f"{sentence} A precision of {asked} needs {needed - photos:,} more eval photos if no "
            f"caption is wrong, and {eval_needed(precision, 2) - photos:,} more if two are wrong. "
            "Until then, every caption goes to review."
        )
    return f"{sentence} That is enough for {asked}, if the most confident captions are right."


def in_words(made: Mapping[str, float]) -> str:
    """Return the `promise` of a run's JSON as sentences for the user."""
    return (
        f"Promise: with {1 - RISK:.0%} certainty, at least {made['precision'] * 100:g}% of the "
        f"captions marked publish are right. The model publishes {made['published_share']:.0%} of "
        "its captions for photos like those in the eval split. There, "
        f"{made['photos'] - made['wrong']:,} of the {made['photos']:,} captions that it would "
        "publish are known to be right."
    )


def certify(scores: Sequence[float], right: Judged, precision: float) -> Threshold | None:
    """Return the lowest score above which captions have a certified `precision`, or None.

    `scores` rank the captions, and must have been chosen without knowing which captions are right.
    """
    promise = None
    for chosen in _sets(scores, precision):
        wrong = sum(not right[each] for each in chosen)
        if not is_certified(len(chosen), wrong, precision):
            break
        promise = Threshold(float(scores[chosen[-1]]), len(chosen), wrong)
    return promise


def to_judge(scores: Sequence[float], right: Judged, precision: float) -> list[int]:
    """Return the indices of unreviewed captions that, if right, would lower the threshold.

    A lower certified threshold lets the model publish more of its captions without review.
    """
    for chosen in _sets(scores, precision):
        if not is_certified(len(chosen), sum(not right[each] for each in chosen), precision):
            undecided = [each for each in chosen if right[each] is None]
            known = sum(not right[each] for each in chosen) - len(undecided)
            return undecided if is_certified(len(chosen), known, precision) else []
    return []


def _sets(scores: Sequence[float], precision: float) -> Iterator[list[int]]:
    """Yield ever larger sets of the top-scoring captions' indices, to test against `precision`.

    Each set is large enough to pass with one more error than the last. Tied scores stay together.
    """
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
