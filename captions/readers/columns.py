"""This module validates the table columns that a model is given, or that captions must state."""

import difflib
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from numbers import Real

from captions.errors import InputError
from captions.limits import MAX_CONTEXT_BYTES
from captions.metrics.facts import Facts, states, words
from captions.records import Photo
from captions.settings import DataSettings
from captions.text.tokenizer import clean

_SAMPLE = 2000  # photos
OFTEN = 0.5  # of the photos


def require_columns(wanted: Sequence[str], present: Collection[str], place: str, why: str) -> None:
    """Raise InputError if a wanted column is absent. `why` opens the error: "The model reads"."""
    for name in wanted:
        if name not in present:
            nearest = difflib.get_close_matches(name, present, 8, cutoff=0)
            others = f"It has {', '.join(nearest)}." if nearest else "It has no other columns."
            raise InputError(
                f"{why} the column {name!r}, which {place} lacks. {others} Correct the name, or "
                "add the column."
            )


def context_of(row: Mapping[str, str], columns: Sequence[str], place: str) -> dict[str, str]:
    context = {name: " ".join(clean(row.get(name, "")).split()) for name in columns}
    for name, value in context.items():
        if len(value.encode()) > MAX_CONTEXT_BYTES:
            raise InputError(
                f"The {name} of {place} is longer than the limit of {MAX_CONTEXT_BYTES} "
                "bytes for a context value. Shorten it."
            )
    return context


def known_context(given: Mapping[str, object], columns: Sequence[str]) -> dict[str, str]:
    """Return a photo's `given` column values as text. Raise for a name not in `columns`."""
    for name, value in given.items():
        if not columns:
            raise InputError(
                f"This model takes no context, so it cannot use {name!r:.60}. To give a model "
                "column values beside each photo, train it with data.context."
            )
        if name not in columns:
            raise InputError(
                f"This model has no column {name!r:.60}. It takes {', '.join(columns)}."
            )
        if isinstance(value, bool) or not isinstance(value, str | Real | None):
            raise InputError(f"The context's {name} must be text, not {value!r:.60}.")
    return {name: _text(value) for name, value in given.items()}


def _text(value: object) -> str:
    """Return a cell's value as text, undoing pandas' NaN for an empty cell and 9.0 for 9."""
    if isinstance(value, str):
        return value
    return "" if value is None or value != value else str(value).removesuffix(".0")


def given_context(
    given: Mapping[str, object], columns: Sequence[str], how: str, place: str = "the context"
) -> dict[str, str]:
    """Return a photo's `given` value for each of the `columns`, or raise if one is missing.

    `how` is a format string with which the error shows the user how to give a column's value.
    """
    known = known_context(given, columns)
    if missing := [name for name in columns if name not in given]:
        raise InputError(
            f"This model needs the context {', '.join(missing)} (column values) with each photo. "
            f"Give {how.format(missing[0])}, with an empty value if it is not known."
        )
    return context_of(known, columns, place)


def checked(photos: Sequence[Photo], settings: DataSettings) -> list[Photo]:
    """Check the table columns that the model reads (data.context) or must state (data.facts)."""
    if not (photos and (settings.context or settings.facts)):
        return list(photos)
    present = {name for photo in photos for name in photo.labels}
    for setting in ("context", "facts"):
        if settings.caption_column in (names := getattr(settings, setting)):
            raise InputError(
                f"data.{setting} names {settings.caption_column!r}, which is the caption itself. "
                f"Remove it from data.{setting}."
            )
        place = f"{settings.path} (apart from its photo, caption, id and split columns)"
        require_columns(names, present, place, f"data.{setting} names")
    for name in settings.context:
        if _is_the_caption(name, _sample(photos)):
            raise InputError(
                f"data.context names {name!r}, which holds the caption itself. The model would "
                "learn to copy it, but new photos have no caption. Remove it from data.context."
            )
    return [
        replace(one, labels=one.labels | context_of(one.labels, settings.context, one.id))
        for one in photos
    ]


def in_captions(photos: Sequence[Photo]) -> dict[str, float]:
    """Return, by column, the share of photos whose captions state its value, highest first."""
    sample, counts = _sample(photos), Counter[str]()
    for photo in sample:
        for name, value in photo.labels.items():
            counts[name] += any(states(caption, value) for caption in photo.captions)
    return {name: count / len(sample) for name, count in counts.most_common()}


def unstated_facts(photos: Sequence[Photo], settings: DataSettings) -> list[str]:
    """Return a warning for each column of `data.facts` that most captions do not state."""
    sample, warnings = _sample(photos), []
    spellings = Facts({}, settings.equal_values).spellings
    for name in settings.facts:
        filled = [photo for photo in sample if words(photo.labels.get(name, ""))]
        lacking = [
            photo
            for photo in filled
            if not any(states(c, v) for c in photo.captions for v in spellings(photo.labels[name]))
        ]
        if len(lacking) > OFTEN * len(filled):
            value, caption = lacking[0].labels[name], lacking[0].captions[0]
            warnings.append(
                f"data.facts: {len(lacking) / len(filled):.0%} of the captions do not state their "
                f"row's {name}. For example, {value!r:.60} is not in {caption!r:.100}. A caption "
                "that lacks a fact counts as wrong. List the captions' words for each value in "
                f"data.equal_values, or remove {name} from data.facts."
            )
    return warnings


def worth_trying(photos: Sequence[Photo]) -> list[str]:
    shares = in_captions(photos)
    return [n for n in shares if shares[n] >= OFTEN and not _is_the_caption(n, _sample(photos))]


def _is_the_caption(name: str, photos: Sequence[Photo]) -> bool:
    filled = [photo for photo in photos if words(photo.labels.get(name, ""))]
    same = sum(any(states(p.labels[name], caption) for caption in p.captions) for p in filled)
    return same > OFTEN * len(filled)


def _sample(photos: Sequence[Photo]) -> Sequence[Photo]:
    return photos[:: len(photos) // _SAMPLE + 1]
