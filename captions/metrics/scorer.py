"""This module scores the captions of a set of photos, and gives confidence intervals."""

import random
from collections.abc import Iterable, Sequence
from functools import cached_property, lru_cache
from statistics import fmean
from typing import Any

from captions import progress
from captions.errors import InputError
from captions.metrics import bleu
from captions.metrics.cider import CiderReward
from captions.metrics.ngrams import ORDERS
from captions.metrics.ptb import scoring_tokens
from captions.metrics.rouge import rouge_l

SIGNATURE = (
    "tokens:ptb,lower-case,unspaced-scripts-by-character|references:all,uncut"
    "|bleu:corpus,closest-length|rouge_l:beta-1.2|cider:d,idf-of-these-references|x100|version:2"
)

_BLEU = {f"bleu{order}": order for order in ORDERS}
_RESAMPLES = 1000
_LONG_ENOUGH = 0.25  # the share of references that must have n words for BLEU-n to mean anything


class Scorer:
    def __init__(self, references: Sequence[Sequence[str]], groups: Sequence[str] = ()) -> None:
        """Take each photo's references. Photos with equal `groups` ids are resampled together."""
        self.groups = groups
        if not references or not all(references):
            raise InputError("Scoring needs at least one photo, and a reference for every photo.")
        self._references = [[scoring_tokens(text) for text in texts] for texts in references]
        self._bleu = [bleu.References(each) for each in self._references]

    @property
    def highest_order(self) -> int:
        """The largest n, up to 4, for which enough references have n words to compute BLEU-n."""
        lengths = [len(tokens) for each in self._references for tokens in each]
        return max((n for n in ORDERS if fmean(k >= n for k in lengths) >= _LONG_ENOUGH), default=1)

    def score(self, captions: Sequence[str]) -> dict[str, float]:
        tokens = self._tokens(captions)
        sums = _sum(self._counts(map(bleu.Hypothesis, tokens)))
        return {
            **{f"bleu{order}": bleu.bleu(sums, order) for order in ORDERS},
            "rouge_l": fmean(map(rouge_l, tokens, self._references)),
            "cider": fmean(self.per_photo(captions)),
        }

    def report(self, captions: Sequence[str], split: str) -> dict[str, Any]:
        """Return the scores for a command's JSON, with the split, photo count and method."""
        if len(captions) == 1:
            progress.warn(
                f"Only one photo ({split}) is scored, so CIDEr is 0 whatever the caption. CIDEr "
                "weighs each word by how few photos have it, which needs several photos."
            )
        about = {"split": split, "images": len(captions), "signature": SIGNATURE}
        return {**self.score(captions), **about}

    def per_photo(self, captions: Sequence[str]) -> list[float]:
        """Return each photo's CIDEr-D, multiplied by 100. Their mean is the `cider` score."""
        return [100 * self._cider(*pair) for pair in enumerate(self._tokens(captions))]

    def permuted(
        self, captions: Sequence[str], metric: str, count: int = 99, seed: int = 0
    ) -> list[float]:
        """Return the `metric` for `count` shuffles that give each photo another photo's caption."""
        tokens = self._tokens(captions)
        if len(tokens) < 2:
            raise InputError(
                "A permutation test takes at least two photos. Add photos to the split being "
                "scored."
            )
        generator = random.Random(seed)
        orders = [derangement(len(tokens), generator) for _ in range(count)]
        if metric == "cider":
            # Photo by photo, so that each one's references are prepared once.
            by_photo = [
                [100 * self._cider(photo, tokens[order[photo]]) for order in orders]
                for photo in range(len(tokens))
            ]
            return [fmean(scores) for scores in zip(*by_photo, strict=True)]
        prepared = [bleu.Hypothesis(each) for each in tokens]
        sums = (_sum(self._counts(prepared[i] for i in order)) for order in orders)
        return [bleu.bleu(each, _BLEU[metric]) for each in sums]

    def interval(self, captions: Sequence[str], metric: str, seed: int = 0) -> tuple[float, float]:
        """Return the 95% bootstrap confidence interval of the `metric`, "bleuN" or "cider"."""
        return _middle(self._resampled(captions, metric, seed))

    def paired_interval(
        self, captions: Sequence[str], others: Sequence[str], metric: str, seed: int = 0
    ) -> tuple[float, float]:
        """Return the 95% bootstrap interval of the score of `captions` minus that of `others`."""
        ours, theirs = (self._resampled(each, metric, seed) for each in (captions, others))
        return _middle([a - b for a, b in zip(ours, theirs, strict=True)])

    def gains(self, captions: Sequence[str], others: Sequence[str]) -> dict[str, Any]:
        """Return, by metric, the score of `captions` minus that of `others`, with its interval."""
        ours, theirs = self.score(captions), self.score(others)
        return {
            metric: {
                "gain": ours[metric] - theirs[metric],
                "interval": list(self.paired_interval(captions, others, metric)),
            }
            for metric in dict.fromkeys(["bleu4", "cider", f"bleu{self.highest_order}"])
        }

    @cached_property
    def _cider(self) -> CiderReward:
        return CiderReward(self._references)

    def _tokens(self, captions: Sequence[str]) -> list[list[str]]:
        if len(captions) != len(self._references):
            raise ValueError(f"{len(captions)} captions for {len(self._references)} photos")
        return [scoring_tokens(text) for text in captions]

    def _counts(self, captions: Iterable[bleu.Hypothesis]) -> list[bleu.Counts]:
        return list(map(bleu.References.count, self._bleu, captions))

    def _resampled(self, captions: Sequence[str], metric: str, seed: int) -> list[float]:
        import numpy as np  # plain scoring starts faster without it

        if metric in _BLEU:
            rows = np.array(self._counts(map(bleu.Hypothesis, self._tokens(captions))), float)
        elif metric == "cider":
            rows = np.array([(score, 1) for score in self.per_photo(captions)])
        else:
            raise ValueError(f"There is no interval for {metric}")
        # Number groups by first appearance, so that groups of one photo resample as no groups do.
        numbers: dict[object, int] = {}
        places = [numbers.setdefault(g, len(numbers)) for g in self.groups or range(len(rows))]
        sums = (_draws(len(numbers), seed)[:, places] @ rows).tolist()
        return [
            each[0] / each[1] if metric == "cider" else bleu.bleu(each, _BLEU[metric])
            for each in sums
        ]


@lru_cache(maxsize=1)
def _draws(size: int, seed: int) -> Any:
    """Return how often each bootstrap resample draws each of `size` groups: [resamples, size]."""
    import numpy as np

    generator = np.random.RandomState(seed)  # its stream is the same in every NumPy
    draws = (generator.randint(size, size=size) for _ in range(_RESAMPLES))
    return np.array([np.bincount(each, minlength=size).astype(np.uint8) for each in draws])


def derangement(size: int, generator: random.Random) -> list[int]:
    order = list(range(size))
    for place in range(size - 1, 0, -1):  # Sattolo's shuffle moves every item
        other = generator.randrange(place)
        order[place], order[other] = order[other], order[place]
    return order


def _sum(counts: Sequence[bleu.Counts]) -> list[int]:
    return [sum(column) for column in zip(*counts, strict=True)]


def _middle(values: Sequence[float]) -> tuple[float, float]:
    ordered, tail = sorted(values), len(values) // 40
    return ordered[tail], ordered[-1 - tail]
