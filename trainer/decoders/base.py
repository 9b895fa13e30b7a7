"""This module defines the base class of decoders, which adapter.py wraps as a CaptionModel."""

from dataclasses import dataclass
from typing import NamedTuple

import keras
import tensorflow as tf

from trainer.decoders.layers import Linear, Words
from trainer.decoders.lstm import Lstm
from trainer.model.dropout import Dropout
from trainer.model.interface import Nest, repeat_rows
from trainer.settings import DecoderSettings


@dataclass(frozen=True)
class Spec:
    settings: DecoderSettings
    vocabulary_size: int
    vector_size: int
    grid_channels: int | None = None
    precision: str = "float32"


class Step(NamedTuple):
    output: tf.Tensor  # [B, hidden_size], for `logits`
    state: Nest
    attention: tf.Tensor | None = None  # [B, N]: the weight of each grid cell


class Decoder(keras.layers.Layer):
    """The base class of decoders. A subclass makes its layers, and defines `start` and `step`."""

    needs_grid = False

    def __init__(self, spec: Spec) -> None:
        super().__init__()
        self.spec = spec
        self.settings = spec.settings
        self.words = Words(
            spec.vocabulary_size,
            spec.settings.embedding_size,
            spec.settings.hidden_size,
            spec.settings.tie_embeddings,
            spec.precision,
        )

    def linear(self, inputs: int, outputs: int, bias: bool = True) -> Linear:
        return Linear(inputs, outputs, self.spec.precision, bias)

    def lstm(self, inputs: int, units: int) -> Lstm:
        return Lstm(inputs, units, self.spec.precision)

    def start(self, vector: tf.Tensor, grid: tf.Tensor | None, drop: Dropout) -> tuple[Nest, Nest]:
        """Start a caption for each photo. Return the constant `memory` for `step`, and a state.

        `vector` has pooled features [photos, width], and `grid` has [photos, cells, channels].
        """
        raise NotImplementedError

    def step(self, tokens: tf.Tensor, memory: Nest, state: Nest, drop: Dropout) -> Step:
        """Read one token of each caption, and return the output and the next state."""
        raise NotImplementedError

    def logits(self, outputs: tf.Tensor) -> tf.Tensor:
        """Turn the decoder's outputs into next-token logits [outputs, vocabulary_size]."""
        return self.words.logits(outputs)

    def sequence(self, tokens: tf.Tensor, memory: Nest, state: Nest, drop: Dropout) -> tf.Tensor:
        """Return the decoder's output at every position of the tokens [captions, length]."""
        return self.unroll(tokens, memory, state, drop, "output")

    def repeat_memory(self, memory: Nest, copies: int | tf.Tensor) -> Nest:
        """Repeat each photo's encoded features (`memory`) for each of its `copies` captions."""
        return repeat_rows(memory, copies)

    def unroll(
        self, tokens: tf.Tensor, memory: Nest, state: Nest, drop: Dropout, part: str
    ) -> tf.Tensor:
        """Run `step` at each position of `tokens`, and stack its results' field named `part`."""
        length = tf.shape(tokens)[1]
        dropout_at = drop.for_loop()

        def advance(time: tf.Tensor, state: Nest, parts: tf.TensorArray) -> tuple:
            step = self.step(tokens[:, time], memory, state, dropout_at(time))
            return time + 1, step.state, parts.write(time, getattr(step, part))

        *_, parts = tf.while_loop(
            lambda time, *_: time < length, advance, (0, state, tf.TensorArray(tf.float32, length))
        )
        return tf.transpose(parts.stack(), [1, 0, 2])
