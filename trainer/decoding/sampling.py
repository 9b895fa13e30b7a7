"""Drawing tokens from a model: for sampled captions, and for scheduled sampling."""

import tensorflow as tf

from trainer.decoding.search import IMPOSSIBLE, Captions
from trainer.dropout import Dropout, fold
from trainer.interface import CaptionModel, Features, Nest, Tokenizer

_LEAST_PROBABILITY = 1e-37  # a forced end can have none


def sample(
    model: CaptionModel,
    features: Features,
    count: tf.Tensor,
    max_length: tf.Tensor,
    temperature: tf.Tensor,
    seed: tf.Tensor,
) -> Captions:
    """`count` captions of each photo. Their log_prob is the model's own, at temperature 1."""
    tokenizer, photos = model.tokenizer, tf.shape(features["vector"])[0]
    rows, end = photos * count, tokenizer.end
    memory, first_state = model.prefill(features, count, Dropout())

    def is_open(length: tf.Tensor, last: tf.Tensor) -> tf.Tensor:
        return (last != end) | (length == 0)  # a model may start from its end token

    def extend(length, last, state, tokens, log_prob):  # type: ignore[no-untyped-def]
        outputs, state = model.step(last, memory, state)
        going = tf.cast(tf.where(is_open(length, last)), tf.int32)  # only these need logits
        logits = model.logits(tf.gather_nd(outputs, going))
        drawn = _draw(tokenizer, logits, temperature, fold(seed, length), may_end=length > 0)
        drawn = tf.where(length < max_length, drawn, end)
        probability = tf.gather(tf.nn.softmax(logits), drawn, batch_dims=1)
        cost = -tf.math.log(tf.maximum(probability, _LEAST_PROBABILITY))
        last = tf.tensor_scatter_nd_update(tf.fill([rows], end), going, drawn)
        tokens = tf.where(tf.range(max_length) == length, last[:, None], tokens)
        return length + 1, last, state, tokens, log_prob - tf.scatter_nd(going, cost, [rows])

    start = (
        tf.constant(0),
        tf.fill([rows], tokenizer.start),
        first_state,
        tf.fill([rows, max_length], end),
        tf.zeros([rows]),
    )
    *_, tokens, log_prob = tf.while_loop(
        lambda length, last, *_: tf.reduce_any(is_open(length, last)), extend, start
    )
    return Captions(
        tf.reshape(tokens, [photos, count, max_length]), tf.reshape(log_prob, [photos, count])
    )


def mix_in_own_words(
    model: CaptionModel,
    memory: Nest,
    state: Nest,
    inputs: tf.Tensor,
    share: tf.Tensor,
    seed: tf.Tensor,
) -> tf.Tensor:
    """Scheduled sampling (Bengio et al., 2015): inputs [R, T], some replaced by the model's words.

    Each replacement is drawn given the mixed words before it. No gradient flows through a draw, so
    the training pass that follows can still use the model's fast whole-sequence method.
    """
    replace = tf.random.stateless_uniform(tf.shape(inputs), fold(seed, 0)) < share
    replace &= inputs != model.tokenizer.end

    def mix(time: tf.Tensor, state: Nest, mixed: tf.Tensor) -> tuple:
        outputs, state = model.step(mixed[:, time - 1], memory, state)
        rows = tf.cast(tf.where(replace[:, time]), tf.int32)
        logits = model.logits(tf.gather_nd(outputs, rows))
        drawn = _draw(model.tokenizer, logits, 1.0, fold(seed, time), may_end=False)
        places = tf.pad(rows, [[0, 0], [0, 1]], constant_values=time)
        return time + 1, state, tf.tensor_scatter_nd_update(mixed, places, drawn)

    length = tf.shape(inputs)[1]
    return tf.while_loop(lambda time, *_: time < length, mix, (1, state, inputs))[2]


def as_drawn(
    tokenizer: Tokenizer, logits: tf.Tensor, temperature: tf.Tensor, may_end: tf.Tensor
) -> tf.Tensor:
    """The logits [R, V] that a draw follows: any text, and the end if `may_end` [] or [R, 1]."""
    allowed = tokenizer.is_text() | ((tf.range(tokenizer.size) == tokenizer.end) & may_end)
    return logits / temperature + tf.where(allowed, 0.0, IMPOSSIBLE)


def _draw(
    tokenizer: Tokenizer,
    logits: tf.Tensor,
    temperature: tf.Tensor,
    seed: tf.Tensor,
    may_end: tf.Tensor,
) -> tf.Tensor:
    logits = as_drawn(tokenizer, logits, temperature, may_end)
    return tf.random.stateless_categorical(logits, 1, seed, dtype=tf.int32)[:, 0]
