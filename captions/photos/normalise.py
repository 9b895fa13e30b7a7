"""The one function that turns any photo into bytes that TensorFlow reads as Pillow does."""

import io
import re
import warnings

import pillow_heif
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError, features

from captions.errors import InputError
from captions.files import Files
from captions.limits import MAX_PHOTO_BYTES, MAX_PIXELS
from captions.photos import embedded
from captions.records import PHOTO_SUFFIXES

__all__ = ["PHOTO_SUFFIXES", "PhotoError", "from_image", "normalise", "read_file"]

# Named, because Pillow would hand some other formats to outside programs.
_FORMATS = ["JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF", "HEIF"]
if "avif" in features.get_supported_modules():
    _FORMATS.append("AVIF")
_LOSSY = {"JPEG", "MPO", "WEBP", "AVIF", "HEIF"}
_RGB_CODED = re.compile(rb"colrnclx....\0\0", re.DOTALL)  # which only lossless AVIF and HEIC are
_PNG_END = b"\0\0\0\0IEND\xaeB`\x82"
_JPEG_MARKER = re.compile(rb"\xff[^\x00\xd0-\xd7\xff]")  # not a data byte, restart or padding
_END_OF_IMAGE, _START_OF_SCAN = 0xD9, 0xDA
_BETWEEN_SCANS = (_START_OF_SCAN, 0xC4, 0xDD)  # also Huffman tables and restart intervals
_TOO_MANY_PIXELS = f"it has more than the limit of {MAX_PIXELS:,} pixels"

pillow_heif.register_heif_opener(thumbnails=False, depth_images=False)
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)  # MAX_PIXELS decides


class PhotoError(InputError):
    """One photo cannot be used. The message is the reason, to follow the photo's name."""


def read_file(path: str, files: Files) -> bytes:
    """A photo's bytes, as the user has them."""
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
    """Return a whole, plain JPEG or PNG as it is, and any other photo upright and in RGB.

    Release 0.1 made a JPEG of lossless WebP and AVIF too. Its homes know such photos by that JPEG.
    """
    _check_size(len(data))
    try:
        with Image.open(io.BytesIO(data), formats=_FORMATS) as image:
            if image.width * image.height > MAX_PIXELS:
                raise PhotoError(_TOO_MANY_PIXELS)
            if not _is_plain(image, data):
                lossy = image.format in _LOSSY and not (keep_lossless and _is_lossless(image, data))
                return _convert(image, lossy)
            if image.format == "PNG":
                # Decoding skips the checksums, which TensorFlow insists on.
                Image.open(io.BytesIO(data)).verify()
            image.draft(None, (1, 1))  # reads all of a JPEG, but makes an eighth of its width
            image.load()
            return data
    except (PhotoError, MemoryError):
        raise
    except Image.DecompressionBombError:
        raise PhotoError(_TOO_MANY_PIXELS) from None
    except UnidentifiedImageError:
        raise PhotoError(
            f"it is damaged, or in none of the formats {', '.join(_FORMATS)}"
        ) from None
    except Exception as error:  # Pillow's decoders raise many kinds on damaged files
        raise PhotoError(f"it is truncated or damaged: {error}") from None


def from_image(image: Image.Image) -> bytes:
    """A PNG of pixels that are already in memory. `image` is left as it is."""
    if image.width * image.height > MAX_PIXELS:
        raise PhotoError(_TOO_MANY_PIXELS)
    try:
        return _convert(image.copy(), lossy=False)
    except (OSError, ValueError) as error:  # Pillow opens lazily, so its file may be bad or closed
        raise PhotoError(f"its pixels cannot be read: {error}") from None


def _check_size(size: int) -> None:
    if size == 0:
        raise PhotoError("the file is empty")
    if size > MAX_PHOTO_BYTES:
        raise PhotoError(f"the file is larger than the limit of {MAX_PHOTO_BYTES // 10**6} MB")


def _is_plain(image: Image.Image, data: bytes) -> bool:
    if image.mode not in ("RGB", "L") or _is_turned(image):
        return False
    if image.format == "PNG":
        bit_depth = data[24]
        return bit_depth == 8 and not image.has_transparency_data and data.endswith(_PNG_END)
    return image.format in ("JPEG", "MPO") and _ends_well(data, "progressive" in image.info)


def _ends_well(jpeg: bytes, progressive: bool) -> bool:
    """Pillow stops at the last pixel. TensorFlow reads on, and fails at a stray marker.

    libjpeg-turbo cannot answer this: lenient, it accepts those, and strict, it also refuses
    files that TensorFlow reads, which would then be converted and lose their identity.
    """
    position, allowed = 2, None
    while marker := _JPEG_MARKER.search(jpeg, position):
        code, start = marker[0][1], marker.end()
        if code == _END_OF_IMAGE:
            return True
        if allowed is not None and code not in allowed:
            return False
        if code == _START_OF_SCAN:
            allowed = _BETWEEN_SCANS if progressive else ()
        position = start + int.from_bytes(jpeg[start : start + 2], "big")
    return False


def _is_turned(image: Image.Image) -> bool:
    return image.getexif().get(ExifTags.Base.Orientation) in range(2, 9)


def _is_lossless(image: Image.Image, data: bytes) -> bool:
    if image.format != "WEBP":
        return image.format in ("AVIF", "HEIF") and bool(_RGB_CODED.search(data, 0, 2**16))
    position = 12  # of the first chunk, which is a name, a length and the data
    while (name := data[position : position + 4]) not in (b"VP8L", b"VP8 ", b""):
        size = int.from_bytes(data[position + 4 : position + 8], "little")
        position += 24 if name == b"ANMF" else 8 + size + size % 2  # a frame holds more chunks
    return name == b"VP8L"


def _convert(image: Image.Image, lossy: bool) -> bytes:
    image.load()
    ImageOps.exif_transpose(image, in_place=True)
    if image.mode.startswith("I"):  # 16-bit grey, which convert() would clip to white
        image = image.convert("I").point(lambda level: level / 257 + 0.5).convert("L")
    elif image.mode == "F":
        raise PhotoError("its pixels are floating-point numbers, whose range is unknown")
    if image.has_transparency_data:
        white = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(white, image.convert("RGBA"))
    image = image.convert("RGB")
    image.info = {}
    output = io.BytesIO()
    if lossy:  # as PNG, a phone's photo would be several times its size
        image.save(output, "JPEG", quality=95, subsampling=0)
    else:
        image.save(output, "PNG", compress_level=3)
    return output.getvalue()
