"""This module decodes photos in the graph, applying EXIF rotation and making transparency white."""

import tensorflow as tf

from trainer.encoders import pixels

_ORIENTATION, _LONG = 0x0112, 4  # EXIF's orientation tag, and its four-byte value type
_START_OF_SCAN = 0xFFDA
_EXIF_BYTES = 2**16  # as much as a JPEG's segment holds
_MOST_PARTS = 10_000  # the most segments or chunks that are searched for EXIF data


def decode(photos: tf.Tensor, side: int, method: str) -> tf.Tensor:
    def decode_one(photo: tf.Tensor) -> tf.Tensor:
        is_png = tf.strings.substr(photo, 0, 4) == b"\x89PNG"
        image = tf.cond(
            is_png, lambda: _on_white(tf.io.decode_png(photo, 4)), lambda: pixels.read(photo)
        )
        square = pixels.squash(image, side, method)

        def turn() -> tf.Tensor:
            exif = tf.cond(is_png, lambda: _png_exif(photo), lambda: _jpeg_exif(photo))
            return _upright(square, _orientation(exif))

        # Searching for the EXIF marker is quicker than walking through a file that has none.
        may_have_exif = tf.strings.regex_replace(photo, "Exif|eXIf", "", False) != photo
        return tf.cond(may_have_exif, turn, lambda: square)

    return pixels.of_each(decode_one, photos, side)


def _on_white(image: tf.Tensor) -> tf.Tensor:
    colour, alpha = image[..., :3], image[..., 3:]

    def blend() -> tf.Tensor:
        ink = tf.cast(255 - colour, tf.int32) * tf.cast(alpha, tf.int32)
        return 255 - tf.cast((ink + 127) // 255, tf.uint8)

    return tf.cond(tf.reduce_min(alpha) == 255, lambda: colour, blend)


def _part(data: tf.Tensor, start: tf.Tensor, size: int) -> tf.Tensor:
    """Slice bytes without failing past the end, since a damaged file's offsets may be anything."""
    start = tf.minimum(tf.cast(start, tf.int64), tf.cast(tf.strings.length(data), tf.int64))
    return tf.strings.substr(data, start, tf.constant(size, tf.int64))


def _bytes(data: tf.Tensor, start: tf.Tensor, size: int) -> tf.Tensor:
    found = tf.cast(tf.io.decode_raw(_part(data, start, size), tf.uint8), tf.int64)
    return tf.pad(found, [[0, size - tf.size(found)]])


def _number(digits: tf.Tensor, is_big_endian: tf.Tensor = True) -> tf.Tensor:
    weights = tf.constant(256, tf.int64) ** tf.range(tf.shape(digits, tf.int64)[-1])
    return tf.reduce_sum(digits * tf.where(is_big_endian, weights[::-1], weights), -1)


def _jpeg_exif(photo: tf.Tensor) -> tf.Tensor:
    """Return a JPEG file's EXIF data, or empty bytes if it has none."""

    def is_exif(at: tf.Tensor) -> tf.Tensor:
        return (_part(photo, at, 2) == b"\xff\xe1") & (_part(photo, at + 4, 6) == b"Exif\0\0")

    def is_other(at: tf.Tensor) -> tf.Tensor:
        marker = _number(_bytes(photo, at, 2))
        return (marker > 0xFF00) & (marker != _START_OF_SCAN) & ~is_exif(at)

    def skip(at: tf.Tensor) -> list[tf.Tensor]:
        is_padding = _part(photo, at + 1, 1) == b"\xff"
        return [tf.where(is_padding, at + 1, at + 2 + _number(_bytes(photo, at + 2, 2)))]

    [at] = tf.while_loop(is_other, skip, [tf.constant(2, tf.int64)], maximum_iterations=_MOST_PARTS)
    return tf.where(is_exif(at), _part(photo, at + 10, _EXIF_BYTES), b"")


def _png_exif(photo: tf.Tensor) -> tf.Tensor:
    """Return a PNG file's EXIF data, or empty bytes if it has none."""
    [at] = tf.while_loop(
        lambda at: tf.reduce_all(_part(photo, at + 4, 4) != [b"eXIf", b""]),
        lambda at: [at + 12 + _number(_bytes(photo, at, 4))],
        [tf.constant(8, tf.int64)],
        maximum_iterations=_MOST_PARTS,
    )
    return tf.where(_part(photo, at + 4, 4) == b"eXIf", _part(photo, at + 8, _EXIF_BYTES), b"")


def _orientation(exif: tf.Tensor) -> tf.Tensor:
    """Return the orientation tag's value from EXIF data (a TIFF structure), or 0 if it has none."""
    is_big = _part(exif, 0, 2) == b"MM"
    table = _number(_bytes(exif, 4, 4), is_big)
    entries = tf.reshape(_bytes(exif, table + 2, 12 * 256), [-1, 12])  # tag, type, count, value
    entries = entries[: _number(_bytes(exif, table, 2), is_big)]
    tag, kind, short, long = (
        _number(entries[:, start:end], is_big) for start, end in ((0, 2), (2, 4), (8, 10), (8, 12))
    )
    values = tf.where(kind == _LONG, long, short)
    return tf.maximum(tf.reduce_max(tf.boolean_mask(values, tag == _ORIENTATION)), 0)


def _upright(square: tf.Tensor, orientation: tf.Tensor) -> tf.Tensor:
    def is_among(*values: int) -> tf.Tensor:
        return tf.reduce_any(orientation == values)

    turned = tf.transpose(square, tf.where(is_among(5, 6, 7, 8), [1, 0, 2], [0, 1, 2]))
    flipped = tf.where([is_among(3, 4, 7, 8), is_among(2, 3, 6, 7)])[:, 0]
    return tf.ensure_shape(tf.reverse(turned, flipped), square.shape)
