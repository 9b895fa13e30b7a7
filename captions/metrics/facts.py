"""What a caption states of the columns that it must get right, and whether it is right."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import regex

from captions.text.tokenizer import CHARACTER, LETTER, clean

OUTCOMES = ("right", "wrong", "missing")
_CONFUSIONS, _EXAMPLES = 10, 3
_LONGEST = 12  # words of a value
_WORD = regex.compile(rf"{CHARACTER}|{LETTER}+", regex.V1)
_POSSESSIVE = regex.compile(r"['’]s\b")

Row = Mapping[str, str]
Words = tuple[str, ...]


def words(text: str) -> Words:
    """Without case and punctuation."""
    return tuple(_WORD.findall(clean(text).casefold()))


def _bare(text: str) -> Words:
    return words(_POSSESSIVE.sub("", text.casefold()))


def states(text: str, value: str) -> bool:
    return bool(_bare(value)) and f" {' '.join(_bare(value))} " in f" {' '.join(_bare(text))} "


class Facts:
    def __init__(self, values: Mapping[str, Iterable[str]]) -> None:
        """`values` holds each column's known values."""
        self.values = {column: sorted(set(filter(_bare, each))) for column, each in values.items()}
        self._known: dict[Words, dict[str, str]] = defaultdict(dict)  # -> value, by column
        for column, each in self.values.items():
            for value in each:
                self._known[_bare(value)].setdefault(column, value)

    @classmethod
    def of(cls, columns: Sequence[str], rows: Sequence[Row]) -> "Facts":
        return cls({column: {row.get(column, "") for row in rows} for column in columns})

    def stated(self, caption: str, row: Row) -> dict[str, list[str]]:
        """By column, the values in a caption: the row's own first, as the row spells it.

        The longest match wins, so "Navy Blue" is not "Blue", and the brand "Red Tape" no colour.
        """
        own: dict[Words, dict[str, str]] = defaultdict(dict)
        for column, value in row.items():
            # Another column's value hides the facts inside it, but not one that it equals.
            if (key := _bare(value)) and (column in self.values or key not in self._known):
                own[key][column] = value
        text, found = _bare(caption), {column: list[str]() for column in self.values}
        is_free = [True] * len(text)
        for size in range(min(len(text), _LONGEST), 0, -1):
            for start in range(len(text) - size + 1):
                key, span = text[start : start + size], slice(start, start + size)
                if (match := own.get(key) or self._known.get(key)) and all(is_free[span]):
                    is_free[span] = [False] * size
                    for column in match.keys() & found.keys():
                        found[column].append(match[column])
        return {
            column: sorted(set(each), key=lambda value: (value != row.get(column), value))
            for column, each in found.items()
        }

    def outcomes(self, caption: str, row: Row) -> dict[str, str]:
        """One of OUTCOMES, for each column whose cell is not empty."""
        return {
            column: "missing" if not each else "right" if each[0] == row[column] else "wrong"
            for column, each in self.stated(caption, row).items()
            if _bare(row.get(column, ""))
        }

    def shares(self, captions: Sequence[str], rows: Sequence[Row]) -> dict[str, dict[str, float]]:
        """The `facts` of a run's scores."""
        counts: dict[str, Counter[str]] = defaultdict(Counter)
        for caption, row in zip(captions, rows, strict=True):
            for column, outcome in self.outcomes(caption, row).items():
                counts[column][outcome] += 1
        return {
            column: {
                name: counts[column][name] / max(counts[column].total(), 1) for name in OUTCOMES
            }
            for column in self.values
        }

    def confusions(self, rows: Sequence[Mapping[str, Any]]) -> list[dict[str, Any]]:
        """The commonest, among rows with an `id`, a `caption` and `labels`."""
        found = defaultdict(list)
        for row in rows:
            stated = self.stated(row["caption"], row["labels"])
            for column, outcome in self.outcomes(row["caption"], row["labels"]).items():
                if outcome == "wrong":
                    found[column, row["labels"][column], stated[column][0]].append(row["id"])
        ranked = sorted(found.items(), key=lambda item: (-len(item[1]), item[0]))[:_CONFUSIONS]
        return [
            {
                "column": c,
                "true": true,
                "stated": said,
                "photos": len(ids),
                "examples": ids[:_EXAMPLES],
            }
            for (c, true, said), ids in ranked
        ]

    def is_borne_out(self, caption: str, row: Row, references: Sequence[str]) -> bool:
        """It states each fact and no other value, in words of the row and its references alone."""
        allowed = {word for text in (*row.values(), *references) for word in _bare(text)}
        facts = {c: [row[c]] if _bare(row.get(c, "")) else [] for c in self.values}
        is_stated = any(facts.values()) and self.stated(caption, row) == facts
        return is_stated and allowed.issuperset(_bare(caption))


def is_right(caption: str, references: Sequence[str], row: Row, facts: Facts) -> bool:
    """As far as rules can tell. A person may yet find it right."""
    is_reference = bool(words(caption)) and words(caption) in map(words, references)
    return is_reference or facts.is_borne_out(caption, row, references)
