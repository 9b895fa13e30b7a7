"""This module implements SmolVLM's connector, which turns vision patches into prompt tokens."""

import tensorflow as tf

from trainer.encoders.layers import Layers, Shapes
from trainer.pretrained.sizes import Sizes


def connect(layers: Layers, patches: tf.Tensor, sizes: Sizes) -> tf.Tensor:
    """Merge each square of vision patches into one token embedding for the language model."""
    side, pooling, width = sizes.grid_side, sizes.pooling, sizes.language.width
    # Each square of patches becomes one row, as in space_to_depth.
    squares = tf.reshape(patches, [-1, pooling, side, pooling * sizes.vision.width])
    rows = tf.reshape(tf.transpose(squares, [0, 2, 1, 3]), [-1, pooling**2 * sizes.vision.width])
    shapes: Shapes = {"model.connector.modality_projection.proj.weight": (width, rows.shape[1])}
    (kernel,) = layers.fetch(shapes, lambda kernel: [tf.transpose(kernel)])
    return tf.reshape(tf.matmul(rows, kernel), [-1, side**2, width])
