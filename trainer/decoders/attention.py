"""This module implements the soft-attention decoder of Show, Attend and Tell (Xu et al., 2015).

As in the paper, each word comes from a gated, weighted mean of the grid, through a deep output
layer. Unlike in the paper, the LSTM's new state is the attention query, and the result is not fed
back into the LSTM. Training can therefore compute attention for all words at once.
"""

import math
from typing import NamedTuple

import tensorflow as tf

from trainer.decoders.base import Decoder, Spec, Step
from trainer.decoders.layers import by_photo
from trainer.model.dropout import Dropout
from trainer.model.interface import Nest


class _Memory(NamedTuple):
    cells: tf.Tensor  # [P, N, A], one row per photo however many captions it has
    gist: tf.Tensor  # [P, 1, E], from the pooled vector


class ShowAttendAndTell(Decoder):
    needs_grid = True

    def __init__(self, spec: Spec) -> None:
        super().__init__(spec)
        assert spec.grid_channels is not None
        embedding, hidden = self.settings.embedding_size, self.settings.hidden_size
        attention = self.settings.attention_size
        self.project = self.linear(spec.vector_size, embedding, bias=False)
        self.project_grid = self.linear(spec.grid_channels, attention)
        self.core = self.lstm(embedding, hidden)
        self.query = self.linear(hidden, attention)
        self.gate = self.linear(hidden, 1)
        self.mix = self.linear(attention, hidden, bias=False)

    def start(self, vector: tf.Tensor, grid: tf.Tensor | None, drop: Dropout) -> tuple[Nest, Nest]:
        gist = self.project(vector)
        cells = drop(self.project_grid(grid), self.settings.dropout)
        return _Memory(cells, gist[:, None]), self.core.step(drop(gist, self.settings.dropout))

    def repeat_memory(self, memory: Nest, copies: int | tf.Tensor) -> Nest:
        return memory

    def step(self, tokens: tf.Tensor, memory: Nest, state: Nest, drop: Dropout) -> Step:
        state = self.core.step(self._inputs(tokens, memory, drop), state)
        output, attention = self._attend(state.hidden, memory, drop)
        return Step(output, state, tf.reshape(attention, [-1, tf.shape(attention)[2]]))

    def sequence(self, tokens: tf.Tensor, memory: Nest, state: Nest, drop: Dropout) -> tf.Tensor:
        hidden = self.core.sequence(self._inputs(tokens, memory, drop), state)
        return self._attend(hidden, memory, drop)[0]

    def _inputs(self, tokens: tf.Tensor, memory: _Memory, dropout: Dropout) -> tf.Tensor:
        words = self.words.embed(tokens)
        inputs = _like(by_photo(words, memory.cells) + 0.5 * memory.gist, words)
        return dropout(inputs, self.settings.dropout)

    def _attend(
        self, hidden: tf.Tensor, memory: _Memory, dropout: Dropout
    ) -> tuple[tf.Tensor, tf.Tensor]:
        asking = by_photo(hidden, memory.cells)  # [P, Q, H]
        scores = tf.matmul(self.query(asking), memory.cells, transpose_b=True)  # [P, Q, N]
        attention = tf.nn.softmax(scores / math.sqrt(self.settings.attention_size))
        context = tf.matmul(attention, memory.cells) * tf.sigmoid(self.gate(asking))
        output = hidden + _like(tf.tanh(self.mix(context)), hidden)
        return dropout(output, self.settings.dropout), attention


def _like(values: tf.Tensor, model: tf.Tensor) -> tf.Tensor:
    return tf.ensure_shape(tf.reshape(values, tf.shape(model)), model.shape)
