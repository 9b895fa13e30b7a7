"""The sequential test by which spot checks refute a promise.

The statistic is a likelihood ratio of "the captions are worse than promised" against "they are as
promised". While the promise holds, the chance that the ratio ever reaches 1 / RISK is at most RISK
(Ville's inequality). So the test may be repeated after every check.
"""

from collections.abc import Sequence
from functools import cache

import numpy as np

RISK = 0.05  # the chance that a true promise is ever withdrawn
POWER = 0.9  # the chance that `checks_needed` checks catch a clearly false promise
# The alternatives, as multiples of the promised odds of an error. The second turns 0.9 into 0.7.
_WORSE, _WEIGHTS = np.array([2, 27 / 7, 16]), np.array([0.2, 0.6, 0.2])
# The rest of the weight is on the captions becoming worse later. Otherwise a long run of right
# captions would hide a change in the photos.
_FROM_THE_START = 0.9


def is_refuted(right: Sequence[bool], precision: float) -> bool:
    """`right` has the result of each spot check, in the order in which they were made."""
    return bool(_refuted(np.array([right], bool), precision).any())


def clearly_false(precision: float) -> float:
    """The true precision that `checks_needed` is sized to detect."""
    return float(1 - _error_rates(precision)[1])


@cache
def checks_needed(precision: float) -> int:
    """How many spot checks refute the promise with probability POWER, if it is clearly false."""
    if precision > 0.99:  # only the number of errors matters here, and simulating would be slow
        return round(checks_needed(0.99) * 0.01 / (1 - precision))
    most = int(12 / (precision * (1 - precision)))
    right = np.random.RandomState(0).random((1000, most)) < clearly_false(precision)
    return int(np.searchsorted(_refuted(right, precision).mean(0), POWER)) + 1


def _error_rates(precision: float) -> np.ndarray:
    odds = _WORSE * (1 - precision) / precision
    return odds / (1 + odds)


def _refuted(right: np.ndarray, precision: float) -> np.ndarray:
    """[sequences, checks]: whether the promise has been refuted by each check."""
    rates, number = _error_rates(precision), np.arange(1, right.shape[1] + 1)
    steps = np.log(np.where(right[..., None], (1 - rates) / precision, rates / (1 - precision)))
    since_start = steps.cumsum(1)  # [sequences, checks, alternatives]
    starts = (1 - _FROM_THE_START) / (number * (number + 1)) + _FROM_THE_START * (number == 1)
    mixed = since_start + np.logaddexp.accumulate(np.log(starts)[:, None] - since_start + steps, 1)
    ratio = np.logaddexp.reduce(mixed + np.log(_WEIGHTS), 2)
    return np.logical_or.accumulate(ratio >= -np.log(RISK), 1)
