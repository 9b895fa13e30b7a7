"""This module samples tokens from a model, for sampled captions and for scheduled sampling."""

import tensorflow as tf

from trainer.decoding.constraints import IMPOSSIBLE, Constraints
from trainer.decoding.search import Captions
from trainer.model.dropout import Dropout, fold
from trainer.model.interface import CaptionModel, Features, Nest, Tokenizer

_LEAST_PROBABILITY = 1e-37  # a forced end token may have probability 0


def sample(
    model: CaptionModel,
    features: Features,
    count: tf.Tensor,
    max_length: tf.Tensor,
    temperature: tf.Tensor,
    seed: tf.Tensor,
    constraints: Constraints | None = None,
    top_k: tf.Tensor = 0,
    top_p: tf.Tensor = 1.0,
) -> Captions:
    """Sample `count` captions for each photo. Their log_prob is computed at temperature 1.

    If the constraints leave no token to choose, the caption is empty and its log_prob is -inf.
    `seed` has shape [2], or [photos, 2] to make a photo's captions independent of its batch.
    """
    tokenizer, photos = model.tokenizer, tf.shape(features["vector"])[0]
    rows, end = photos * count, tokenizer.end
    memory, first_state = model.prefill(features, count, Dropout())
    shortest = tf.maximum(constraints.min_length, 1) if constraints else 1

    def is_open(length: tf.Tensor, last: tf.Tensor) -> tf.Tensor:
        return (last != end) | (length == 0)  # a model may start from its end token

    def draw(
        logits: tf.Tensor, going: tf.Tensor, tokens: tf.Tensor, length: tf.Tensor
    ) -> tf.Tensor:
        scores = as_drawn(tokenizer, logits, temperature, may_end=length >= shortest)

        def choose(scores: tf.Tensor, attempt: int | tf.Tensor) -> tf.Tensor:
            number = length + attempt * (max_length + 1)
            return _draw(_likeliest(scores, top_k, top_p), seed, number, going, count)

        if constraints is None:
            return choose(scores, 0)[:, 0]
        written = tf.gather_nd(tokens, going)
        scores = constraints.without_repeats(scores, written, length)
        scores, drawn = constraints.without_banned(scores, written, length, choose)
        return tf.where(tf.reduce_max(scores, 1) > IMPOSSIBLE / 2, drawn[:, 0], end)

    def extend(length, last, state, tokens, terms):  # type: ignore[no-untyped-def]
        outputs, state = model.step(last, memory, state)
        going = tf.cast(tf.where(is_open(length, last)), tf.int32)  # only these need logits
        logits = model.logits(tf.gather_nd(outputs, going))
        drawn = draw(logits, going, tokens, length)
        drawn = tf.where(length < max_length, drawn, end)
        probability = tf.gather(tf.nn.softmax(logits), drawn, batch_dims=1)
        cost = -tf.math.log(tf.maximum(probability, _LEAST_PROBABILITY))
        last = tf.tensor_scatter_nd_update(tf.fill([rows], end), going, drawn)
        tokens = tf.where(tf.range(max_length) == length, last[:, None], tokens)
        cost = tf.scatter_nd(going, cost, [rows])[:, None]
        terms = tf.where(tf.range(max_length + 1) == length, -cost, terms)
        return length + 1, last, state, tokens, terms

    start = (
        tf.constant(0),
        tf.fill([rows], tokenizer.start),
        first_state,
        tf.fill([rows, max_length], end),
        tf.zeros([rows, max_length + 1]),
    )
    *_, tokens, terms = tf.while_loop(
        lambda length, last, *_: tf.reduce_any(is_open(length, last)), extend, start
    )
    tokens = tf.reshape(tokens, [photos, count, max_length])
    terms = tf.reshape(terms, [photos, count, max_length + 1])
    is_whole = tf.reduce_sum(tf.cast(tokens != end, tf.int32), 2) >= shortest
    log_prob = tf.where(is_whole, tf.reduce_sum(terms, 2), float("-inf"))
    return Captions(tf.where(is_whole[..., None], tokens, end), log_prob, terms)


def _draw(
    scores: tf.Tensor, seed: tf.Tensor, number: tf.Tensor, rows: tf.Tensor, count: tf.Tensor
) -> tf.Tensor:
    """Sample the next token of each caption. Each `number` gives a new draw from the same seed."""
    if seed.shape.rank == 1:
        return tf.random.stateless_categorical(scores, 1, fold(seed, number), dtype=tf.int32)
    # TensorFlow's generators take one seed for all rows, so each row hashes its own.
    counters = tf.concat([rows % count, tf.fill(tf.shape(rows), number)], 1)
    hashed = tf.fingerprint(tf.concat([tf.gather_nd(seed, rows // count), counters], 1))
    uniform = tf.cast(tf.bitcast(hashed[:, None, :4], tf.uint32), tf.float64) / 2**32
    sums = tf.cumsum(tf.cast(tf.nn.softmax(scores), tf.float64), 1)
    return tf.searchsorted(sums, uniform * sums[:, -1:], side="right")


def scheduled_sampling(
    model: CaptionModel,
    memory: Nest,
    state: Nest,
    inputs: tf.Tensor,
    share: tf.Tensor,
    seed: tf.Tensor,
) -> tf.Tensor:
    """Replace a share of the input tokens with the model's own samples (Bengio et al., 2015).

    Each replacement is drawn given the mixed words before it. No gradient flows through a draw, so
    the training pass that follows can still use the model's fast whole-sequence method.
    """
    replace = tf.random.stateless_uniform(tf.shape(inputs), fold(seed, 0)) < share
    replace &= inputs != model.tokenizer.end

    def mix(time: tf.Tensor, state: Nest, mixed: tf.Tensor) -> tuple:
        outputs, state = model.step(mixed[:, time - 1], memory, state)
        rows = tf.cast(tf.where(replace[:, time]), tf.int32)
        logits = model.logits(tf.gather_nd(outputs, rows))
        logits = as_drawn(model.tokenizer, logits, 1.0, may_end=False)
        drawn = tf.random.stateless_categorical(logits, 1, fold(seed, time), dtype=tf.int32)[:, 0]
        places = tf.pad(rows, [[0, 0], [0, 1]], constant_values=time)
        return time + 1, state, tf.tensor_scatter_nd_update(mixed, places, drawn)

    length = tf.shape(inputs)[1]
    return tf.while_loop(lambda time, *_: time < length, mix, (1, state, inputs))[2]


def as_drawn(
    tokenizer: Tokenizer, logits: tf.Tensor, temperature: tf.Tensor, may_end: tf.Tensor
) -> tf.Tensor:
    allowed = tokenizer.is_text() | ((tf.range(tokenizer.size) == tokenizer.end) & may_end)
    return logits / temperature + tf.where(allowed, 0.0, IMPOSSIBLE)


def _likeliest(scores: tf.Tensor, top_k: tf.Tensor, top_p: tf.Tensor) -> tf.Tensor:
    """Apply top-k and then top-p filtering to next-token scores. Ties at the cut are kept."""

    def cut() -> tf.Tensor:
        size = scores.shape[1]
        best = tf.math.top_k(scores, tf.where(top_k > 0, tf.minimum(top_k, size), size)).values
        is_needed = tf.cumsum(tf.nn.softmax(best), 1, exclusive=True) < top_p
        least = tf.reduce_min(tf.where(is_needed, best, best[:, :1]), 1, keepdims=True)
        return tf.where(scores >= least, scores, IMPOSSIBLE)

    return tf.cond(tf.logical_or(top_k > 0, top_p < 1), cut, lambda: scores)
