"""One trace of a model's prefill and one of its step, for every search and sampling of an export.

Tracing a language model's layers again for each of them would be much of an export's time.
"""

from collections.abc import Callable
from typing import Any

import tensorflow as tf

from trainer.model.dropout import Dropout
from trainer.model.interface import CaptionModel, Features, Nest


class SharedSteps:
    """Stands in for the model in `beam_search` and `sample`."""

    def __init__(self, model: CaptionModel, features: dict[str, tf.TensorSpec]) -> None:
        self._model = model
        self._prefill = _function(
            lambda given, copies: model.prefill(given, copies, Dropout()),
            [features, tf.TensorSpec([], tf.int32)],
        )
        self._step: Callable | None = None

    def __getattr__(self, name: str) -> Any:
        return getattr(self._model, name)

    def prefill(self, features: Features, copies: tf.Tensor, dropout: Dropout) -> tuple[Nest, Nest]:
        started = self._prefill(features, copies)
        if self._step is None:
            specs = tf.nest.map_structure(tf.TensorSpec.from_tensor, started)
            self._step = _function(self._model.step, [tf.TensorSpec([None], tf.int32), *specs])
        return started

    def step(self, tokens: tf.Tensor, memory: Nest, state: Nest) -> tuple[tf.Tensor, Nest]:
        assert self._step
        return self._step(tokens, memory, state)


def _function(body: Callable, specs: list[Any]) -> Callable:
    return tf.function(body, specs, autograph=False)
