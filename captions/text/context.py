"""This module turns the table columns given with a photo, such as brand, into model input."""

from collections.abc import Mapping, Sequence
from statistics import fmean

import numpy as np

Context = Mapping[str, str]

NO_TOKEN = -1  # pads a context's ids


def as_text(context: Context) -> str:
    lines = (f"{' '.join(name.split())}: {value}" for name, value in context.items())
    return "".join("\n" + line.rstrip(" ") for line in lines)


def padded(ids: Sequence[Sequence[int]]) -> np.ndarray:
    longest = max(map(len, ids))
    return np.array([[*each, *[NO_TOKEN] * (longest - len(each))] for each in ids], np.int32)


def template(columns: Sequence[str], examples: Sequence[tuple[str, Context]]) -> list[str]:
    """Return the columns whose values the captions state, in their usual order in a caption."""
    places: dict[str, list[int]] = {name: [] for name in columns}
    for caption, row in examples:
        for name in columns:
            if row[name] and (place := caption.lower().find(row[name].lower())) >= 0:
                places[name].append(place)
    return sorted(filter(places.get, columns), key=lambda name: fmean(places[name]))
