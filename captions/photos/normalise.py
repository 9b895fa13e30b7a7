"""This module converts any photo to JPEG or PNG bytes that TensorFlow and Pillow decode alike."""

import hashlib
import io
import re
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from PIL import Image, ImageOps, UnidentifiedImageError

from captions.errors import InputError
from captions.image_formats import FORMATS
from captions.limits import MAX_PHOTO_BYTES, MAX_PIXELS
from captions.photos import appearance, embedded
from captions.records import PHOTO_SUFFIXES
from captions.storage.files import Files

__all__ = ["PHOTO_SUFFIXES", "PhotoError", "from_image", "normalise", "read_file"]

_LOSSY = {"JPEG", "MPO", "WEBP", "AVIF", "HEIF"}
_RGB_CODED = re.compile(rb"colrnclx....\0\0", re.DOTALL)  # marks a lossless AVIF or HEIC
_PNG_END = b"\0\0\0\0IEND\xaeB`\x82"
_JPEG_MARKER = re.compile(rb"\xff[^\x00\xd0-\xd7\xff]")  # not a data byte, restart or padding
_END_OF_IMAGE, _START_OF_SCAN = 0xD9, 0xDA
_BETWEEN_SCANS = (_START_OF_SCAN, 0xC4, 0xDD)  # also Huffman tables and restart intervals
# JPEG data with every restart marker. A decoder reads it only if the image before it is incomplete.
_FILLER = b"".join(bytes([*range(254, 0, -1), 0xFF, marker]) for marker in range(0xD0, 0xD8))
_NOT_PHOTOS = {  # how each kind of file starts
    "an SVG drawing": rb"(\xef\xbb\xbf)?\s*(?!<!?(?i:doctype )?(?i:html))(?=<).*<svg",
    "a PDF document": rb"%PDF-",
    "a text file": rb"\xff\xfe|\xfe\xff|(?!\xff|\x89PNG|GIF8|RIFF)[^\0-\x08\x0e-\x1f]+\Z",
}
_MOST_PARTS = 100_000  # the most chunks or segments of one file that are searched for metadata
_TOO_MANY_PIXELS = f"it has more than the limit of {MAX_PIXELS:,} pixels"


class PhotoError(InputError):
    """One photo cannot be used. The message is the reason, to be shown after the photo's name."""


def read_file(path: str, files: Files) -> bytes:
    try:
        if embedded.position(path):
            return embedded.read(path, files)
        info = files.stat(path)
        if info is None:
            raise PhotoError("the file is missing")
        _check_size(info.size)
        return files.read(path)
    except OSError as error:
        raise PhotoError(f"the file cannot be read: {error.strerror or error}") from None


def normalise(data: bytes, keep_lossless: bool = True) -> bytes:
    """Return an intact, plain JPEG or PNG unchanged. Convert any other photo to upright sRGB.

    Without `keep_lossless`, lossless WebP and AVIF become JPEG, not PNG, as in release 0.1.
    """
    data = _with_end_marker(data)
    try:
        return _prepared(data, keep_lossless, _pixels)
    except PhotoError:
        if len(data) > MAX_PHOTO_BYTES or (bare := _without_metadata(data)) == data:
            raise
        return _prepared(bare, keep_lossless, _pixels)


def identity_bytes_of_format_1(data: bytes) -> bytes:
    """Return the bytes that release 0.1 hashed to identify a photo. They must never change."""
    try:
        return _prepared(data, False, _pixels_of_format_1)
    except PhotoError:
        return normalise(data, keep_lossless=False)


def picture_digest(data: bytes) -> str:
    """Return a hash of the photo that ignores metadata, except what changes how the photo looks."""
    parts = [data]
    with suppress(PhotoError), _opened(data) as image:
        if image.format in ("JPEG", "MPO", "PNG"):  # these need no decoding
            look = appearance.turn(image), image.info.get("icc_profile")
            parts = [_without_metadata(data, keep_look=False), repr(look).encode()]
        else:
            pixels = _pixels(image).convert("RGB")
            parts = [pixels.tobytes(), repr(pixels.size).encode()]
    return hashlib.sha256(b"".join(parts)).hexdigest()


