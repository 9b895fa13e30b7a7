"""How long a model's captions and their repeats may be, given those it learns from, in tokens."""

import re
from collections.abc import Sequence

from captions.limits import MAX_CAPTION_TOKENS

_NEVER_OUTSIZE = 40
_SHORTEST_LOOP = 3
_REPEATING_SHARE = 0.002  # of captions, whose repeats are taken for slips


def outsize_above(lengths: Sequence[int]) -> int:
    """Twice the 95th percentile. A caption past that is likely a stray paragraph."""
    usual = sorted(lengths)[(len(lengths) - 1) * 95 // 100] if lengths else 0
    return min(max(2 * usual, _NEVER_OUTSIZE), MAX_CAPTION_TOKENS)


def needed(lengths: Sequence[int]) -> int:
    """One more than the longest that is not outsize, so that reaching it means being cut."""
    capped = [min(length, MAX_CAPTION_TOKENS) for length in lengths]
    limit = outsize_above(capped)
    return 1 + max((length for length in capped if length <= limit), default=0)


def loop(captions: Sequence[Sequence[int]]) -> int:
    """Longer than the runs that they have twice in a row. A model that repeats one is looping."""
    longest = sorted(map(_longest_doubled, captions), reverse=True) or [0]
    return max(_SHORTEST_LOOP, 1 + longest[int(_REPEATING_SHARE * len(captions))])


def _longest_doubled(tokens: Sequence[int]) -> int:
    text = "".join(map(chr, tokens[:MAX_CAPTION_TOKENS]))
    return max(map(len, re.findall(r"(?s)(?=(.+)\1)", text)), default=0)
