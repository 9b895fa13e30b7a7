"""This module provides deterministic seeds and dropout, so that a resumed run repeats exactly."""

from collections.abc import Callable

import tensorflow as tf


def fold(seed: tf.Tensor, number: int | tf.Tensor) -> tf.Tensor:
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
        # Random bits are the costly part, so each random 32-bit integer masks four values.
        size = tf.size(values)
        words = tf.random.stateless_uniform(
            [(size + 3) // 4], self._next_seed(), minval=None, maxval=None, dtype=tf.int32
        )
        draws = tf.reshape(tf.bitcast(words, tf.uint8), [-1])[:size]
        dropped = min(round(rate * 256), 255)
        mask = tf.cast(draws >= dropped, values.dtype) * (256 / (256 - dropped))
        return values * tf.reshape(mask, tf.shape(values))

    def replay(self) -> "Dropout":
        """Return a new Dropout that draws the same masks as this one, starting from the first."""
        return Dropout(self._seed)

    def for_loop(self) -> Callable[[tf.Tensor], "Dropout"]:
        """Return a function that gives each iteration of a graph loop its own Dropout."""
        if self._seed is None:
            return lambda turn: self
        seed = self._next_seed()
        return lambda turn: Dropout(fold(seed, turn))

    def seed(self) -> tf.Tensor | None:
        """Return a new seed, to build a Dropout inside a tf.function that takes only tensors."""
        return None if self._seed is None else self._next_seed()

    def _next_seed(self) -> tf.Tensor:
        self._calls += 1
        return fold(self._seed, self._calls)
