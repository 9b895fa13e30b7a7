"""This module makes small JPEG copies of photos, for web pages, reports and remote models."""

import base64
import io

from PIL import Image


def jpeg(photo: bytes, side: int, quality: int = 80) -> bytes:
    """Shrink a photo to a JPEG with no metadata, whose longer side is at most `side` pixels."""
    image, small = Image.open(io.BytesIO(photo)), io.BytesIO()
    image.draft(None, (2 * side, 2 * side))  # a large JPEG is decoded at a fraction of its size
    rgb = image.convert("RGB")
    rgb.thumbnail((side, side))
    rgb.info = {}  # Pillow would keep a comment
    rgb.save(small, "JPEG", quality=quality)
    return small.getvalue()


def in_base64(photo: bytes, side: int) -> str:
    return base64.b64encode(jpeg(photo, side)).decode()
