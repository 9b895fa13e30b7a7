import io
import random
import re
import struct
import zlib
from contextlib import suppress

import numpy as np
import pytest
from PIL import Image, ImageCms, ImageOps

from captions.photos.normalise import (
    PhotoError,
    from_image,
    identity_bytes_of_format_1,
    looks_different_now,
    normalise,
    read_file,
)
from captions.storage.files import LocalFiles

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


def chunk(name, data, damage=0):
    checksum = struct.pack(">I", zlib.crc32(name + data) ^ damage)
    return struct.pack(">I", len(data)) + name + data + checksum


def inks_profile():
    """A CMYK profile by which any ink prints mid-grey."""
    corners = b"\xff\x80\x80" + b"\x89\x80\x80" * 15  # in Lab
    matrix, line = struct.pack(">9i", *[65536, 0, 0, 0] * 2, 65536), bytes(range(256))
    table = b"mft1\0\0\0\0\4\3\2\0" + matrix + line * 4 + corners + line * 3
    header = b"\0\0\0\0\2\0\0\0prtrCMYKLab " + SRGB[24:128]
    body = header + struct.pack(">I4sII", 1, b"A2B0", 144, len(table)) + table
    return struct.pack(">I", len(body) + 4) + body


SRGB = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
# Its red is sRGB's blue, and its blue is sRGB's red.
SWAPPED = SRGB.replace(b"rXYZ", b"....").replace(b"bXYZ", b"rXYZ").replace(b"....", b"bXYZ")
PLAIN = {
    "sRGB": saved(noise(), "JPEG", icc_profile=SRGB),
    "a damaged profile": saved(noise(), "JPEG", icc_profile=SWAPPED[:200]),
    "a profile for other channels": saved(noise("L"), "JPEG", icc_profile=SWAPPED),
    "damaged EXIF": saved(noise(), "PNG", exif=b"Exif\0\0nonsense"),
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
    assert normalise(PLAIN[name]) == PLAIN[name] == identity_bytes_of_format_1(PLAIN[name])
    assert not looks_different_now(PLAIN[name])


@pytest.mark.parametrize("name", CONVERTED)
def test_other_photos_become_plain_and_look_the_same(name):
    data, colour = CONVERTED[name]
    result = normalise(data)
    assert result != data
    assert np.abs(pixels_of(result) - colour).max() <= 3
    assert normalise(result) == result == normalise(data)
    assert identity_bytes_of_format_1(data) == result and not looks_different_now(data)


@pytest.mark.parametrize(
    ("mode", "kind"),
    [
        *(("RGB", kind) for kind in ("JPEG", "PNG", "WEBP", "TIFF", "HEIF")),
        ("RGBA", "PNG"),
        ("P", "PNG"),
    ],
)
def test_a_colour_profile_is_applied_and_the_photo_keeps_its_identity(mode, kind):
    image = flat("RGB", ORANGE).quantize().convert(mode)
    data = saved(image, kind, icc_profile=SWAPPED)
    for result in (normalise(data), from_image(Image.open(io.BytesIO(data)))):
        assert np.abs(pixels_of(result) - ORANGE[::-1]).max() <= 3
        assert normalise(result) == result
    assert np.abs(pixels_of(identity_bytes_of_format_1(data)) - ORANGE).max() <= 3
    assert looks_different_now(data)


def padded(profile, megabytes):
    body = profile[4:] + random.Random(0).randbytes(megabytes * 2**20)
    return struct.pack(">I", len(body) + 4) + body


def test_a_colour_profile_over_1_mb_is_applied():
    data = saved(flat("RGB", ORANGE), "PNG", icc_profile=padded(SWAPPED, 2))
    assert np.abs(pixels_of(normalise(data)) - ORANGE[::-1]).max() <= 3


JPEGS = {
    "baseline": PLAIN["jpeg"],
    "progressive": PLAIN["progressive"],
    "grey": PLAIN["grey jpeg"],
    "restarts": saved(noise(), "JPEG", restart_marker_blocks=2),
    "flat": saved(flat("RGB", ORANGE).resize((64, 64)), "JPEG", optimize=True),
    "cmyk": saved(noise("CMYK"), "JPEG", progressive=True),
    "turned": turned("JPEG"),
}


@pytest.mark.parametrize("name", JPEGS)
def test_a_jpeg_may_lack_its_end_marker_but_no_picture_data(name):
    whole = JPEGS[name]
    clean = normalise(whole)
    assert normalise(whole[:-2]) == normalise(whole[:-1]) == clean
    markers = [found.start() for found in re.finditer(rb"\xff[^\0]", whole[:-2])]
    near = {end + shift for end in [*markers, len(whole) - 8] for shift in range(-2, 6)}
    for end in sorted(near | set(range(1, len(whole) - 2, 37))):
        with suppress(PhotoError):  # the last byte or two may hold nothing that shows
            result = normalise(whole[: max(end, 0)])
            assert end >= len(whole) - 4 and (pixels_of(result) == pixels_of(clean)).all(), end


def test_inks_are_shown_as_their_profile_says():
    pixels = pixels_of(
        normalise(saved(flat("CMYK", (128, 0, 0, 0)), "TIFF", icc_profile=inks_profile()))
    )
    assert np.ptp(pixels) <= 2 and 40 < pixels.mean() < 220


@pytest.mark.parametrize(("ink", "ground"), [("white", 96), ("#f8f8f8", 96), ("silver", 255)])
def test_white_artwork_is_laid_on_grey(ink, ground):
    image = flat("RGBA", (0, 0, 0, 0))
    image.paste(ink, (0, 0, 8, 8))
    data = saved(image, "PNG")
    pixels = pixels_of(normalise(data))
    assert (pixels[0, 0, 0], pixels[0, -1, 0]) == (image.getpixel((0, 0))[0], ground)
    assert looks_different_now(data) == (ground != 255)


@pytest.mark.parametrize("bits", [10, 12, 14, 16])
@pytest.mark.parametrize("channels", [1, 3])
def test_fewer_bits_in_a_16_bit_file_fill_the_range(bits, channels):
    header = struct.pack(">IIBBBBB", 2, 1, 16, channels - 1, 0, 0, 0)
    row = b"\0" + np.repeat([0, 2**bits - 1], channels).astype(">u2").tobytes()
    parts = (b"IHDR", header), (b"IDAT", zlib.compress(row)), (b"IEND", b"")
    data = PLAIN["png"][:8] + b"".join(chunk(*part) for part in parts)
    assert pixels_of(normalise(data)).tolist() == [[[0] * 3, [255] * 3]]
    assert looks_different_now(data) == (bits < 16)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_every_orientation(orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    data = saved(noise(), "PNG", exif=exif)
    upright = ImageOps.exif_transpose(Image.open(io.BytesIO(data)))
    assert (pixels_of(normalise(data)) == np.asarray(upright)).all()


def test_damaged_metadata_is_not_a_damaged_photo():
    # Turned, with text where the resolution should be a fraction.
    tags = struct.pack("<HHHIIHHI4sI", 2, 0x0112, 3, 1, 6, 0x011A, 2, 4, b"odd\0", 0)
    odd = saved(noise(), "JPEG", exif=b"Exif\0\0II*\0\x08\0\0\0" + tags)
    assert pixels_of(normalise(odd)).shape == (56, 40, 3)
    assert identity_bytes_of_format_1(odd) == normalise(odd)
    png, jpeg = PLAIN["png"], PLAIN["jpeg"]
    for part in (
        chunk(b"tEXt", b"a\0b", 1),
        chunk(b"zTXt", b"a\0\0" + zlib.compress(bytes(2 * 10**7))),
    ):
        assert normalise(png[:33] + part + png[33:]) == png
    cut_short = jpeg[:2] + b"\xff\xe2\0\x0eICC_PROFILE\0" + jpeg[2:]
    assert (pixels_of(normalise(cut_short)) == pixels_of(jpeg)).all()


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
    frayed += [data[:-2] for data in JPEGS.values()]
    frayed += [saved(noise(), "PNG", icc_profile=padded(SRGB, size)) for size in (2, 12)]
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
        (b"<html>Not found <svg></svg></html>", "not a photo, but a text file"),
        ("BMW, café\r\n".encode() * 200, "not a photo, but a text file"),  # starts as a BMP does
        ("a shoe".encode("utf-16"), "not a photo, but a text file"),
        (b'<?xml version="1.0"?>\n<svg width="1"/>', "not a photo, but an SVG drawing"),
        (b"%PDF-1.7\n\0\1", "not a photo, but a PDF"),
        (bytes(100) + PLAIN["jpeg"][100:], "damaged, or in none of the formats"),
        (PLAIN["jpeg"][:3], "damaged"),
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
