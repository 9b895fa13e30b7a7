"""How long a model's captions may be, given the lengths of those it learns from, in tokens."""

from collections.abc import Sequence

from captions.limits import MAX_CAPTION_TOKENS

_NEVER_OUTSIZE = 40


def outsize_above(lengths: Sequence[int]) -> int:
    """Twice the 95th percentile. A caption past that is likely a stray paragraph."""
    usual = sorted(lengths)[(len(lengths) - 1) * 95 // 100] if lengths else 0
    return min(max(2 * usual, _NEVER_OUTSIZE), MAX_CAPTION_TOKENS)


def needed(lengths: Sequence[int]) -> int:
    """One more than the longest that is not outsize, so that reaching it means being cut."""
    capped = [min(length, MAX_CAPTION_TOKENS) for length in lengths]
    limit = outsize_above(capped)
    return 1 + max((length for length in capped if length <= limit), default=0)
