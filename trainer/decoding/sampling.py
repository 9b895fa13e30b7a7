"""Drawing words from the decoder: for sampled captions, and for scheduled sampling."""

import tensorflow as tf

from trainer.decoders.base import Decoder, Nest, repeat_rows
from trainer.decoders.layers import Dropout, fold
from trainer.decoders.words import END, SPECIAL, START
from trainer.decoding.search import IMPOSSIBLE, Captions

_LEAST_CHANCE = 1e-37  # a forced END can have none


def sample(
    decoder: Decoder,
    memory: Nest,
    state: Nest,
    count: tf.Tensor,
    max_length: tf.Tensor,
    temperature: tf.Tensor,
    seed: tf.Tensor,
) -> Captions:
    """`count` captions of each photo. Their log_prob is the model's own, at temperature 1."""
    photos = tf.shape(tf.nest.flatten(state)[0])[0]
    rows = photos * count
    memory = decoder.repeat_memory(memory, count)

    def unfinished(length, last, *_):  # type: ignore[no-untyped-def]
        return tf.reduce_any(last != END)

    def extend(length, last, state, tokens, log_prob):  # type: ignore[no-untyped-def]
        step = decoder.step(last, memory, state, Dropout())
        going = tf.cast(tf.where(last != END), tf.int32)  # [R, 1]; only these need logits
        logits = decoder.logits(tf.gather_nd(step.output, going))
        drawn = _draw(logits, temperature, fold(seed, length), may_end=length > 0)
        drawn = tf.where(length < max_length, drawn, END)
        chance = tf.gather(tf.nn.softmax(logits), drawn, batch_dims=1)
        cost = -tf.math.log(tf.maximum(chance, _LEAST_CHANCE))
        last = tf.scatter_nd(going, drawn, [rows])  # the rest get 0, which is END
        tokens += last[:, None] * tf.one_hot(length, max_length, dtype=tf.int32)
        return length + 1, last, step.state, tokens, log_prob - tf.scatter_nd(going, cost, [rows])

    start = (
        tf.constant(0),
        tf.fill([rows], START),
        repeat_rows(state, count),
        tf.fill([rows, max_length], END),
        tf.zeros([rows]),
    )
    *_, tokens, log_prob = tf.while_loop(unfinished, extend, start)
    return Captions(
        tf.reshape(tokens, [photos, count, max_length]), tf.reshape(log_prob, [photos, count])
    )


def mix_in_own_words(
    decoder: Decoder,
    memory: Nest,
    state: Nest,
    inputs: tf.Tensor,
    share: tf.Tensor,
    seed: tf.Tensor,
) -> tf.Tensor:
    """Scheduled sampling (Bengio et al., 2015): inputs [B, T], some replaced by the model's words.

    Each replacement is drawn given the mixed words before it. No gradient flows through a draw, so
    the training pass that follows can still use the decoder's fast whole-sequence method.
    """
    replace = tf.random.stateless_uniform(tf.shape(inputs), fold(seed, 0)) < share
    replace &= inputs != END

    def mix(time: tf.Tensor, state: Nest, mixed: tf.Tensor) -> tuple:
        step = decoder.step(mixed[:, time - 1], memory, state, Dropout())
        rows = tf.cast(tf.where(replace[:, time]), tf.int32)
        logits = decoder.logits(tf.gather_nd(step.output, rows))
        drawn = _draw(logits, 1.0, fold(seed, time), may_end=False)
        places = tf.pad(rows, [[0, 0], [0, 1]], constant_values=time)
        return time + 1, step.state, tf.tensor_scatter_nd_update(mixed, places, drawn)

    length = tf.shape(inputs)[1]
    return tf.while_loop(lambda time, *_: time < length, mix, (1, state, inputs))[2]


def as_drawn(logits: tf.Tensor, temperature: tf.Tensor, may_end: tf.Tensor) -> tf.Tensor:
    """The logits [R, V] that a draw follows: any word, and END if `may_end` [] or [R, 1]."""
    token = tf.range(tf.shape(logits)[1])
    allowed = (token >= len(SPECIAL)) | ((token == END) & may_end)
    return logits / temperature + tf.where(allowed, 0.0, IMPOSSIBLE)


def _draw(
    logits: tf.Tensor, temperature: tf.Tensor, seed: tf.Tensor, may_end: tf.Tensor
) -> tf.Tensor:
    logits = as_drawn(logits, temperature, may_end)
    return tf.random.stateless_categorical(logits, 1, seed, dtype=tf.int32)[:, 0]
