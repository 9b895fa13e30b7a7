"""This module computes the raw scores behind a caption's confidence, in standard TensorFlow ops."""

from typing import NamedTuple

import numpy as np
import tensorflow as tf

from trainer.decoding.search import Captions
from trainer.model.interface import CaptionModel, Features

_OWN_WEIGHT = 0.25  # the weight of the model's own log probability; the Checker's is 1
_LEAST_DOUBT = 0.01  # keeps the log odds finite, and rounding errors small

THUMBNAIL_SIDE = 32
FAR = 1e20  # the distance given to a photo that `looks_unfamiliar`
_BLANK_RANGE = 12  # a thumbnail whose pixels span fewer levels (of 255) is blank
_NOISE_CORRELATION = 0.3  # a thumbnail whose neighbouring pixels correlate less is noise


class TrainingPhotos(NamedTuple):
    mean: np.ndarray  # [D]: the mean of the photos' unit vectors
    axes: np.ndarray  # [D, A]: their principal components
    variances: np.ndarray  # [A + 1]: along each component, then along any other direction
    log_length: np.ndarray  # [2]: the mean and the deviation of the vectors' log lengths
    look_range: np.ndarray  # [2, 5]: the familiar minimum and maximum of each `look` statistic


def log_probs(model: CaptionModel, features: Features, tokens: tf.Tensor) -> tf.Tensor:
    """Return each token's log probability in one caption for each photo, with 0 for padding."""
    lengths = tf.reduce_sum(tf.cast(tokens != model.tokenizer.end, tf.int32), 1) + 1
    is_read = tf.sequence_mask(lengths, tf.shape(tokens)[1])
    longest = tf.maximum(tf.reduce_max(lengths), 1)
    fed = tf.pad(tokens[:, : longest - 1], [[0, 0], [1, 0]], constant_values=model.tokenizer.start)
    outputs, places = model.read(features, fed), tf.where(is_read)  # [P, longest, H], [tokens, 2]
    every = tf.nn.log_softmax(model.logits(tf.gather_nd(outputs, places)))
    chosen = tf.gather(every, tf.gather_nd(tokens, places), batch_dims=1)
    return tf.tensor_scatter_nd_update(tf.zeros(tf.shape(tokens)), places, chosen)


def evidence(found: Captions, features: Features, end: int, checked: tf.Tensor) -> tf.Tensor:
    """Return the log odds that each generated caption is right, before calibration.

    It combines the decoder's log probabilities with `checked`, which scores the words against the
    photo. Tokens copied from the prompt are ignored: only their position can be in doubt.
    """
    terms = found.terms
    if "context" in features:
        ids = tf.pad(found.tokens, [[0, 0], [0, 0], [0, 1]], constant_values=end)
        is_copy = tf.reduce_any(ids[..., None] == features["context"][:, None, None], 3)
        terms = tf.where(is_copy, 0.0, terms)
    log_prob = checked + _OWN_WEIGHT * tf.reduce_sum(terms, 2) - _LEAST_DOUBT
    return log_prob - tf.math.log(1 - tf.exp(log_prob))


def distance(vectors: tf.Tensor, known: TrainingPhotos) -> tf.Tensor:
    """Return the Mahalanobis distance of each photo's embedding from the training photos."""
    centred = tf.math.l2_normalize(vectors, 1) - known.mean
    along = tf.matmul(centred, known.axes)
    rest = tf.reduce_sum((centred - tf.matmul(along, known.axes.T)) ** 2, 1, keepdims=True)
    squares = tf.reduce_sum(tf.concat([along**2, rest], 1) / known.variances, 1)
    # Include the vector's length, or a vector of zeros would lie near the mean and seem typical.
    mean, deviation = known.log_length
    return tf.sqrt(squares + ((log_length(vectors) - mean) / deviation) ** 2)


def log_length(vectors: tf.Tensor) -> tf.Tensor:
    return tf.math.log(tf.reduce_sum(vectors**2, 1) + 1e-30) / 2


def look(small: tf.Tensor) -> tf.Tensor:
    """Return simple statistics of each thumbnail: its mean colour, contrast and roughness.

    They reveal some photos that are unlike the training photos, but that an encoder finds ordinary.
    """
    colour = tf.reduce_mean(small, [1, 2])
    variance = tf.reduce_mean((small - colour[:, None, None]) ** 2, [1, 2, 3])
    inner = small[:, 1:, 1:]
    steps = tf.abs(inner - small[:, :-1, 1:]) + tf.abs(inner - small[:, 1:, :-1])
    roughness = tf.reduce_mean(tf.math.log(1 + steps), [1, 2, 3])
    return tf.concat([colour, tf.stack([tf.sqrt(variance), roughness], 1)], 1)


def looks_unfamiliar(pixels: tf.Tensor, known: TrainingPhotos) -> tf.Tensor:
    found, (least, most) = look(_thumbnails(pixels)), known.look_range
    return tf.reduce_max(tf.maximum(least - found, found - most), 1) > 0


def _thumbnails(pixels: tf.Tensor) -> tf.Tensor:
    side = min(THUMBNAIL_SIDE, pixels.shape[1])
    cell = pixels.shape[1] // side
    rows = tf.reshape(pixels[:, : side * cell, : side * cell], [-1, cell, side * cell * 3])
    cells = tf.reshape(tf.reduce_mean(rows, 1), [-1, cell, 3])
    return tf.reshape(tf.reduce_mean(cells, 1), [-1, side, side, 3])


def is_empty(pixels: tf.Tensor) -> tf.Tensor:
    """Return whether each photo in the batch is a single colour or pure noise."""
    small = _thumbnails(pixels)
    spread = tf.reduce_max(tf.reduce_max(small, [1, 2]) - tf.reduce_min(small, [1, 2]), 1)
    centred, axes = small - tf.reduce_mean(small, [1, 2], keepdims=True), [1, 2, 3]
    # The higher of the two directions, so that stripes are not noise.
    alike = tf.maximum(
        tf.reduce_sum(centred[:, 1:] * centred[:, :-1], axes),
        tf.reduce_sum(centred[:, :, 1:] * centred[:, :, :-1], axes),
    )
    return (spread < _BLANK_RANGE) | (alike < _NOISE_CORRELATION * tf.reduce_sum(centred**2, axes))
