"""This module computes CIDEr-D (Vedantam et al., 2015), as a metric and as a training reward."""

import math
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from captions.metrics.ngrams import ORDERS, Ngram, Tokens, ngrams

_SIGMA = 6.0
_REMEMBERED_PHOTOS = 512


class _Vector(NamedTuple):
    weights: list[dict[Ngram, float]]  # TF-IDF, per order
    norms: list[float]
    bigrams: int  # the COCO evaluation's measure of length


class CiderReward:
    """A callable that scores one caption with CIDEr-D, from 0 to 10 (not multiplied by 100).

    `references[photo]` holds that photo's captions, as words or as token ids.
    """

    def __init__(self, references: Sequence[Sequence[Tokens]]) -> None:
        self._references = references
        self._vectors: dict[int, list[_Vector]] = {}
        self._rare = math.log(max(len(references), 1))
        # An n-gram that occurs for one photo only has an unseen n-gram's IDF, so it is not stored.
        self._idf: dict[Ngram, float] = {}
        for order in ORDERS:
            photos: Counter[Ngram] = Counter()
            for captions in references:
                photos.update({gram for tokens in captions for gram in ngrams(tokens, order)})
            self._idf.update(
                (gram, self._rare - math.log(count)) for gram, count in photos.items() if count > 1
            )

    def __call__(self, photo_index: int, tokens: Tokens) -> float:
        caption = self._vector(tokens)
        references = self._vectors.get(photo_index)
        if references is None:
            if len(self._vectors) >= _REMEMBERED_PHOTOS:
                self._vectors.clear()
            references = [self._vector(each) for each in self._references[photo_index]]
            self._vectors[photo_index] = references
        return 10 * sum(_similarity(caption, each) for each in references) / len(references)

    def _vector(self, tokens: Tokens) -> _Vector:
        weights = []
        for order in ORDERS:
            found: dict[Ngram, float] = {}
            for gram in ngrams(tokens, order):
                found[gram] = found.get(gram, 0.0) + self._idf.get(gram, self._rare)
            weights.append(found)
        norms = [math.hypot(*found.values()) for found in weights]
        return _Vector(weights, norms, max(len(tokens) - 1, 0))


def _similarity(caption: _Vector, reference: _Vector) -> float:
    total = 0.0
    for ours, theirs, our_norm, their_norm in zip(
        caption.weights, reference.weights, caption.norms, reference.norms, strict=True
    ):
        if our_norm and their_norm:
            clipped = sum(min(ours[g], theirs[g]) * theirs[g] for g in ours if g in theirs)
            total += clipped / (our_norm * their_norm)
    penalty = math.exp(-((caption.bigrams - reference.bigrams) ** 2) / (2 * _SIGMA**2))
    return penalty * total / len(ORDERS)
