"""Compute the report's breakdowns from the Evaluator's per-photo rows and the training curve."""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from statistics import fmean
from typing import Any, NamedTuple

from captions.text.tokenizer import tokenize

LENGTH_BANDS = 5
MAX_LABELS = 8
MAX_LABEL_VALUES = 12
MAX_REPEATED = 10

Row = dict[str, Any]


class Truncated(NamedTuple):
    """The first items of a list, and the number of items left out."""

    shown: list[Any]
    hidden: int


class Slice(NamedTuple):
    name: str
    photos: int
    cider: float
    served_cider: float | None


def cut(items: Sequence[Any], most: int) -> Truncated:
    return Truncated(list(items[:most]), max(0, len(items) - most))


def by_length(rows: list[Row]) -> list[Slice]:
    lengths = [round(fmean(len(tokenize(text)) for text in row["references"])) for row in rows]
    ordered = sorted(lengths)
    bands = defaultdict(list)
    band_of = {n: ordered.index(n) * LENGTH_BANDS // len(rows) for n in set(lengths)}
    for length, row in zip(lengths, rows, strict=True):
        bands[band_of[length]].append(row)
    slices = []
    for band, members in sorted(bands.items()):
        inside = sorted(length for length in band_of if band_of[length] == band)
        span = f"{inside[0]} to {inside[-1]}" if len(inside) > 1 else f"{inside[0]}"
        slices.append(_slice(f"{span} words", members))
    return slices


def by_label(rows: list[Row]) -> Truncated:
    groups: dict[str, dict[str, list[Row]]] = defaultdict(lambda: defaultdict(list))
    for row in rows:
        for label, value in row["labels"].items():
            if value.strip():
                groups[label][value].append(row)
    # Skip a label that differs for every photo, such as a URL, because it groups nothing.
    useful = [label for label, values in groups.items() if max(map(len, values.values())) > 1]
    blank = {
        label: [row for row in rows if not row["labels"].get(label, "").strip()] for label in useful
    }
    sizes = {label: len(groups[label]) + bool(blank[label]) for label in useful}
    useful.sort(key=lambda label: (sizes[label] == 1, sizes[label], label))
    tables = []
    for label in useful[:MAX_LABELS]:
        slices = [_slice(value, members) for value, members in groups[label].items()]
        slices.sort(key=lambda each: (-each.photos, each.name))
        shown, hidden = cut(slices, MAX_LABEL_VALUES)
        shown += [_slice("", blank[label])] if blank[label] else []
        tables.append((label, Truncated(shown, hidden)))
    return Truncated(tables, len(groups) - len(tables))


def variety(rows: list[Row]) -> dict[str, Any]:
    counts = Counter(row["caption"] for row in rows)
    taught = {row["caption"] for row in rows if row["in_training"]}
    repeated = [(text, n, text in taught) for text, n in counts.most_common() if n > 1]
    return {
        "distinct": len(counts),
        "novel": fmean(not row["in_training"] for row in rows),
        "words": len({word for text in counts for word in tokenize(text)}),
        "repeated": cut(repeated, MAX_REPEATED),
    }


def confidence_format(rows: list[Row], threshold: float | None) -> str:
    """Return a format with enough decimals that no confidence rounds up to the threshold."""
    limit = threshold or 0
    lower = [each for row in rows if (each := row.get("confidence")) and each < limit]
    nearest = max(lower, default=-1)
    return f".{next((n for n in range(4, 17) if round(nearest, n) < round(limit, n)), 17)}f"


def best_step(curve: list[Row], metric: str) -> int | None:
    """Return the training step with the best `metric` on eval, or None if there is none."""
    key, sign = ("eval_loss", -1) if metric == "loss" else (metric, 1)
    best = max(
        (point for point in curve if math.isfinite(point[key])),
        key=lambda point: (sign * point[key], -point["phase_number"], point["step"]),
        default=None,
    )
    return best["step"] if best else None


def _slice(name: str, rows: list[Row]) -> Slice:
    served = fmean(row["served_cider"] for row in rows) if "served_cider" in rows[0] else None
    return Slice(name, len(rows), fmean(row["cider"] for row in rows), served)
