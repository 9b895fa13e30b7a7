"""This module lets all the layers of a model call one graph function, which keeps the graph small.

Tracing, saving, loading and TensorFlow's optimization all take time in proportion to the ops.
"""

from collections.abc import Callable

import tensorflow as tf


def shared(function: Callable) -> Callable:
    """Wrap a function as a tf.function that is never inlined. Pass its weights as arguments."""
    return tf.function(function, autograph=False, experimental_attributes={"_noinline": True})
