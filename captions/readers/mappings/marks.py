"""This module recognises the columns that showtell adds to a table to say who wrote a caption."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from captions.readers.mappings.values import Marked
from captions.records import DRAFT, MODEL, PERSON

PREFIX = "showtell_"  # goes before a name that the user's table already has
# In showtell's output, `person` may be a draft that a person accepted or edited.
_SOURCES = {"model": MODEL, "person": DRAFT}
# These columns hold a model's extra captions: for a row's other photos, --n-best or a backfill.
FURTHER = re.compile(rf"({PREFIX})*photo_\d+_caption|(captions|model)(\..*)?")


def our_columns(values: Mapping[str, Sequence[Any]]) -> dict[str, str]:
    """Map each caption column that showtell added to the column that names its author, or to "".

    `values` is a sample of each column's cells that are not empty.
    """

    def named(name: str) -> list[str]:
        """Return the columns called `name`, `showtell_name` and so on, the last added first."""
        found = (each for each in values if re.fullmatch(f"({PREFIX})*{name}", each.lower()))
        return sorted(found, key=len, reverse=True)

    def held(column: str) -> set[str]:
        return {str(value).strip().lower() for value in values[column]}

    decisions = [c for c in named("decision") if held(c) and held(c) <= {"publish", "review"}]
    if decisions or "log_prob" in values:
        sources = [column for column in named("source") if held(column) & _SOURCES.keys()]
        if not sources and ("log_prob" in values or named("confidence")):
            sources = [""]  # earlier releases wrote no source
    else:  # `source` is a common name, so its values must leave no doubt
        sources = [c for c in named("source") if {"model"} <= held(c) <= _SOURCES.keys()]
    return dict(zip(named("caption"), sources[: len(decisions) or None], strict=False))


def source_of(row: Mapping[str, Any], column: str) -> str:
    """Return who wrote a row's caption, according to `column`. An empty cell means a person."""
    if column:
        return _SOURCES.get(str(row.get(column)).strip().lower(), PERSON)
    return DRAFT if str(row.get("log_prob")) in ("0", "0.0") else MODEL


def column_for(position: int, name: str) -> str:
    """Return the output column for a row's nth photo: `caption`, then `photo_2_caption`, etc."""
    return f"photo_{position + 1}_{name}" if position else name


def of_further_photo(row: Mapping[str, Any], position: int) -> str | Marked:
    text = str(row.get(column_for(position, "caption")) or "")
    source = source_of(row, column_for(position, "source"))
    return text if source == PERSON else Marked(text, source)