def looks_different_now(data: bytes) -> bool:
    """Whether this photo now decodes to other pixels than it did before release 0.3."""
    try:
        with _opened(data) as image:
            has_other_colours = appearance.to_srgb(image) or appearance.is_deep(image)
            if not (has_other_colours or image.has_transparency_data):
                return False
        return identity_bytes_of_format_1(data) != normalise(data, keep_lossless=False)
    except PhotoError:
        return False


def from_image(image: Image.Image) -> bytes:
    if image.width * image.height > MAX_PIXELS:
        raise PhotoError(_TOO_MANY_PIXELS)
    try:
        return _encoded(_pixels(image), lossy=False)
    except (OSError, ValueError) as error:  # Pillow opens lazily, so its file may be bad or closed
        raise PhotoError(f"its pixels cannot be read: {error}") from None


@contextmanager
def _opened(data: bytes) -> Iterator[Image.Image]:
    _check_size(len(data))
    try:
        with Image.open(io.BytesIO(data), formats=FORMATS) as image:
            if image.width * image.height > MAX_PIXELS:
                raise PhotoError(_TOO_MANY_PIXELS)
            yield image
    except (PhotoError, MemoryError):
        raise
    except Image.DecompressionBombError:
        raise PhotoError(_TOO_MANY_PIXELS) from None
    except Exception as error:  # Pillow's decoders raise many kinds on damaged files
        raise PhotoError(_why_unreadable(data, error)) from None


def _why_unreadable(data: bytes, error: Exception) -> str:
    for kind, start in _NOT_PHOTOS.items():
        if re.match(start, data[:1024], re.DOTALL):
            return f"it is not a photo, but {kind}"
    if isinstance(error, UnidentifiedImageError):
        return f"it is damaged, or in none of the formats {', '.join(FORMATS)}"
    return f"it is truncated or damaged: {error}"


def _prepared(
    data: bytes, keep_lossless: bool, pixels: Callable[[Image.Image], Image.Image]
) -> bytes:
    with _opened(data) as image:
        if not _is_plain(image, data) or (pixels is _pixels and appearance.to_srgb(image)):
            lossy = image.format in _LOSSY and not (keep_lossless and _is_lossless(image, data))
            return _encoded(pixels(image), lossy)
        if image.format == "PNG":
            # Decoding skips the checksums, which TensorFlow insists on.
            Image.open(io.BytesIO(data)).verify()
        image.draft(None, (1, 1))  # checks the whole JPEG, but decodes at an eighth of the width
        image.load()
        return data


def _check_size(size: int) -> None:
    if size == 0:
        raise PhotoError("the file is empty")
    if size > MAX_PHOTO_BYTES:
        raise PhotoError(f"the file is larger than the limit of {MAX_PHOTO_BYTES // 10**6} MB")


def _is_plain(image: Image.Image, data: bytes) -> bool:
    if image.format == "PNG":
        bit_depth = data[24]
        fits = bit_depth == 8 and not image.has_transparency_data and data.endswith(_PNG_END)
    else:
        fits = image.format in ("JPEG", "MPO") and _has_valid_end(data, "progressive" in image.info)
    return fits and image.mode in ("RGB", "L") and appearance.turn(image) is None


def _has_valid_end(jpeg: bytes, progressive: bool) -> bool:
    """Whether a JPEG has no stray marker after its pixels, on which TensorFlow would fail.

    libjpeg-turbo cannot check this. Its lenient mode accepts such files. Its strict mode also
    refuses files that TensorFlow reads, which would then be converted and lose their identity.
    """
    allowed = None
    for code, _ in _segments(jpeg):
        if code == _END_OF_IMAGE:
            return True
        if allowed is not None and code not in allowed:
            return False
        if code == _START_OF_SCAN:
            allowed = _BETWEEN_SCANS if progressive else ()
    return False


def _segments(jpeg: bytes) -> Iterator[tuple[int, bytes]]:
    position = 2
    while marker := _JPEG_MARKER.search(jpeg, position):
        start = marker.end()
        position = start + int.from_bytes(jpeg[start : start + 2], "big")
        yield marker[0][1], jpeg[start + 2 : position]


