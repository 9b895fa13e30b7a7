"""Beam search speed from features, at width 3, against a plain batched search."""

import tensorflow as tf

from benchmarks.rates import Row, matmul_limit, rate, row, with_the_better_compiler
from benchmarks.training import DECODER, FEATURES, TOKENIZER, TOKENS, WIDTH
from trainer.decoders.adapter import DecoderModel
from trainer.decoders.base import Spec
from trainer.decoding.search import Options, beam_search
from trainer.model.dropout import Dropout
from trainer.model.words import END, SPECIAL, START

_BEAMS, _BATCH = 3, 128
# The model is untrained, so every caption is made to end here: 11 words and END, like Flickr8k's.
_WORDS = 11
_SECONDS = 5


def flops_per_photo() -> float:
    """Matrix products only. The first turn has one beam to extend, and each later one has three."""
    gates = WIDTH * 4 * WIDTH
    return 2 * (FEATURES * WIDTH + gates + (1 + _BEAMS * _WORDS) * (2 * gates + WIDTH * TOKENS))


def measure() -> Row:
    model = DecoderModel(Spec(DECODER, TOKENS, FEATURES), TOKENIZER)
    model.decoder.words.bias.assign(-30 * tf.one_hot(END, TOKENS))
    vectors = tf.random.stateless_normal([_BATCH, FEATURES], [0, 0])

    # The options are tensors, as they are in the exported model.
    @tf.function(
        input_signature=[tf.TensorSpec([None, FEATURES]), *[tf.TensorSpec([], tf.int32)] * 2]
    )
    def search(vectors: tf.Tensor, beams: tf.Tensor, max_length: tf.Tensor) -> tf.Tensor:
        options = Options(beams, max_length, length_penalty=0.0, word_bonus=0.0)
        return beam_search(model, {"vector": vectors}, options).tokens[:, 0]

    found = search(vectors, _BEAMS, _WORDS).numpy()

    def baseline(jit_compile: bool) -> float:
        plain = tf.function(lambda vectors: _plain_search(model, vectors), jit_compile=jit_compile)
        # An untrained model has near ties, which rounding may settle either way.
        if (plain(vectors).numpy() == found).all(axis=1).mean() < 0.9:
            raise RuntimeError("The two searches disagree, so their speeds cannot be compared.")
        return rate(lambda: len(plain(vectors).numpy()), _SECONDS)

    ours = rate(lambda: len(search(vectors, _BEAMS, _WORDS).numpy()), _SECONDS)
    theirs = with_the_better_compiler("search", baseline)
    limit = matmul_limit("float32") / flops_per_photo()
    return row("search_float32", "photos/s", ours, theirs, limit)


def _plain_search(model: DecoderModel, vectors: tf.Tensor) -> tf.Tensor:
    """The whole batch in one graph. It knows the length, so it keeps no finished captions."""
    state = model.prefill({"vector": vectors}, _BEAMS, Dropout())[1]
    first_rows = tf.range(_BATCH)[:, None] * _BEAMS
    no_special = tf.where(tf.range(TOKENS) < len(SPECIAL), -1e30, 0.0)
    totals = tf.tile(tf.one_hot([0], _BEAMS, 0.0, -1e30), [_BATCH, 1])  # [B, K]
    tokens = tf.fill([_BATCH * _BEAMS, 1], START)
    for length in range(_WORDS + 1):
        outputs, state = model.step(tokens[:, -1], (), state)
        scores = tf.reshape(totals, [-1, 1]) + tf.nn.log_softmax(model.logits(outputs))
        if length == _WORDS:
            break
        totals, best = tf.math.top_k(tf.reshape(scores + no_special, [_BATCH, -1]), _BEAMS)
        parents = tf.reshape(first_rows + best // TOKENS, [-1])
        state = model.reorder(state, parents)
        tokens = tf.concat([tf.gather(tokens, parents), tf.reshape(best % TOKENS, [-1, 1])], 1)
    winner = tf.argmax(tf.reshape(scores[:, END], [_BATCH, _BEAMS]), 1, tf.int32)
    return tf.gather(tokens, first_rows[:, 0] + winner)[:, 1:]
