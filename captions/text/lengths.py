"""How long a model's captions and their repeats may be, given those it learns from, in tokens."""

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
    """The shortest run that next to none of them has twice. A model that repeats one is looping."""
    run, allowed = _SHORTEST_LOOP, _REPEATING_SHARE * len(captions)
    while len(captions := [each for each in captions if _has_twice(each, run)]) > allowed:
        run += 1
    return run


def _has_twice(tokens: Sequence[int], run: int) -> bool:
    starts = range(len(tokens) - run + 1)
    return len({tuple(tokens[start : start + run]) for start in starts}) < len(starts)
