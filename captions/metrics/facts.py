"""This module checks whether a caption states its photo's table values, such as the brand."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from statistics import fmean
from typing import Any

import regex

from captions.text.tokenizer import CHARACTER, LETTER, clean

OUTCOMES = ("right", "wrong", "missing")
_CONFUSIONS, _EXAMPLES = 10, 3
_LONGEST = 12  # the most words that a value can have and still be matched
_WORD = regex.compile(rf"{CHARACTER}|{LETTER}+", regex.V1)
_POSSESSIVE = regex.compile(r"['’]s\b")
_SHORTEST_PLURAL = 4  # letters, so that "XS" is not read as the plural of "X"
_MOST_VALUES = 1000  # the most values of one context column that are looked for in captions
_MOST_CONTRADICTED = 0.05  # a column is ignored if more of the training captions contradict it

Row = Mapping[str, str]
Words = tuple[str, ...]


def words(text: str) -> Words:
    return tuple(_WORD.findall(clean(text).casefold()))


def bare_words(text: str) -> Words:
    """Return the `words` of a text without possessive endings, so that "Men's" gives "men"."""
    return words(_POSSESSIVE.sub("", text.casefold()))


def _key(text: str) -> Words:
    """Return the words by which a value is matched. "Boy", "Boy's" and "Boys" give the same."""
    return tuple(
        word.removesuffix("s") if len(word) >= _SHORTEST_PLURAL and word.isalpha() else word
        for word in bare_words(text)
    )


def singular_or_plural(value: str) -> str:
    """Return the plural of a singular value or the reverse, if `Facts` treats the two as equal."""
    other = value[:-1] if value.endswith(("s", "S")) else f"{value}s"
    return other if _key(other) == _key(value) else value


def states(text: str, value: str) -> bool:
    return bool(_key(value)) and f" {' '.join(_key(value))} " in f" {' '.join(_key(text))} "


class Facts:
    def __init__(
        self, values: Mapping[str, Iterable[str]], equal: Sequence[Sequence[str]] = ()
    ) -> None:
        """Take each table column's known `values`, and `equal`, lists of synonymous values."""
        self.values = {column: sorted(set(filter(_key, each))) for column, each in values.items()}
        self.equal = equal
        self._equals = {_key(value): group for group in equal for value in group}
        self._known: dict[Words, dict[str, str]] = defaultdict(dict)  # -> value, by column
        for column, each in self.values.items():
            for value in each:
                for spelling in self.spellings(value):
                    self._known[_key(spelling)].setdefault(column, value)

    @classmethod
    def of(
        cls, columns: Sequence[str], rows: Sequence[Row], equal: Sequence[Sequence[str]] = ()
    ) -> "Facts":
        return cls({column: {row.get(column, "") for row in rows} for column in columns}, equal)

    @classmethod
    def obeyed(
        cls,
        columns: Sequence[str],
        examples: Sequence[tuple[str, Row]],
        equal: Sequence[Sequence[str]] = (),
    ) -> "Facts":
        """Collect the column values that captions state, from (caption, table row) `examples`.

        A column is left out if over 5% of the captions contradict their own row's value in it.
        """
        sample, values = examples[:: len(examples) // _MOST_VALUES + 1], dict[str, list[str]]()
        spellings = cls({}, equal).spellings
        for name in columns:
            counts = Counter(
                row[name]
                for caption, row in examples
                if any(states(caption, each) for each in spellings(row[name]))
            )
            alone = cls({name: [value for value, _ in counts.most_common(_MOST_VALUES)]}, equal)
            if fmean(alone.contradicts(*example) for example in sample) <= _MOST_CONTRADICTED:
                values |= alone.values
        return cls(values, equal)

    def spellings(self, value: str) -> Sequence[str]:
        return self._equals.get(_key(value), [value])

    def usual(self, column: str, value: str) -> str:
        """Return the column's canonical spelling of `value`, or "" if the value is unknown."""
        return self._known.get(_key(value), {}).get(column, "")

    def stated(self, caption: str, row: Row) -> dict[str, list[str]]:
        """Return the values that a caption states, by column. The row's own value comes first.

        The longest match wins: "Navy Blue" is not "Blue", and the brand "Red Tape" is not a colour.
        """
        own: dict[Words, dict[str, str]] = defaultdict(dict)
        for column, value in row.items():
            for key in map(_key, self.spellings(value)):
                # A value of a non-fact column masks fact values inside it, unless it equals one.
                if key and (column in self.values or key not in self._known):
                    own[key][column] = value
        text, found = _key(caption), {column: list[str]() for column in self.values}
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

    def contradicts(self, caption: str, row: Row) -> bool:
        """Whether the caption states another known value of a column, in place of the row's own."""
        return "wrong" in self.outcomes(caption, row).values()

    def outcomes(self, caption: str, row: Row) -> dict[str, str]:
        """Return, by column, whether the caption has the row's value right, wrong or missing."""
        return {
            column: "missing" if not each else "right" if each[0] == row[column] else "wrong"
            for column, each in self.stated(caption, row).items()
            if _key(row.get(column, ""))
        }

    def shares(self, captions: Sequence[str], rows: Sequence[Row]) -> dict[str, dict[str, float]]:
        """Return, by column, the shares of captions with its value right, wrong or missing."""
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
        """Return the commonest cases of a caption stating another value than its table row's."""
        found = defaultdict(list)
        for row in rows:
            stated = self.stated(row["caption"], row["labels"])
            for column, outcome in self.outcomes(row["caption"], row["labels"]).items():
                if outcome == "wrong":
                    found[column, row["labels"][column], stated[column][0]].append(row["id"])
        ranked = sorted(found.items(), key=lambda item: (-len(item[1]), item[0]))[:_CONFUSIONS]
        return [
            {"column": column, "true": true, "stated": said}
            | {"photos": len(ids), "examples": ids[:_EXAMPLES]}
            for (column, true, said), ids in ranked
        ]

    def is_supported(self, caption: str, row: Row, references: Sequence[str]) -> bool:
        """Whether a caption states just the row's values, in words from the row or references."""
        facts = {c: [row[c]] if _key(row.get(c, "")) else [] for c in self.values}
        if not any(facts.values()) or self.stated(caption, row) != facts:
            return False
        allowed = {word for text in (*row.values(), *references) for word in bare_words(text)}
        of_facts = {w for c in facts for each in self.spellings(row.get(c, "")) for w in _key(each)}
        pairs = zip(bare_words(caption), _key(caption), strict=True)
        return all(word in allowed or key in of_facts for word, key in pairs)


def is_right(caption: str, references: Sequence[str], row: Row, facts: Facts) -> bool:
    """Whether a caption is provably right: it equals a reference, or states its row's values."""
    is_reference = bool(words(caption)) and words(caption) in map(words, references)
    return is_reference or facts.is_supported(caption, row, references)
