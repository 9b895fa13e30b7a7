"""Beam search speed from features, at width 3, against a Python loop over one photo at a time."""

import itertools
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from benchmarks.training import DECODER, FEATURES, TOKENIZER, TOKENS, WIDTH, rate
from trainer.decoders.adapter import DecoderModel
from trainer.decoders.base import Spec
from trainer.decoders.words import END, SPECIAL, START
from trainer.decoding.search import Options, beam_search
from trainer.dropout import Dropout
from trainer.interface import Nest

_BEAMS, _BATCH = 3, 128
# The model is untrained, so every caption is made to end here: 11 words and END, like Flickr8k's.
_WORDS = 11
_SECONDS = 5


def flops_per_photo() -> float:
    """Matrix products only. The first turn has one beam to extend, and each later one has three."""
    gates = WIDTH * 4 * WIDTH
    return 2 * (FEATURES * WIDTH + gates + (1 + _BEAMS * _WORDS) * (2 * gates + WIDTH * TOKENS))


def measure(flops_per_second: float, scratch: Path) -> list[dict[str, Any]]:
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

    loop = _OnePhotoLoop(model)
    found = search(vectors, _BEAMS, _WORDS).numpy().tolist()
    if [loop(vector) for vector in vectors[:4]] != found[:4]:
        raise RuntimeError("The two searches disagree, so their speeds cannot be compared.")
    photos = itertools.cycle(list(vectors))
    return [
        {
            "name": "search",
            "ours": rate(lambda: len(search(vectors, _BEAMS, _WORDS)), _SECONDS),
            "baseline": rate(lambda: len([loop(next(photos))]), _SECONDS),
            "limit": flops_per_second / flops_per_photo(),
            "unit": "photos/s",
        }
    ]


class _OnePhotoLoop:
    """One compiled call per word for all of a photo's beams, with the bookkeeping in NumPy."""

    def __init__(self, model: DecoderModel) -> None:
        self._start = tf.function(
            lambda vector: model.prefill({"vector": vector[None]}, 1, Dropout())[1]
        )

        @tf.function
        def step(tokens: tf.Tensor, state: Nest, parents: tf.Tensor) -> tuple:
            state = tf.nest.map_structure(lambda part: tf.gather(part, parents), state)
            outputs, state = model.step(tokens, (), state)
            return tf.nn.log_softmax(model.logits(outputs)), state

        self._step = step

    def __call__(self, vector: tf.Tensor) -> list[int]:
        state, parents, totals = self._start(vector), np.zeros(1, int), np.zeros(1)
        captions = [[START]]
        for length in range(_WORDS + 1):
            last = np.array([caption[-1] for caption in captions])
            log_probs, state = self._step(last, state, parents)
            scores = totals[:, None] + log_probs.numpy()
            if length == _WORDS:
                break
            scores[:, : len(SPECIAL)] = -np.inf
            best = np.argpartition(-scores.ravel(), _BEAMS)[:_BEAMS]
            parents, words = np.divmod(best, TOKENS)
            totals = scores.ravel()[best]
            captions = [[*captions[p], int(w)] for p, w in zip(parents, words, strict=True)]
        return captions[int(scores[:, END].argmax())][1:]
