"""What a decoder implements. adapter.py makes a CaptionModel of it."""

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
    """What a decoder is built from."""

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
    """Subclasses make their layers in `__init__`, and define `start` and `step`."""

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
        """From vector [B, D] and grid [B, N, C]: what no step changes, and the first state."""
        raise NotImplementedError

    def step(self, tokens: tf.Tensor, memory: Nest, state: Nest, drop: Dropout) -> Step:
        """Read one token [B] of each caption."""
        raise NotImplementedError

    def logits(self, outputs: tf.Tensor) -> tf.Tensor:
        """Scores [rows, vocabulary_size] for the next token. Padding never gets this far."""
        return self.words.logits(outputs)

    def sequence(self, tokens: tf.Tensor, memory: Nest, state: Nest, drop: Dropout) -> tf.Tensor:
        """The outputs [B, T, ...] for tokens [B, T]. Override it if there is a faster way."""
        return self.unroll(tokens, memory, state, drop, "output")

    def repeat_memory(self, memory: Nest, copies: int | tf.Tensor) -> Nest:
        """The memory for `copies` captions of each photo, which lie next to each other."""
        return repeat_rows(memory, copies)

    def unroll(
        self, tokens: tf.Tensor, memory: Nest, state: Nest, drop: Dropout, part: str
    ) -> tf.Tensor:
        """Step through tokens [B, T], and stack that part of each Step along the second axis."""
        length = tf.shape(tokens)[1]
        dropout_at = drop.for_loop()

        def advance(time: tf.Tensor, state: Nest, parts: tf.TensorArray) -> tuple:
            step = self.step(tokens[:, time], memory, state, dropout_at(time))
            return time + 1, step.state, parts.write(time, getattr(step, part))

        *_, parts = tf.while_loop(
            lambda time, *_: time < length, advance, (0, state, tf.TensorArray(tf.float32, length))
        )
        return tf.transpose(parts.stack(), [1, 0, 2])
