"""This module derives limits on caption length and repetition from the training captions."""

import re
from collections.abc import Sequence

from captions.limits import MAX_CAPTION_TOKENS

_NEVER_OUTSIZE = 40
_SHORTEST_LOOP = 3
_REPEATING_SHARE = 0.002  # this share of training captions may repeat words by mistake


def outsize_above(lengths: Sequence[int]) -> int:
    """Return the token count above which a caption is an outlier: twice the 95th percentile."""
    usual = sorted(lengths)[(len(lengths) - 1) * 95 // 100] if lengths else 0
    return min(max(2 * usual, _NEVER_OUTSIZE), MAX_CAPTION_TOKENS)


def needed(lengths: Sequence[int]) -> int:
    """Return a length limit for decoding: one more than the longest caption, ignoring outliers."""
    capped = [min(length, MAX_CAPTION_TOKENS) for length in lengths]
    limit = outsize_above(capped)
    return 1 + max((length for length in capped if length <= limit), default=0)


def loop(captions: Sequence[Sequence[int]]) -> int:
    """Return how many tokens a back-to-back repeated phrase needs to count as a decoding loop."""
    longest = sorted(map(_longest_doubled, captions), reverse=True) or [0]
    return max(_SHORTEST_LOOP, 1 + longest[int(_REPEATING_SHARE * len(captions))])


def _longest_doubled(tokens: Sequence[int]) -> int:
    text = "".join(map(chr, tokens[:MAX_CAPTION_TOKENS]))
    return max(map(len, re.findall(r"(?s)(?=(.+)\1)", text)), default=0)
