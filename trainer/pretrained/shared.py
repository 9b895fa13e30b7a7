"""One graph function for all the layers of a model, in place of a copy of its ops in each.

Tracing, saving, loading and TensorFlow's optimization all take time in proportion to the ops.
"""

from collections.abc import Callable

import tensorflow as tf


def shared(function: Callable) -> Callable:
    """It must take every tensor as an argument, its weights too."""
    return tf.function(function, autograph=False, experimental_attributes={"_noinline": True})
