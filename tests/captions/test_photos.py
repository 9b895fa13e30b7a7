import io
import struct
import zlib

import numpy as np
import pytest
from PIL import Image

from captions.files import LocalFiles
from captions.photos.normalise import PhotoError, normalise, read_file

ORANGE = (200, 120, 40)


def saved(image, kind, **options):
    output = io.BytesIO()
    image.save(output, kind, **options)
    return output.getvalue()


def flat(mode, colour):
    return Image.new(mode, (16, 8), colour)


def noise(mode="RGB"):
    pixels = np.random.RandomState(0).randint(256, size=(40, 56, 3), dtype=np.uint8)
    return Image.fromarray(pixels).convert(mode)


def pixels_of(data):
    return np.asarray(Image.open(io.BytesIO(data)).convert("RGB")).astype(int)


def turned(kind):
    """Stored on its side, with the white half on the left; upright, that half is on top."""
    image = flat("RGB", "black")
    image.paste("white", (0, 0, 8, 8))
    exif = Image.Exif()
    exif[0x0112] = 6
    return saved(image, kind, exif=exif.tobytes())


def png_claiming(width, height):
    data = saved(flat("RGB", ORANGE), "PNG")
    header = b"IHDR" + struct.pack(">II", width, height) + data[24:29]
    return data[:12] + header + struct.pack(">I", zlib.crc32(header)) + data[33:]


PLAIN = {
    "jpeg": saved(noise(), "JPEG"),
    "progressive": saved(noise(), "JPEG", progressive=True),
    "jpeg with a trailer": saved(noise(), "JPEG") + b"more",
    "grey jpeg": saved(noise("L"), "JPEG"),
    "png": saved(noise(), "PNG"),
    "grey png": saved(noise("L"), "PNG"),
}
CONVERTED = {
    "cmyk": (saved(flat("RGB", ORANGE).convert("CMYK"), "JPEG"), ORANGE),
    "palette": (saved(flat("RGB", ORANGE).quantize(), "PNG"), ORANGE),
    "clear": (saved(flat("RGBA", (0, 0, 0, 0)), "PNG"), (255, 255, 255)),
    "half clear": (saved(flat("LA", (0, 128)), "PNG"), (127, 127, 127)),
    "clear colour": (saved(flat("RGB", ORANGE), "PNG", transparency=ORANGE), (255, 255, 255)),
    "16-bit": (saved(flat("I;16", 100 * 257), "PNG"), (100, 100, 100)),
    "1-bit": (saved(flat("1", 1), "PNG"), (255, 255, 255)),
    **{
        kind: (saved(flat("RGB", ORANGE), kind), ORANGE)
        for kind in ("WEBP", "GIF", "BMP", "TIFF", "HEIF")
    },
}


@pytest.mark.parametrize("name", PLAIN)
def test_plain_photos_pass_untouched(name):
    assert normalise(PLAIN[name]) == PLAIN[name]


@pytest.mark.parametrize("name", CONVERTED)
def test_other_photos_become_plain_and_look_the_same(name):
    data, colour = CONVERTED[name]
    result = normalise(data)
    assert result != data
    assert np.abs(pixels_of(result) - colour).max() <= 3
    assert normalise(result) == result == normalise(data)


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "TIFF", "HEIF"])
def test_a_phones_rotation_is_applied_once(kind):
    result = normalise(turned(kind))
    pixels = pixels_of(result)
    assert pixels.shape == (16, 8, 3)
    assert pixels[:7].min() > 230 and pixels[9:].max() < 25
    assert normalise(result) == result


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("WEBP", {"lossless": True}),
        ("WEBP", {"lossless": True, "icc_profile": b"odd"}),
        ("WEBP", {"lossless": True, "save_all": True, "append_images": [noise("L")]}),
        ("HEIF", {"quality": -1, "chroma": 444, "matrix_coefficients": 0}),
    ],
)
def test_what_is_lossless_stays_so_except_in_a_home_from_0_1(kind, options):
    data = saved(noise(), kind, **options)
    assert (pixels_of(normalise(data)) == np.asarray(noise())).all()
    assert normalise(data, keep_lossless=False).startswith(b"\xff\xd8")
    assert normalise(saved(noise(), kind)).startswith(b"\xff\xd8")


def test_a_lack_of_memory_is_not_blamed_on_the_photo(monkeypatch):
    def exhausted(*arguments, **options):
        raise MemoryError

    monkeypatch.setattr(Image, "open", exhausted)
    with pytest.raises(MemoryError):
        normalise(PLAIN["png"])


def test_tensorflow_reads_every_result_as_pillow_does():
    import tensorflow as tf

    # Pillow reads these without complaint, but TensorFlow would not.
    jpeg = PLAIN["jpeg"]
    frayed = [jpeg[:-20] + b"\xff\xe5" + jpeg[-18:], jpeg[:-2] + bytes(20), PLAIN["png"][:-2]]
    converted = [data for data, _ in CONVERTED.values()]
    for data in [*PLAIN.values(), *converted, *frayed, turned("JPEG")]:
        result = normalise(data)
        if result.startswith(b"\x89PNG"):
            decoded = tf.io.decode_png(result, channels=3)
        else:
            decoded = tf.io.decode_jpeg(result, channels=3, dct_method="INTEGER_ACCURATE")
        assert np.abs(decoded.numpy() - pixels_of(result)).max() <= 1


@pytest.mark.parametrize(
    ("data", "reason"),
    [
        (b"", "empty"),
        (b"<html>Not found</html>", "none of the formats"),
        *((PLAIN[name][:-200], "truncated") for name in ("jpeg", "progressive", "png")),
        (PLAIN["png"][:-16] + bytes(4) + PLAIN["png"][-12:], "damaged"),  # only its checksum
        (png_claiming(14_000, 12_500), "limit of 170,000,000 pixels"),
        (png_claiming(90_000, 90_000), "limit of 170,000,000 pixels"),
    ],
    ids=lambda value: str(len(value)),
)
def test_a_bad_photo_is_refused_with_its_reason(data, reason):
    with pytest.raises(PhotoError, match=reason):
        normalise(data)


def test_a_file_is_refused_before_it_is_read(tmp_path):
    class Unread(LocalFiles):
        read = None

    with (tmp_path / "huge.jpg").open("wb") as file:
        file.truncate(200_000_001)
    for name, reason in (("huge.jpg", "limit of 200 MB"), ("gone.jpg", "missing")):
        with pytest.raises(PhotoError, match=reason):
            read_file(str(tmp_path / name), Unread())
