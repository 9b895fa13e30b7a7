"""This module decodes and augments photos, as float32 pixels [photos, side, side, 3] in 0..255.

A change to what `decode` or `centre_crop` returns needs a new weights.PREPROCESSING_VERSION.
"""

from collections.abc import Callable

import tensorflow as tf

_SMALLEST_CROP = 0.8  # of each side


def decode(photos: tf.Tensor, side: int, method: str = "bicubic") -> tf.Tensor:
    return of_each(lambda photo: squash(read(photo), side, method), photos, side)


def read(photo: tf.Tensor) -> tf.Tensor:
    # This op reads PNG too. INTEGER_ACCURATE gives the pixels that Pillow does.
    return tf.io.decode_jpeg(photo, channels=3, dct_method="INTEGER_ACCURATE")


def squash(image: tf.Tensor, side: int, method: str) -> tf.Tensor:
    square = tf.cond(
        tf.reduce_all(tf.shape(image)[:2] == side),
        lambda: tf.cast(image, tf.float32),
        lambda: tf.clip_by_value(
            tf.image.resize(image, [side, side], method, antialias=True), 0.0, 255.0
        ),
    )
    return tf.ensure_shape(square, [side, side, 3])


def of_each(decode_one: Callable, photos: tf.Tensor, side: int) -> tf.Tensor:
    with tf.device("CPU:0"):
        pixels = tf.map_fn(decode_one, photos, fn_output_signature=tf.TensorSpec([side, side, 3]))
    return tf.reshape(pixels, [-1, side, side, 3])


def centre_crop(pixels: tf.Tensor, size: int) -> tf.Tensor:
    start = (pixels.shape[1] - size) // 2
    return pixels[:, start : start + size, start : start + size] if start else pixels


def random_crop(pixels: tf.Tensor, size: int, seed: tf.Tensor) -> tf.Tensor:
    count, side = tf.shape(pixels)[0], pixels.shape[1]
    draws = tf.random.stateless_uniform([2, count, 2], seed)
    if side > size:
        extent = (size - 1) / (side - 1)
    else:
        extent = _SMALLEST_CROP + (1 - _SMALLEST_CROP) * draws[0]
    corner = (1 - extent) * draws[1]  # [B, 2]
    boxes = tf.concat([corner, tf.minimum(corner + extent, 1.0)], axis=1)
    return tf.image.crop_and_resize(pixels, boxes, tf.range(count), [size, size])


def random_colour(pixels: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
    """Vary brightness, saturation and contrast. Hue stays, because captions name colours."""
    draws = tf.random.stateless_uniform([3, tf.shape(pixels)[0], 1, 1, 1], seed, -1.0, 1.0)
    grey = tf.reduce_mean(pixels, axis=3, keepdims=True)
    pixels = grey + (pixels - grey) * (1 + 0.5 * draws[0])
    mean = tf.reduce_mean(grey, axis=[1, 2], keepdims=True)
    pixels = mean + (pixels - mean) * (1 + 0.5 * draws[1])
    return tf.clip_by_value(pixels + 32 * draws[2], 0.0, 255.0)


def random_flip(pixels: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
    flipped = tf.random.stateless_uniform([tf.shape(pixels)[0], 1, 1, 1], seed) < 0.5
    return tf.where(flipped, tf.reverse(pixels, [2]), pixels)
