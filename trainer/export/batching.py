"""This module captions a serving batch in which the photos have different decoding options."""

from collections.abc import Callable

import tensorflow as tf

from trainer.decoding.constraints import IMPOSSIBLE
from trainer.decoding.search import Captions

Tensors = dict[str, tf.Tensor]


def by_group(
    decode: Callable[[Tensors, Tensors], Captions], features: Tensors, options: Tensors, end: int
) -> Captions:
    """Caption each group of photos that has the same options, and pad the results to one shape."""
    kinds = tf.stack([tf.unique(values).idx for values in options.values()], 1)
    groups = tf.raw_ops.UniqueV2(x=kinds, axis=[0]).idx  # [P]
    photos = tf.size(groups)
    count, length = (tf.maximum(tf.reduce_max(options[n]), 1) for n in ("n_best", "max_length"))
    padding = Captions(end, IMPOSSIBLE, 0.0)

    def add_group(group: tf.Tensor, *so_far: tf.Tensor) -> tuple:
        rows = tf.where(groups == group)  # [its photos, 1]
        found = decode(
            {name: tf.gather_nd(values, rows) for name, values in features.items()},
            {name: values[rows[0, 0]] for name, values in options.items()},
        )
        shape = tf.shape(found.tokens)
        room = [[0, 0], [0, count - shape[1]], [0, length - shape[2]]]
        return group + 1, *(
            tf.tensor_scatter_nd_update(
                whole, rows, tf.pad(part, room[: whole.shape.rank], "CONSTANT", value)
            )
            for whole, part, value in zip(so_far, found, padding, strict=True)
        )

    shapes = [photos, count, length], [photos, count], [photos, count, length + 1]
    start = tf.constant(0), *map(tf.fill, shapes, padding)
    last = tf.reduce_max(groups)
    _, *found = tf.while_loop(
        lambda group, *_: group <= last, add_group, start, parallel_iterations=1
    )
    return Captions(*found)
