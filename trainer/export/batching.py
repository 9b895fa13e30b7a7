"""Options that differ from photo to photo, as when TensorFlow Serving joins requests in a batch."""

from collections.abc import Callable, Mapping

import tensorflow as tf

from trainer.decoding.search import Captions

Tensors = dict[str, tf.Tensor]


def for_each_photo(scalars: Mapping[str, tf.TensorSpec]) -> dict[str, tf.TensorSpec]:
    return {name: tf.TensorSpec([None], spec.dtype) for name, spec in scalars.items()}


def equal_options(options: Tensors) -> tf.Tensor:
    """[P]: a number that photos share if all their options [P] are equal."""
    rows = tf.stack([tf.cast(values, tf.float64) for values in options.values()], 1)
    return tf.raw_ops.UniqueV2(x=rows, axis=[0]).idx


def by_group(
    decode: Callable[[Tensors], Captions],
    features: Tensors,
    options: Tensors,
    groups: tf.Tensor,
    counts: tf.Tensor,
    end: int,
) -> Captions:
    """Decode each group [P] with its own options, and pad to the most that any asks for."""
    photos = tf.shape(groups)[0]
    count, length = (tf.maximum(tf.reduce_max(n), 1) for n in (counts, options["max_length"]))

    def add_group(group: tf.Tensor, tokens: tf.Tensor, log_prob: tf.Tensor) -> tuple:
        rows = tf.where(groups == group)  # [its photos, 1]
        inputs = {name: tf.gather_nd(values, rows) for name, values in features.items()}
        found = decode(inputs | {name: values[rows[0, 0]] for name, values in options.items()})
        room = [
            [0, 0],
            [0, count - tf.shape(found.tokens)[1]],
            [0, length - tf.shape(found.tokens)[2]],
        ]
        return (
            group + 1,
            tf.tensor_scatter_nd_update(tokens, rows, tf.pad(found.tokens, room, "CONSTANT", end)),
            tf.tensor_scatter_nd_update(
                log_prob, rows, tf.pad(found.log_prob, room[:2], "CONSTANT", float("-inf"))
            ),
        )

    start = tf.constant(0), tf.fill([photos, count, length], end), tf.zeros([photos, count])
    last = tf.reduce_max(groups)
    _, *found = tf.while_loop(
        lambda group, *_: group <= last, add_group, start, parallel_iterations=1
    )
    return Captions(*found)
