"""This module implements Show and Tell (Vinyals et al., 2015), an LSTM fed the photo once."""

import tensorflow as tf

from trainer.decoders.base import Decoder, Spec, Step
from trainer.model.dropout import Dropout
from trainer.model.interface import Nest


class ShowAndTell(Decoder):
    def __init__(self, spec: Spec) -> None:
        super().__init__(spec)
        self.project = self.linear(spec.vector_size, self.settings.embedding_size, bias=False)
        self.core = self.lstm(self.settings.embedding_size, self.settings.hidden_size)

    def start(self, vector: tf.Tensor, grid: tf.Tensor | None, drop: Dropout) -> tuple[Nest, Nest]:
        return (), self.core.step(drop(self.project(vector), self.settings.dropout))

    def step(self, tokens: tf.Tensor, memory: Nest, state: Nest, drop: Dropout) -> Step:
        state = self.core.step(drop(self.words.embed(tokens), self.settings.dropout), state)
        return Step(drop(state.hidden, self.settings.dropout), state)

    def sequence(self, tokens: tf.Tensor, memory: Nest, state: Nest, drop: Dropout) -> tf.Tensor:
        hidden = self.core.sequence(drop(self.words.embed(tokens), self.settings.dropout), state)
        return drop(hidden, self.settings.dropout)
