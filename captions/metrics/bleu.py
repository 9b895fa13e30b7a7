"""This module computes corpus BLEU (Papineni et al., 2002) from summed per-caption counts."""

import math
from collections import Counter
from collections.abc import Hashable, Sequence

from captions.metrics.ngrams import ORDERS, Tokens, ngrams

Counts = tuple[int, ...]
"""A caption's BLEU counts: its length, the closest reference's, n-gram matches, n-gram totals."""


class Hypothesis:
    def __init__(self, tokens: Tokens) -> None:
        self.length = len(tokens)
        self.occurrences = [_occurrences(tokens, order) for order in ORDERS]
        self.totals = tuple(map(len, self.occurrences))


class References:
    """The n-grams of one photo's reference captions, against which BLEU counts a caption."""

    def __init__(self, references: Sequence[Tokens]) -> None:
        self._lengths = sorted({len(tokens) for tokens in references})
        self._occurrences = set().union(
            *(_occurrences(tokens, order) for tokens in references for order in ORDERS)
        )

    def count(self, caption: Hypothesis) -> Counts:
        closest = min(self._lengths, key=lambda length: abs(length - caption.length))
        matches = [len(found & self._occurrences) for found in caption.occurrences]
        return (caption.length, closest, *matches, *caption.totals)


def bleu(sums: Sequence[float], order: int) -> float:
    """Return BLEU-`order`, from 0 to 100, given the sum of the captions' `Counts`."""
    length, reference_length = sums[:2]
    if length == 0:
        return 0.0
    matches, totals = sums[2 : 2 + order], sums[2 + len(ORDERS) :]
    # The two small constants are the COCO evaluation's; they matter only when a count is zero.
    precision = math.prod((m + 1e-15) / (t + 1e-9) for m, t in zip(matches, totals, strict=False))
    brevity = math.exp(min(0.0, 1 - reference_length / length))
    return 100 * brevity * precision ** (1 / order)


def _occurrences(tokens: Tokens, order: int) -> set[Hashable]:
    """Return the n-grams with repeats numbered, so that set intersection gives clipped counts."""
    found: set[Hashable] = set(ngrams(tokens, order))
    if len(found) <= len(tokens) - order:
        counts = Counter(ngrams(tokens, order))
        found.update((gram, repeat) for gram, count in counts.items() for repeat in range(1, count))
    return found
