"""What a confidence is computed from, as a graph of stock ops."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from trainer.interface import CaptionModel, Features

# Words that a blank photo would get as well say less about this one. Chosen on Flickr8k's photos
# outside `test`, where it ordered captions better than the mean log probability does.
_BLANK_WEIGHT = 0.5

_SIDE = 32
_BLANK_RANGE = 12  # levels of 255, in the thumbnail
_NOISE_CORRELATION = 0.3  # between neighbouring pixels of it


LogProbs = Callable[[Features, tf.Tensor], tf.Tensor]


class TrainingPhotos(NamedTuple):
    blank: Mapping[str, np.ndarray]  # a blank photo's features, [1, ...] each
    mean: np.ndarray  # [D], of their vectors at unit length
    axes: np.ndarray  # [D, A], along which those vary most
    variances: np.ndarray  # [A + 1]: along each axis, and along any other


def log_probs(model: CaptionModel, features: Features, tokens: tf.Tensor) -> tf.Tensor:
    """[P, T] for one padded caption [P, T] of each photo. It is 0 after a caption's end."""
    is_read = _up_to_the_end(tokens, model.tokenizer.end)
    longest = tf.maximum(tf.reduce_max(tf.reduce_sum(tf.cast(is_read, tf.int32), 1)), 1)
    fed = tf.pad(tokens[:, : longest - 1], [[0, 0], [1, 0]], constant_values=model.tokenizer.start)
    outputs, places = model.read(features, fed), tf.where(is_read)  # [P, longest, H], [tokens, 2]
    every = tf.nn.log_softmax(model.logits(tf.gather_nd(outputs, places)))
    chosen = tf.gather(every, tf.gather_nd(tokens, places), batch_dims=1)
    return tf.tensor_scatter_nd_update(tf.zeros(tf.shape(tokens)), places, chosen)


def _up_to_the_end(tokens: tf.Tensor, end: int) -> tf.Tensor:
    lengths = tf.reduce_sum(tf.cast(tokens != end, tf.int32), -1) + 1
    return tf.sequence_mask(lengths, tf.shape(tokens)[-1])


def evidence(
    score: LogProbs, features: Features, blank: Features, tokens: tf.Tensor, end: int
) -> tf.Tensor:
    """[P, K] for padded captions [P, K, T]: their tokens' mean probability, less some of that
    which they have for a blank photo. `blank` holds that one photo's features."""
    photos, captions = tf.shape(tokens)[0], tf.shape(tokens)[1]
    tokens = tf.pad(tokens, [[0, 0], [0, 0], [0, 1]], constant_values=end)

    def one_pass(number: tf.Tensor) -> tf.Tensor:
        seen = {name: tf.where(number < captions, features[name], blank[name]) for name in blank}
        ids = tokens[:, number % captions]
        counts = tf.cast(_up_to_the_end(ids, end), tf.float32)
        chances = tf.exp(score({**features, **seen}, ids))
        return tf.reduce_sum(counts * chances, 1) / tf.reduce_sum(counts, 1)

    # One pass at a time, so that many captions fit in memory.
    passes = tf.map_fn(
        one_pass, tf.range(2 * captions), fn_output_signature=tf.float32, parallel_iterations=1
    )
    with_photo, without = tf.unstack(tf.reshape(passes, [2, captions, photos]), 2)
    return tf.transpose(with_photo - _BLANK_WEIGHT * without)


def distance(vectors: tf.Tensor, known: TrainingPhotos) -> tf.Tensor:
    """[P]: the Mahalanobis distance of each vector [P, D] from those of the training photos."""
    centred = tf.math.l2_normalize(vectors, 1) - known.mean
    along = tf.matmul(centred, known.axes)
    rest = tf.reduce_sum((centred - tf.matmul(along, known.axes.T)) ** 2, 1, keepdims=True)
    return tf.sqrt(tf.reduce_sum(tf.concat([along**2, rest], 1) / known.variances, 1))


def is_empty(pixels: tf.Tensor) -> tf.Tensor:
    """[P]: whether each of the photos [P, S, S, 3] is all one colour, or noise."""
    side = min(_SIDE, pixels.shape[1])
    cell = pixels.shape[1] // side
    rows = tf.reshape(pixels[:, : side * cell, : side * cell], [-1, cell, side * cell * 3])
    cells = tf.reshape(tf.reduce_mean(rows, 1), [-1, cell, 3])
    small = tf.reshape(tf.reduce_mean(cells, 1), [-1, side, side, 3])
    spread = tf.reduce_max(tf.reduce_max(small, [1, 2]) - tf.reduce_min(small, [1, 2]), 1)
    centred, axes = small - tf.reduce_mean(small, [1, 2], keepdims=True), [1, 2, 3]
    # The higher of the two directions, so that stripes are not noise.
    alike = tf.maximum(
        tf.reduce_sum(centred[:, 1:] * centred[:, :-1], axes),
        tf.reduce_sum(centred[:, :, 1:] * centred[:, :, :-1], axes),
    )
    return (spread < _BLANK_RANGE) | (alike < _NOISE_CORRELATION * tf.reduce_sum(centred**2, axes))
