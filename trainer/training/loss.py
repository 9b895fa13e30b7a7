"""This module computes the cross-entropy loss of a batch, ignoring padding."""

from typing import NamedTuple

import tensorflow as tf

from trainer.data.inputs import Batch
from trainer.decoding.sampling import as_drawn, scheduled_sampling
from trainer.model.dropout import Dropout
from trainer.model.interface import CaptionModel
from trainer.settings import SelfCriticalPhase

# oneDNN compiles and keeps a kernel for each shape of product, and almost every batch has another
# number of tokens. Rounding that number up leaves few shapes, which saves time and memory.
_ROWS_MULTIPLE = 16


class Loss(NamedTuple):
    """A batch's loss terms. They are sums, not means, so they add up over replicas and batches."""

    objective: tf.Tensor  # with the captions' weights and label smoothing
    cross_entropy: tf.Tensor
    tokens: tf.Tensor


def caption_loss(
    model: CaptionModel,
    batch: Batch,
    dropout: Dropout,
    label_smoothing: float = 0.0,
    mixing: tuple[tf.Tensor, tf.Tensor] | None = None,
    sampled_in: SelfCriticalPhase | None = None,
) -> Loss:
    """Compute a batch's loss. `mixing` is scheduled sampling's replacement rate and its seed.

    `sampled_in` is the self-critical phase that sampled the captions, if any. They are then scored
    under its sampling distribution, or a bad sample's probability could fall without limit.
    """
    tokenizer, shape = model.tokenizer, tf.shape(batch["tokens"])
    each = batch["tokens"].shape[1]
    targets = tf.reshape(batch["tokens"], [-1, shape[2]])  # [R, T]
    weight = tf.reshape(batch["weight"], [-1])
    inputs = tf.pad(targets[:, :-1], [[0, 0], [1, 0]], constant_values=tokenizer.start)
    counts = ((inputs != tokenizer.end) | (tf.range(shape[2]) == 0)) & (weight != 0)[:, None]
    if sampled_in is not None:
        counts = counts[:, : sampled_in.max_length]  # any later end token was forced, not sampled
    real = tf.where(counts)
    count = tf.shape(real)[0]
    rows = tf.range(count + -count % _ROWS_MULTIPLE)
    real = tf.gather(real, tf.minimum(rows, count - 1))  # [N, 2]; the added rows get no weight
    weight = tf.where(rows < count, tf.gather(weight, real[:, 0]), 0.0)

    if mixing is not None:
        start = model.prefill(batch, each, dropout.replay())
        memory, state = tf.nest.map_structure(tf.stop_gradient, start)
        inputs = scheduled_sampling(model, memory, state, inputs, *mixing)
    outputs = model.sequence(batch, tf.reshape(inputs, [shape[0], each, shape[2]]), dropout)

    logits = model.logits(tf.gather_nd(outputs, real))  # [N, V]
    if sampled_in is not None:
        logits = as_drawn(tokenizer, logits, sampled_in.temperature, may_end=real[:, 1:] > 0)
    objective, plain = _softmax_loss(logits, tf.gather_nd(targets, real), weight, label_smoothing)
    return Loss(objective, tf.reduce_sum(plain[:count]), tf.cast(count, tf.float32))


def _softmax_loss(
    logits: tf.Tensor, targets: tf.Tensor, weights: tf.Tensor, smoothing: float
) -> tuple[tf.Tensor, tf.Tensor]:
    """Return the weighted, label-smoothed loss and each row's plain loss, with a fused gradient."""

    @tf.custom_gradient
    def both(logits: tf.Tensor) -> tuple:
        # oneDNN's softmax is several times as fast as TensorFlow's cross-entropy kernel.
        probabilities = tf.nn.softmax(logits)
        log_total = tf.reduce_max(logits, axis=1) - tf.math.log(
            tf.reduce_max(probabilities, axis=1)
        )
        places = tf.stack([tf.range(tf.size(targets)), targets], axis=1)
        plain = smoothed = log_total - tf.gather_nd(logits, places)
        if smoothing:
            spread = log_total - tf.reduce_mean(logits, axis=1)
            smoothed = (1 - smoothing) * plain + smoothing * spread
            probabilities -= smoothing / logits.shape[1]
        slope = tf.tensor_scatter_nd_sub(
            probabilities, places, tf.fill(tf.shape(targets), 1 - smoothing)
        )
        losses = tf.reduce_sum(weights * smoothed), plain
        return losses, lambda upstream, _: slope * (upstream * weights)[:, None]

    objective, plain = both(logits)
    return objective, tf.stop_gradient(plain)