def _with_end_marker(data: bytes) -> bytes:
    """Complete a JPEG that lacks nothing but its end marker. Return any other file as it is.

    Given the marker, libjpeg also accepts a file that has lost picture data. So every scan must be
    there, and bytes that are added to the last scan must change no pixel.
    """
    end, finished = bytes([0xFF, _END_OF_IMAGE]), 0
    if not data.startswith(b"\xff\xd8") or data.endswith(end):
        return data
    for code, header in _segments(data):
        if code == _END_OF_IMAGE:
            return data
        # A scan's header has its number of channels, and ends with its first and last coefficient
        # and the number of low bits that it leaves for later scans.
        if code == _START_OF_SCAN and len(header) >= 6 and header[-1] % 16 == 0:
            finished += header[0] * (header[-2] - header[-3] + 1)
    body = data.removesuffix(b"\xff")
    with (
        suppress(PhotoError),
        _opened(body + end) as image,
        _opened(body + _FILLER + end) as filled,
    ):
        if finished == 64 * len(image.getbands()) and image.tobytes() == filled.tobytes():
            return body + end
    return data


def _is_lossless(image: Image.Image, data: bytes) -> bool:
    if image.format != "WEBP":
        return image.format in ("AVIF", "HEIF") and bool(_RGB_CODED.search(data, 0, 2**16))
    position = 12  # of the first chunk, which is a name, a length and the data
    while (name := data[position : position + 4]) not in (b"VP8L", b"VP8 ", b""):
        size = int.from_bytes(data[position + 4 : position + 8], "little")
        position += 24 if name == b"ANMF" else 8 + size + size % 2  # a frame holds more chunks
    return name == b"VP8L"


def _without_metadata(data: bytes, keep_look: bool = True) -> bytes:
    """Return a photo's bytes without metadata, except orientation and colours if `keep_look`."""
    chunks = (b"tRNS", b"eXIf", b"iCCP") if keep_look else (b"tRNS",)
    segments = (0xE1, 0xEE) if keep_look else (0xEE,)  # EXIF; how colours are coded
    is_png = data.startswith(b"\x89PNG")
    position = 8 if is_png else 2
    kept = [data[:position]]
    for _ in range(_MOST_PARTS):
        head = data[position : position + 8]
        if is_png and len(head) == 8:  # a chunk: length, name, data, checksum
            part = data[position : position + 12 + int.from_bytes(head[:4], "big")]
            is_sound = zlib.crc32(part[4:-4]) == int.from_bytes(part[-4:], "big")
            keep = head[4:].isupper() or (is_sound and head[4:] in chunks)
        elif data.startswith(b"\xff\xd8") and re.match(rb"\xff[^\xda\xff]", head):  # a segment
            part = data[position : position + 2 + int.from_bytes(head[2:4], "big")]
            keep = head[1] < 0xE0 or head[1] in segments
        else:
            break
        if keep:
            kept.append(part)
        position += len(part)
    return b"".join([*kept, data[position:]])


def _pixels(image: Image.Image) -> Image.Image:
    is_deep = appearance.is_deep(image)
    image.load()
    if image.mode == "F":
        raise PhotoError("its pixels are floating-point numbers, whose range is unknown")
    turn, transform = appearance.turn(image), appearance.to_srgb(image)
    if turn is not None:
        image = image.transpose(turn)
    if is_deep:
        image = appearance.in_8_bits(image)
    if transform:
        image = appearance.in_srgb(image, transform)
    if image.has_transparency_data:
        image = image.convert("RGBA")
        image = _laid_on(appearance.background(image), image)
    return image


def _pixels_of_format_1(image: Image.Image) -> Image.Image:
    image.load()
    ImageOps.exif_transpose(image, in_place=True)
    if image.mode.startswith("I"):
        image = image.convert("I").point(lambda level: level / 257 + 0.5).convert("L")
    elif image.mode == "F":
        raise ValueError(image.mode)
    return _laid_on((255, 255, 255), image) if image.has_transparency_data else image


def _laid_on(colour: tuple[int, int, int], image: Image.Image) -> Image.Image:
    return Image.alpha_composite(Image.new("RGBA", image.size, colour), image.convert("RGBA"))


def _encoded(image: Image.Image, lossy: bool) -> bytes:
    image = image.convert("RGB")
    image.info = {}
    output = io.BytesIO()
    if lossy:  # as PNG, a phone's photo would be several times its size
        image.save(output, "JPEG", quality=95, subsampling=0)
    else:
        image.save(output, "PNG", compress_level=3)
    return output.getvalue()
