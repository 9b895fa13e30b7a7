"""This module extracts the n-grams that BLEU and CIDEr-D count."""

from collections.abc import Hashable, Iterator, Sequence

Tokens = Sequence[Hashable]
Ngram = tuple[Hashable, ...]

ORDERS = (1, 2, 3, 4)


def ngrams(tokens: Tokens, order: int) -> Iterator[Ngram]:
    return zip(*(tokens[start:] for start in range(order)), strict=False)
