"""This module randomly blanks or replaces the table cells, such as a brand, in training prompts.

A replaced value changes in the caption too, so the model learns to copy values it has never seen.
"""

from collections.abc import Sequence

import numpy as np
import regex

from captions.text.context import Context

_EMPTIED, _INVENTED = 0.05, 0.25  # the chances that a cell is emptied, or gets a made-up value
_MANY_VALUES = 10  # a column with this many distinct values is likely to get new ones
_ONSETS = [*"bcdfghjklmnpqrstvwxyz", "br", "ch", "cl", "fj", "kr", "sh", "st", "th", "tz", "", "ç"]
_VOWELS = [*"aeiou" * 5, "y", "aa", "ai", "ee", "oo", "ou", *"éèöüåáøí"]
_CODAS = [*[""] * 8, *"klmnrstxz", "ck", "ll", "nd", "ñ"]
_JOINS = [*[" "] * 4, "-", " & ", "'"]


class Variation:
    def __init__(self, contexts: Sequence[Context]) -> None:
        self._open = [c for c in contexts[0] if len({each[c] for each in contexts}) >= _MANY_VALUES]

    def __call__(
        self, caption: str, context: Context, generator: np.random.Generator
    ) -> tuple[str, Context]:
        varied = dict(context)
        for name, value in context.items():
            draw = generator.random()
            if draw < _EMPTIED:
                varied[name] = ""
            elif (
                draw > 1 - _INVENTED / max(len(self._open), 1) ** 0.5
                and value
                and name in self._open
            ):
                new = _invented(generator)
                caption, times = regex.subn(rf"(?<!\w){regex.escape(value)}(?!\w)", new, caption)
                varied[name] = new if times else value
        return caption, varied


def _invented(generator: np.random.Generator) -> str:
    def word() -> str:
        parts = [_ONSETS, _VOWELS, _CODAS] * generator.integers(1, 4)
        letters = "".join(generator.choice(each) for each in parts)
        return letters.upper() if generator.random() < 0.1 else letters.capitalize()

    return word() + (generator.choice(_JOINS) + word() if generator.random() < 0.4 else "")
