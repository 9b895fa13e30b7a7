"""This module turns photo bytes into features, for bulk encoding, fine-tuning and serving alike."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import tensorflow as tf
from safetensors.numpy import load_file

from trainer.encoders import ENCODERS, pixels
from trainer.encoders.network import Arrays, FrozenNetwork, Network, TunedNetwork, read_weights

Features = tuple[tf.Tensor, tf.Tensor | None]  # vector [B, D] and grid [B, G*G, C], float32

# Nothing here branches on a tensor, and AutoGraph would take seconds to find that out.
do_not_convert = tf.autograph.experimental.do_not_convert

# Each use of a step's seed draws from a stream of its own.
_CROP, _COLOUR, _FLIP, _VECTOR_DROPOUT, _GRID_DROPOUT = range(5)


@dataclass(frozen=True)
class Tuning:
    layers: int | None = None  # the last N blocks, or all of them
    train_batch_norm: bool = False
    dropout: float = 0.0
    crop: bool = False
    colour: bool = False
    flip: bool = False


class PhotoEncoder(tf.Module):
    """An encoder with its preprocessing. Without `tuning` it is frozen.

    `weights_path` is the published safetensors file, and `tuned_path` holds fine-tuned weights from
    `get_weights`. The network computes in `dtype`, but its features are always float32.
    """

    def __init__(
        self,
        name: str,
        weights_path: str | Path | None,
        grid_size: int | None,
        dtype: str = "float32",
        tuning: Tuning | None = None,
        tuned_path: Path | None = None,
    ) -> None:
        super().__init__(name=name)
        self._spec = ENCODERS[name]
        self.side, self.resampling = self._spec.size + self._spec.margin, self._spec.resampling
        self._tuning = tuning or Tuning()
        self._grid_side = None if grid_size is None else min(grid_size, self._spec.grid_side)
        tuned = load_file(tuned_path) if tuned_path else {}
        arrays = read_weights(name, weights_path) | tuned
        self._tuned_before = frozenset(tuned)
        self.network: Network = (
            FrozenNetwork(name, arrays, dtype)
            if tuning is None
            else TunedNetwork(name, arrays, dtype, tuning.layers, tuning.train_batch_norm)
        )

    @property
    def vector_size(self) -> int:
        return self._spec.vector_size

    @property
    def grid_shape(self) -> tuple[int, int] | None:
        return None if self._grid_side is None else (self._grid_side**2, self._spec.grid_channels)

    def __call__(
        self, photos: tf.Tensor, training: bool = False, seed: tf.Tensor | None = None
    ) -> Features:
        """Encode a batch of JPEG or PNG files. Training needs a new `seed` per step and replica."""
        return self.features(self.pixels(photos, training, seed), training, seed)

    @do_not_convert
    def from_pixels(self, images: tf.Tensor) -> Features:
        return self.features(pixels.centre_crop(images, self._spec.size))

    @do_not_convert
    def pixels(
        self, photos: tf.Tensor, training: bool = False, seed: tf.Tensor | None = None
    ) -> tf.Tensor:
        """Decode, crop and augment photos. It needs no weights, so an input pipeline can run it."""
        size = self._spec.size
        images = pixels.decode(tf.convert_to_tensor(photos, tf.string), self.side, self.resampling)
        if training and self._tuning.crop:
            images = pixels.random_crop(images, size, _stream(seed, _CROP))
        else:
            images = pixels.centre_crop(images, size)
        if training and self._tuning.colour:
            images = pixels.random_colour(images, _stream(seed, _COLOUR))
        if training and self._tuning.flip:
            images = pixels.random_flip(images, _stream(seed, _FLIP))
        return images

    @do_not_convert
    def features(
        self, images: tf.Tensor, training: bool = False, seed: tf.Tensor | None = None
    ) -> Features:
        vector, cells = self.network(images, training)
        if training:
            vector = self._dropout(vector, seed, _VECTOR_DROPOUT)
        if self._grid_side is None:
            return vector, None
        grid = _pool(cells, self._grid_side)
        if training:  # not rounded: the cast would flush small gradients to zero
            return vector, self._dropout(grid, seed, _GRID_DROPOUT)
        # The store keeps grids in half precision, and serving must see the same numbers.
        return vector, tf.cast(tf.cast(grid, tf.float16), tf.float32)

    @property
    def trainable(self) -> dict[str, tf.Variable]:
        return {name: each for name, each in self._fitted().items() if each.trainable}

    def get_weights(self) -> Arrays:
        """Return the weights that fine-tuning has changed, in this phase or an earlier one."""
        return {name: variable.numpy() for name, variable in self._fitted().items()}

    def set_weights(self, arrays: Mapping[str, np.ndarray]) -> None:
        for name, variable in self._fitted().items():
            variable.assign(arrays[name])

    def _fitted(self) -> dict[str, tf.Variable]:
        if not isinstance(self.network, TunedNetwork):
            raise TypeError("a frozen encoder has no trainable weights to get or set")
        learning = self.network.statistics
        return {
            name: variable
            for name, variable in sorted(self.network.weights.items())
            if variable.trainable or name in learning or name in self._tuned_before
        }

    def _dropout(self, values: tf.Tensor, seed: tf.Tensor | None, stream: int) -> tf.Tensor:
        if not self._tuning.dropout:
            return values
        rate = self._tuning.dropout
        return tf.nn.experimental.stateless_dropout(values, rate, _stream(seed, stream))


def _stream(seed: tf.Tensor | None, number: int) -> tf.Tensor:
    if seed is None:
        raise ValueError("training with augmentation or dropout needs a seed")
    return tf.random.experimental.stateless_fold_in(tf.cast(seed, tf.int64), np.int64(number))


def _pool(cells: tf.Tensor, side: int) -> tf.Tensor:
    _, native, _, channels = cells.shape
    if native % side == 0:
        step = native // side
        pooled = cells if step == 1 else tf.nn.avg_pool2d(cells, step, step, "VALID")
        return tf.reshape(pooled, [-1, side * side, channels])
    shares = np.zeros((side, native), np.float32)
    for cell in range(side):
        start, end = cell * native // side, math.ceil((cell + 1) * native / side)
        shares[cell, start:end] = 1 / (end - start)
    flat = tf.reshape(cells, [-1, native * native, channels])
    return tf.einsum("gn,bnc->bgc", np.kron(shares, shares), flat)
