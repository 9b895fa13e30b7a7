"""This module tests whether spot checks (random reviews) refute the promised precision.

The statistic is the likelihood ratio of "the captions are worse than promised" to "they are as
promised". If the promise is true, the chance that the ratio ever reaches 1 / RISK is at most RISK
(Ville's inequality). So the test may be repeated after every check.
"""

from collections.abc import Sequence
from functools import cache

import numpy as np

RISK = 0.05  # the chance that a true promise is ever withdrawn
POWER = 0.9  # the chance that `checks_needed` checks catch a clearly false promise
# The alternative hypotheses multiply the promised odds of an error. The second turns 0.9 into 0.7.
_WORSE, _WEIGHTS = np.array([2, 27 / 7, 16]), np.array([0.2, 0.6, 0.2])
# This is the prior weight on the captions being worse from the first check. The rest is on their
# becoming worse later, so that a long run of right captions cannot hide a change in the photos.
_FROM_THE_START = 0.9


def is_refuted(right: Sequence[bool], precision: float) -> bool:
    """Whether random reviews of published captions (`right`, oldest first) refute `precision`."""
    return bool(_refuted(np.array([right], bool), precision).any())


def clearly_false(precision: float) -> float:
    """Return a true precision so far below the promised one that reviews should detect the gap."""
    return float(1 - _error_rates(precision)[1])


@cache
def checks_needed(precision: float) -> int:
    """Return how many random reviews are likely to expose a promise that is clearly false."""
    if precision > 0.99:  # only the number of errors matters here, and simulating would be slow
        return round(checks_needed(0.99) * 0.01 / (1 - precision))
    most = int(12 / (precision * (1 - precision)))
    right = np.random.RandomState(0).random((1000, most)) < clearly_false(precision)
    return int(np.searchsorted(_refuted(right, precision).mean(0), POWER)) + 1


def _error_rates(precision: float) -> np.ndarray:
    odds = _WORSE * (1 - precision) / precision
    return odds / (1 + odds)


def _refuted(right: np.ndarray, precision: float) -> np.ndarray:
    """Return whether `precision` is refuted after each review. Shapes: [sequences, reviews]."""
    rates, number = _error_rates(precision), np.arange(1, right.shape[1] + 1)
    steps = np.log(np.where(right[..., None], (1 - rates) / precision, rates / (1 - precision)))
    since_start = steps.cumsum(1)  # [sequences, checks, alternatives]
    starts = (1 - _FROM_THE_START) / (number * (number + 1)) + _FROM_THE_START * (number == 1)
    mixed = since_start + np.logaddexp.accumulate(np.log(starts)[:, None] - since_start + steps, 1)
    ratio = np.logaddexp.reduce(mixed + np.log(_WEIGHTS), 2)
    return np.logical_or.accumulate(ratio >= -np.log(RISK), 1)
