"""Seeds and dropout that are functions of the step, for any model."""

from collections.abc import Callable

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

    def replay(self) -> "Dropout":
        """Another that draws this one's masks from the first on."""
        return Dropout(self._seed)

    def for_loop(self) -> Callable[[tf.Tensor], "Dropout"]:
        """A Dropout for each turn of a graph loop, whose body runs in Python only once."""
        if self._seed is None:
            return lambda turn: self
        seed = self._next_seed()
        return lambda turn: Dropout(fold(seed, turn))

    def seed(self) -> tf.Tensor | None:
        """For a Dropout inside a function that takes only tensors."""
        return None if self._seed is None else self._next_seed()

    def _next_seed(self) -> tf.Tensor:
        self._calls += 1
        return fold(self._seed, self._calls)
