"""This module draws synthetic scenes: small images of coloured shapes, with true captions."""

import io
import json
import random
from dataclasses import dataclass
from pathlib import Path

from PIL import Image, ImageDraw

from captions.storage import atomic

SIZE = 64
COLOURS = {
    "red": (220, 45, 45),
    "green": (45, 190, 60),
    "blue": (50, 80, 230),
    "yellow": (230, 210, 45),
}
SHAPES = ("circle", "square", "triangle")
CAPTIONS_PER_SCENE = 5

_OVERSAMPLING = 4  # Pillow draws jagged edges, so draw large and shrink
_SIDES = {"left": 0.25, "right": 0.75}
# A scene's index modulo 20 gives its split: 70% train, 15% eval, 15% test.
_SPLITS = {3: "eval", 9: "eval", 16: "eval", 6: "test", 13: "test", 19: "test"}
_SPLIT_PERIOD = 20

_ONE_SHAPE = (
    "a {it} on the {side}",
    "a {it} on the {side} side",
    "there is a {it} on the {side}",
    "a single {it} on the {side}",
    "a {it} on the {side} of the picture",
    "the picture shows a {it} on the {side}",
)
_TWO_SHAPES = (
    "a {left} to the left of a {right}",
    "a {right} to the right of a {left}",
    "a {left} and a {right}",
    "a {left} next to a {right}",
    "there is a {left} to the left of a {right}",
    "a {left} on the left and a {right} on the right",
)


@dataclass(frozen=True)
class SceneObject:
    colour: str
    shape: str
    centre: tuple[float, float]  # x and y, as fractions of the picture from its top left

    @property
    def side(self) -> str:
        return "left" if self.centre[0] < 0.5 else "right"

    def __str__(self) -> str:
        return f"{self.colour} {self.shape}"


@dataclass(frozen=True)
class Scene:
    jpeg: bytes
    captions: list[str]
    every_caption: list[str]  # `captions`, and the other true wordings
    objects: list[SceneObject]  # from left to right; two never share a colour or a shape
    labels: dict[str, str]


def draw_scene(index: int, seed: int = 0) -> Scene:
    name = f"synthetic scene {index}, seed {seed}"
    generator = random.Random(name)
    sides = generator.choice([["left"], ["right"], ["left", "right"], ["left", "right"]])
    colours, shapes = generator.sample(list(COLOURS), 2), generator.sample(SHAPES, 2)
    objects = [
        SceneObject(
            colour,
            shape,
            (_SIDES[side] + generator.uniform(-0.04, 0.04), generator.uniform(0.25, 0.75)),
        )
        for side, colour, shape in zip(sides, colours, shapes, strict=False)
    ]

    picture = Image.new("RGB", (SIZE * _OVERSAMPLING,) * 2, (generator.randint(15, 60),) * 3)
    for item in objects:
        _draw(picture, item, generator)
    jpeg = io.BytesIO()
    # The comment says what this is, and makes sure that no two scenes have the same bytes.
    picture.reduce(_OVERSAMPLING).save(jpeg, "JPEG", quality=92, subsampling=0, comment=name)

    first, last = objects[0], objects[-1]
    templates = _ONE_SHAPE if len(objects) == 1 else _TWO_SHAPES
    captions = [
        template.format(it=first, side=first.side, left=first, right=last)
        for template in generator.sample(templates, len(templates))
    ]
    labels = {"shapes": "one" if len(objects) == 1 else "two"}
    return Scene(jpeg.getvalue(), captions[:CAPTIONS_PER_SCENE], captions, objects, labels)


def split_of(index: int) -> str:
    return _SPLITS.get(index % _SPLIT_PERIOD, "train")


def write_scenes(
    folder: str | Path, count: int, start: int = 0, seed: int = 0, with_splits: bool = True
) -> None:
    """Put `count` scenes, numbered from `start`, in the folder and list them in metadata.jsonl.

    Other scenes there are kept, and a file that would not change is not touched.
    """
    metadata = Path(folder) / "metadata.jsonl"
    listed = metadata.read_text(encoding="utf-8").splitlines() if metadata.exists() else []
    lines = {json.loads(line)["file_name"]: line for line in listed if line}
    for index in range(start, start + count):
        scene, name = draw_scene(index, seed), f"scene-{index:06d}.jpg"
        atomic.write_if_changed(metadata.with_name(name), scene.jpeg)
        split = {"split": split_of(index)} if with_splits else {}
        row = {"file_name": name, "caption": scene.captions, **split, **scene.labels}
        # A held-out scene lists every true wording, so that no true caption needs a review. A row
        # that an earlier release wrote is left unchanged, or its home would train again.
        if split != {"split": "train"} and lines.get(name) != json.dumps(row):
            row["caption"] = scene.every_caption
        lines[name] = json.dumps(row)
    text = "".join(f"{lines[name]}\n" for name in sorted(lines))
    atomic.write_if_changed(metadata, text.encode())


def _draw(picture: Image.Image, item: SceneObject, generator: random.Random) -> None:
    x, y = (fraction * picture.width for fraction in item.centre)
    radius = generator.uniform(0.14, 0.17) * picture.width
    fill = tuple(level + generator.randint(-15, 15) for level in COLOURS[item.colour])
    draw = ImageDraw.Draw(picture)
    if item.shape == "circle":
        draw.circle((x, y), radius, fill)
    elif item.shape == "square":
        half = 0.9 * radius
        draw.rectangle((x - half, y - half, x + half, y + half), fill)
    else:
        draw.polygon([(x, y - radius), (x + radius, y + radius), (x - radius, y + radius)], fill)
