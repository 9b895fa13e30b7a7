"""This module computes ROUGE-L (Lin, 2004), from the best precision and recall of any reference."""

from collections.abc import Hashable, Sequence

from captions.metrics.ngrams import Tokens

_BETA = 1.2


def rouge_l(caption: Tokens, references: Sequence[Tokens]) -> float:
    common = [(common_length(caption, tokens), len(tokens)) for tokens in references]
    longest = max(shared for shared, _ in common)
    if longest == 0:
        return 0.0
    precision = longest / len(caption)
    recall = max(shared / length for shared, length in common if length)
    return 100 * (1 + _BETA**2) * precision * recall / (recall + _BETA**2 * precision)


def common_length(first: Tokens, second: Tokens) -> int:
    """Return the length of the longest common subsequence, by a bit-parallel algorithm."""
    places: dict[Hashable, int] = {}
    for place, token in enumerate(first):
        places[token] = places.get(token, 0) | 1 << place
    row = full = (1 << len(first)) - 1  # a cleared bit is a step up in the row
    for token in second:
        matched = row & places.get(token, 0)
        row = ((row + matched) | (row - matched)) & full
    return len(first) - row.bit_count()
