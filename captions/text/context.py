"""What is known of a photo beside its pixels: the values of some of its row's columns."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from statistics import fmean
from typing import Any

import numpy as np
import regex

Context = Mapping[str, str]
Values = Mapping[str, Sequence[str]]  # by column
Replace = Callable[[Any, Any, str], Any]  # texts, a pattern, and what takes its place

NO_TOKEN = -1  # pads a context's ids
_MOST_VALUES = 1000  # of a column, that a model looks for in its captions
_MOST_CONTRADICTED = 0.05  # of the training captions, or a column says nothing of a caption's truth
_USUAL_WORDS = (1, 2, 3)  # of a value
_GAP = r"[^\p{L}\p{M}\p{N}]"
_NOTHING = "#"  # a pattern that no text of words matches


def as_text(context: Context) -> str:
    """As a prompt has it: a line for each column. Each value is on one line already."""
    lines = (f"{' '.join(name.split())}: {value}" for name, value in context.items())
    return "".join("\n" + line.rstrip(" ") for line in lines)


def padded(ids: Sequence[Sequence[int]]) -> np.ndarray:
    """[photos, longest]"""
    longest = max(map(len, ids))
    return np.array([[*each, *[NO_TOKEN] * (longest - len(each))] for each in ids], np.int32)


def values_to_check(columns: Sequence[str], examples: Sequence[tuple[str, Context]]) -> Values:
    """For `contradicts`: those that these captions state, in columns that they mostly obey."""
    counts: dict[str, Counter[str]] = {name: Counter() for name in columns}
    for caption, row in examples:
        for name in columns:
            value = _spaced(row[name].lower())
            if value and value in _spaced(caption.lower()):
                counts[name][value] += 1
    known = {n: [v for v, _ in each.most_common(_MOST_VALUES)] for n, each in counts.items()}
    sample = examples[:: len(examples) // _MOST_VALUES + 1]
    rates = {
        name: fmean(contradicts(*example, {name: known[name]}) for example in sample)
        for name in columns
    }
    return {name: known[name] for name in columns if rates[name] <= _MOST_CONTRADICTED}


def contradicts(caption: str, context: Context, known: Values) -> bool:
    """Whether it states another known value of a column, in place of the row's own."""
    lowered = {name: value.lower() for name, value in context.items()}
    text = _spaced(caption.lower())  # a pattern of every known value takes long to compile
    present = {name: [value for value in each if value in text] for name, each in known.items()}
    return contradicts_by(_replace, caption.lower(), lowered, present)


def contradicts_by(
    replace: Replace, caption: Any, context: Mapping[str, Any], known: Values
) -> Any:
    """The same for lower-case strings or tensors, so that an exported graph decides alike."""
    own = {
        name: replace(_spaced(value, replace), "^$", _NOTHING) for name, value in context.items()
    }
    # The longest match wins, so that the brand "Red Tape" is no colour: a pattern's first does.
    others, pattern = sorted({value for each in known.values() for value in each}), _NOTHING
    for words in sorted({*_USUAL_WORDS, *map(_word_count, others)}, reverse=True):
        for value in own.values():
            pattern = pattern + "|" + replace(value, f"^( [^ ]+ ){{0,{words - 1}}}$", _NOTHING)
        pattern = pattern + "".join(f"|{value}" for value in others if _word_count(value) == words)
    marked = rest = replace(_spaced(caption, replace), "(" + pattern + ")", r"<\1>")
    for value in own.values():
        rest = replace(rest, "<" + value + ">", "")
    found = marked != marked
    for name, values in known.items():
        lacks_own = (replace(marked, "<" + own[name] + ">", "") == marked) & (own[name] != _NOTHING)
        found |= lacks_own & (replace(rest, f"<({'|'.join(values)})>", "") != rest)
    return found


def template(columns: Sequence[str], examples: Sequence[tuple[str, Context]]) -> list[str]:
    """The columns that these captions state, in the order in which they mostly do."""
    places: dict[str, list[int]] = {name: [] for name in columns}
    for caption, row in examples:
        for name in columns:
            if row[name] and (place := caption.lower().find(row[name].lower())) >= 0:
                places[name].append(place)
    return sorted(filter(places.get, columns), key=lambda name: fmean(places[name]))


def _replace(text: str, pattern: str, by: str) -> str:
    return regex.sub(pattern, by, text)


def _word_count(spaced: str) -> int:
    return len(spaced.split())


def _spaced(text: Any, replace: Replace = _replace) -> Any:
    """Each word between two spaces of its own, without possessives: " men  navy  blue "."""
    words = replace(replace(" " + text + " ", f"['’]s{_GAP}", " "), f"{_GAP}+", "  ")
    return replace(words, "^ | $", "")
