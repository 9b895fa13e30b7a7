"""Parts for decoders. They take and return float32; only matrix products use `precision`."""

import math
from collections.abc import Callable

import keras
import tensorflow as tf


def fold(seed: tf.Tensor, number: int | tf.Tensor) -> tf.Tensor:
    """Another seed, different for each number."""
    return tf.random.fold_in(seed, tf.cast(number, seed.dtype), alg="philox")


class Dropout:
    """Dropout that is a function of its seed, so that a resumed run draws the same masks.

    Each call draws a new mask. Without a seed, as in search, it does nothing.
    """

    def __init__(self, seed: tf.Tensor | None = None) -> None:
        self._seed = seed
        self._calls = 0

    def __call__(self, values: tf.Tensor, rate: float) -> tf.Tensor:
        if self._seed is None or rate == 0:
            return values
        # Random bits are the costly part, so each 32-bit word decides for four values.
        size = tf.size(values)
        words = tf.random.stateless_uniform(
            [(size + 3) // 4], self._next_seed(), minval=None, maxval=None, dtype=tf.int32
        )
        draws = tf.reshape(tf.bitcast(words, tf.uint8), [-1])[:size]
        dropped = min(round(rate * 256), 255)
        mask = tf.cast(draws >= dropped, values.dtype) * (256 / (256 - dropped))
        return values * tf.reshape(mask, tf.shape(values))

    def for_loop(self) -> Callable[[tf.Tensor], "Dropout"]:
        """A Dropout for each turn of a graph loop, whose body runs in Python only once."""
        if self._seed is None:
            return lambda turn: self
        seed = self._next_seed()
        return lambda turn: Dropout(fold(seed, turn))

    def _next_seed(self) -> tf.Tensor:
        self._calls += 1
        return fold(self._seed, self._calls)


def multiply(
    rows: tf.Tensor, matrix: tf.Tensor, precision: str, transpose: bool = False
) -> tf.Tensor:
    """rows [..., I] times matrix [I, O], or [O, I] if `transpose`, as one 2-D product."""
    outputs = matrix.shape[0 if transpose else 1]
    flat = tf.cast(tf.reshape(rows, [-1, rows.shape[-1]]), precision)
    product = tf.matmul(flat, tf.cast(matrix, precision), transpose_b=transpose)
    result = tf.reshape(
        tf.cast(product, tf.float32), tf.concat([tf.shape(rows)[:-1], [outputs]], 0)
    )
    return tf.ensure_shape(result, [*rows.shape[:-1], outputs])


class Linear(keras.layers.Layer):
    def __init__(self, inputs: int, outputs: int, precision: str, bias: bool = True) -> None:
        super().__init__()
        self.precision = precision
        self.kernel = self.add_weight(shape=(inputs, outputs), initializer="glorot_uniform")
        self.bias = self.add_weight(shape=(outputs,), initializer="zeros") if bias else None

    def call(self, rows: tf.Tensor) -> tf.Tensor:
        product = multiply(rows, self.kernel.value, self.precision)
        return product if self.bias is None else tf.nn.bias_add(product, self.bias.value)


class Words(keras.layers.Layer):
    """Tokens to embeddings, and the decoder's outputs back to logits over the tokens."""

    DEVIATION = 0.5  # of an embedding's values at the start

    def __init__(self, count: int, width: int, outputs: int, tied: bool, precision: str) -> None:
        super().__init__()
        self.precision = precision
        # As output weights the embeddings must be small, so they are scaled up on the way in.
        self.scale = self.DEVIATION * math.sqrt(width) if tied else 1.0
        self.embeddings = self.add_weight(
            shape=(count, width),
            initializer=keras.initializers.RandomNormal(stddev=self.DEVIATION / self.scale),
        )
        self.kernel = (
            None if tied else self.add_weight(shape=(outputs, count), initializer="glorot_uniform")
        )
        self.resize = (
            Linear(outputs, width, precision, False) if tied and outputs != width else None
        )
        self.bias = self.add_weight(shape=(count,), initializer="zeros")
        self.built = True

    def embed(self, tokens: tf.Tensor) -> tf.Tensor:
        return tf.gather(self.embeddings.value, tokens) * self.scale

    def logits(self, outputs: tf.Tensor) -> tf.Tensor:
        if self.kernel is not None:
            product = multiply(outputs, self.kernel.value, self.precision)
        else:
            outputs = outputs if self.resize is None else self.resize(outputs)
            product = multiply(outputs, self.embeddings.value, self.precision, transpose=True)
        return tf.nn.bias_add(product, self.bias.value)
