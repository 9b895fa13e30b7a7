"""A decoder together with the scaling of its features: everything that is learned from captions."""

from collections.abc import Mapping

import keras
import numpy as np
import tensorflow as tf

from captions.errors import InputError
from trainer.decoders import decoder_class
from trainer.decoders.base import Nest, Spec
from trainer.decoders.layers import Dropout
from trainer.decoders.words import START

Arrays = Mapping[str, np.ndarray]

_UNIFORM_RANGE = 0.08


class Standardize(keras.layers.Layer):
    def __init__(self, size: int) -> None:
        super().__init__()
        self.mean = self.add_weight(shape=(size,), initializer="zeros", trainable=False)
        self.scale = self.add_weight(shape=(size,), initializer="ones", trainable=False)

    def fit(self, features: np.ndarray) -> None:
        rows = features.reshape(-1, features.shape[-1]).astype(np.float32)
        deviation = rows.std(axis=0)
        # A feature that hardly varies over these photos must not explode on another one.
        floor = 0.1 * deviation.mean() or 1.0
        self.mean.assign(rows.mean(axis=0))
        self.scale.assign(1 / np.maximum(deviation, floor))

    def call(self, features: tf.Tensor) -> tf.Tensor:
        return (features - self.mean.value) * self.scale.value


class Captioner:
    def __init__(self, spec: Spec, seed: int = 0) -> None:
        keras.utils.set_random_seed(seed)
        self.spec = spec
        self._vectors = Standardize(spec.vector_size)
        self._grids = Standardize(spec.grid_channels) if spec.grid_channels else None
        decoder = decoder_class(spec.settings.name)
        try:
            self.decoder = decoder(spec)
            self.has_attention = self._try_one_step()
        except Exception as error:  # the user's code can raise anything
            raise InputError(
                f"The decoder {spec.settings.name} (decoder.name) failed on a trial step. "
                f"{type(error).__name__}: {error}"
            ) from error
        layers = {"vector": self._vectors, "grid": self._grids, "decoder": self.decoder}
        # By position, because the names that Keras makes up differ from process to process.
        self.variables: dict[str, tf.Variable] = {
            f"{name}.{index:03}": weight.value
            for name, layer in layers.items()
            if layer is not None
            for index, weight in enumerate(layer.weights)
        }
        self.trainable = [weight.value for weight in self.decoder.trainable_weights]

    def start(
        self, vector: tf.Tensor, grid: tf.Tensor | None, drop: Dropout | None = None
    ) -> tuple[Nest, Nest]:
        """The decoder's memory and first state, from the encoder's features."""
        drop = drop or Dropout()
        rate = self.spec.settings.feature_dropout
        vector = drop(self._vectors(vector), rate)
        grid = None if self._grids is None else self._grids(tf.cast(grid, tf.float32))
        return self.decoder.start(vector, grid, drop)

    def initialize(self, vectors: np.ndarray, grids: np.ndarray | None, counts: np.ndarray) -> None:
        """Fit a new model to a sample of the features, and to how often each token is seen."""
        if self.spec.settings.standardize:
            self._vectors.fit(vectors)
            if self._grids is not None and grids is not None:
                self._grids.fit(grids)
        if self.spec.settings.init == "uniform":
            for variable in self.trainable:
                if variable.shape.rank > 1:
                    draw = keras.initializers.RandomUniform(-_UNIFORM_RANGE, _UNIFORM_RANGE)
                    variable.assign(draw(variable.shape))
        else:
            self.decoder.words.bias.assign(np.log((counts + 1) / (counts + 1).sum()))

    def get_weights(self) -> dict[str, np.ndarray]:
        return {name: variable.numpy() for name, variable in self.variables.items()}

    def set_weights(self, weights: Arrays) -> None:
        for name, variable in self.variables.items():
            variable.assign(weights[name])

    def _try_one_step(self) -> bool:
        """Build any lazy Keras layers, check the shapes, and see whether the decoder attends."""
        spec = self.spec
        grid = tf.zeros([2, 4, spec.grid_channels]) if spec.grid_channels else None
        memory, state = self.start(tf.zeros([2, spec.vector_size]), grid)
        step = self.decoder.step(tf.constant([START, START]), memory, state, Dropout())
        tf.nest.assert_same_structure(state, step.state)
        if not tf.nest.flatten(state):
            raise ValueError("the state must hold at least one tensor")
        shape = self.decoder.logits(step.output).shape
        if shape != [2, spec.vocabulary_size]:
            raise ValueError(f"logits have shape {shape}, and not (2, {spec.vocabulary_size})")
        return grid is not None and step.attention is not None
