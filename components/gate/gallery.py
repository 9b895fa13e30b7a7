"""The photos that a report shows, saved small so that it can be rebuilt without the shards."""

import random
from typing import Any

from captions.photos import thumbnails
from trainer.captioners.served import ServedModel
from trainer.data.records import PhotoShards

PER_GROUP = 8
WITH_ATTENTION = 4
SIDE = 320
EXAMPLE_SIDE = 128  # of the examples of errors, which are many


def choose(rows: list[dict[str, Any]]) -> dict[str, list[dict[str, Any]]]:
    ranked = sorted(rows, key=lambda row: (-row["cider"], row["id"]))
    gains = {row["id"]: row["cider"] - row.get("served_cider", row["cider"]) for row in rows}
    by_gain = sorted(rows, key=lambda row: (gains[row["id"]], row["id"]))
    return {
        "worst": ranked[::-1][:PER_GROUP],
        "worse": [row for row in by_gain if gains[row["id"]] < 0][:PER_GROUP],
        "better": [row for row in by_gain[::-1] if gains[row["id"]] > 0][:PER_GROUP],
        "best": ranked[:PER_GROUP],
        "random": random.Random(0).sample(rows, min(PER_GROUP, len(rows))),
    }


def build(
    rows: list[dict[str, Any]], photos: PhotoShards, wanted: set[str], model: ServedModel | None
) -> dict[str, Any]:
    """Groups of photo ids, a base64 JPEG of those and of `wanted`, and `model`'s attention."""
    groups = choose(rows)
    shown = {row["id"]: row["hash"] for group in groups.values() for row in group}
    images = dict(zip(shown, photos.read(shown.values()), strict=True))
    attention = {}
    if model:
        ids = [row["id"] for row in groups["random"][:WITH_ATTENTION]]
        for name, seen in zip(ids, model.attend([images[name] for name in ids]), strict=True):
            maps = seen.maps.astype(float).round(4).tolist()  # [words, side, side]
            attention[name] = {"words": seen.words, "maps": maps}
    examples = {row["id"]: row["hash"] for row in rows if row["id"] in wanted}
    small = [thumbnails.in_base64(photo, EXAMPLE_SIDE) for photo in photos.read(examples.values())]
    return {
        "groups": {name: [row["id"] for row in group] for name, group in groups.items()},
        "thumbnails": {name: thumbnails.in_base64(image, SIDE) for name, image in images.items()},
        "examples": dict(zip(examples, small, strict=True)),
        "attention": attention,
    }
