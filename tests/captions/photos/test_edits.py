import io
import itertools
import random

import pytest
from PIL import Image

from captions.photos import edits
from captions.synthetic import draw_scene
from tests.captions.photos.edits import EDITS, edited
from tests.needs import shared_data


@pytest.fixture(scope="module")
def shoes():
    """Neighbours by number are often one shoe in several colours."""
    return [path.read_bytes() for path in sorted((shared_data("shoes") / "photos").iterdir())[:30]]


@pytest.mark.parametrize("edit", EDITS)
def test_an_edited_copy_is_found_whichever_comes_first(shoes, edit):
    draw = random.Random(0)
    for photo in shoes[:8]:
        pair = [edits.thumbnail(each) for each in (photo, edited(photo, EDITS[edit], draw))]
        assert edits.is_edit(*pair) and edits.is_edit(*pair[::-1])


def test_like_products_are_not_copies(shoes):
    assert not any(edits.is_edit(*pair) for pair in itertools.pairwise(map(edits.thumbnail, shoes)))


def test_the_same_photo_in_another_colour_is_not_a_copy(shoes):
    for photo in shoes[:8]:
        original = edits.thumbnail(photo)
        red, green, blue = original.split()
        tinted = Image.merge(
            "RGB", (red.point(lambda level: 110 + level * 145 // 255), green, blue)
        )
        assert not edits.is_edit(original, tinted)


def test_photos_with_too_little_detail_are_never_copies():
    assert edits.thumbnail(draw_scene(0).jpeg) is None
    Image.new("RGB", (300, 200), "grey").save(plain := io.BytesIO(), "PNG")
    assert not edits.is_edit(*[edits.thumbnail(plain.getvalue())] * 2)
