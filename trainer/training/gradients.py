"""Letting go of graphs that use `tf.custom_gradient`."""

from collections.abc import Iterator
from contextlib import contextmanager

from tensorflow.python.framework import ops


@contextmanager
def released() -> Iterator[None]:
    """For work whose graphs are not differentiated again after it.

    TensorFlow registers each use of a custom gradient for ever, which keeps its graph alive, and so
    every weight that the graph reads. It has no public way to undo that.
    """
    registry = ops._gradient_registry._registry
    before = set(registry)
    try:
        yield
    finally:
        for name in registry.keys() - before:
            if name.startswith("CustomGradient"):
                del registry[name]
