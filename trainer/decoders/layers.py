"""This module holds decoder layers, with float32 inputs and outputs but 16-bit matmuls if asked."""

import math

import keras
import numpy as np
import tensorflow as tf


def multiply(
    rows: tf.Tensor, matrix: tf.Tensor, precision: str, transpose: bool = False
) -> tf.Tensor:
    """Multiply the last axis of `rows` by `matrix` in the dtype `precision`, giving float32."""
    outputs = matrix.shape[0 if transpose else 1]
    flat = tf.cast(tf.reshape(rows, [-1, rows.shape[-1]]), precision)
    product = tf.matmul(flat, tf.cast(matrix, precision), transpose_b=transpose)
    result = tf.reshape(
        tf.cast(product, tf.float32), tf.concat([tf.shape(rows)[:-1], [outputs]], 0)
    )
    return tf.ensure_shape(result, [*rows.shape[:-1], outputs])


def by_photo(values: tf.Tensor, memory: tf.Tensor) -> tf.Tensor:
    """Group `values` as [photos, positions, width], by joining all the captions of each photo."""
    photos, width = tf.shape(memory)[0], values.shape[-1]
    return tf.reshape(values, [photos, tf.size(values) // tf.maximum(photos * width, 1), width])


class Standardize(keras.layers.Layer):
    def __init__(self, size: int) -> None:
        super().__init__()
        self.mean = self.add_weight(shape=(size,), initializer="zeros", trainable=False)
        self.scale = self.add_weight(shape=(size,), initializer="ones", trainable=False)

    def fit(self, features: np.ndarray) -> None:
        rows = features.reshape(-1, features.shape[-1]).astype(np.float32)
        deviation = rows.std(axis=0)
        # A feature that hardly varies over these photos must not explode on another one.
        floor = 0.1 * deviation.mean() or 1.0
        self.mean.assign(rows.mean(axis=0))
        self.scale.assign(1 / np.maximum(deviation, floor))

    def call(self, features: tf.Tensor) -> tf.Tensor:
        return (features - self.mean.value) * self.scale.value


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
    """The word embeddings, and the output layer that turns decoder outputs into token logits."""

    DEVIATION = 0.5  # the standard deviation of a new embedding's values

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
