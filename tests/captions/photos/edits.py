"""Copies of a photo as people make them: cropped, mirrored or watermarked."""

import io
import random
from collections.abc import Callable

from PIL import Image, ImageDraw, ImageFont, ImageOps

Edit = Callable[[Image.Image, random.Random], Image.Image]


def cropped(image: Image.Image, draw: random.Random) -> Image.Image:
    border = (round(draw.uniform(0, 0.15) * side) for side in 2 * image.size)
    return ImageOps.crop(image, tuple(border))  # type: ignore[arg-type]


def watermarked(image: Image.Image, draw: random.Random) -> Image.Image:
    """Across the middle, or in a corner."""
    layer, (width, height) = Image.new("RGBA", image.size), image.size
    size, place, anchor = draw.choice([(0.11, (0.5, 0.5), "mm"), (0.07, (0.97, 0.97), "rs")])
    ImageDraw.Draw(layer).text(
        (place[0] * width, place[1] * height),
        "Example Archive",
        (*draw.choice([(255, 255, 255), (128, 128, 128)]), draw.randint(100, 255)),
        ImageFont.load_default(size * width),
        anchor,
    )
    return Image.alpha_composite(image.convert("RGBA"), layer)


EDITS: dict[str, Edit] = {
    "cropped": cropped,
    "mirrored": lambda image, draw: ImageOps.mirror(image),
    "watermarked": watermarked,
}


def edited(photo: bytes, edit: Edit, draw: random.Random) -> bytes:
    image, saved = edit(Image.open(io.BytesIO(photo)).convert("RGB"), draw), io.BytesIO()
    image = ImageOps.scale(image.convert("RGB"), draw.uniform(0.8, 1))
    image.save(saved, "JPEG", quality=draw.randint(70, 92))
    return saved.getvalue()
