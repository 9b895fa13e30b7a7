"""This module binds an encoder's forward function to its weights, either frozen or trainable.

Weights keep their publishers' names and PyTorch's layout in files and in tuned variables. Each
layer says how to turn them into what it computes with; a frozen network does that once.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from pkgutil import resolve_name

import numpy as np
import tensorflow as tf
from safetensors import SafetensorError, safe_open

from captions.errors import InputError
from trainer.encoders import ENCODERS
from trainer.encoders.layers import Layers, Prepare, Shapes

Arrays = dict[str, np.ndarray]

_STATISTICS_RATE = 0.01  # how far one batch moves batch norm's running mean and variance


@dataclass(frozen=True)
class Architecture:
    # Pixels [B, S, S, 3] in 0..255 -> vector [B, D] and grid [B, G, G, C]
    forward: Callable[[Layers, tf.Tensor], tuple[tf.Tensor, tf.Tensor]]
    # A name in a publisher's file -> the name that `forward` uses
    rename: Callable[[str], str] = str
    # The name prefixes of the weights that stay in float32, because bfloat16 is too coarse for them
    float32_prefixes: tuple[str, ...] = ()
    # Generates the weights of an encoder that is not pretrained
    built_in: Callable[[], Arrays] | None = None


class Network(tf.Module):
    """The base of frozen and tuned encoders: float32 in and out, computing in `dtype`."""

    statistics: Mapping[str, tf.Variable] = {}  # the batch norm statistics that are trained

    def __init__(self, encoder: str, dtype: str) -> None:
        super().__init__(name=encoder)
        self._encoder = encoder
        self._dtype = dtype

    def __call__(self, pixels: tf.Tensor, training: bool = False) -> tuple[tf.Tensor, tf.Tensor]:
        # oneDNN's convolutions fail on an empty batch, so a blank photo stands in for one.
        count = tf.shape(pixels)[0]
        blanks = tf.maximum(1 - count, 0)
        pixels = tf.ensure_shape(
            tf.pad(pixels, [[0, blanks], [0, 0], [0, 0], [0, 0]]), [None, *pixels.shape[1:]]
        )
        layers = Layers(self._fetch)
        if training:
            layers.statistics = self.statistics
            layers.statistics_rate = _STATISTICS_RATE * tf.cast(1 - blanks, tf.float32)
        vector, grid = architecture_of(self._encoder).forward(layers, pixels)
        return tf.cast(vector[:count], tf.float32), tf.cast(grid[:count], tf.float32)

    def _dtype_of(self, shapes: Shapes) -> str:
        needs_float32 = next(iter(shapes)).startswith(
            architecture_of(self._encoder).float32_prefixes
        )
        return "float32" if needs_float32 and self._dtype == "bfloat16" else self._dtype

    def _fetch(self, shapes: Shapes, prepare: Prepare) -> Sequence[tf.Tensor]:
        raise NotImplementedError


class FrozenNetwork(Network):
    """An encoder network with fixed weights, whose batch norm is folded into the convolutions."""

    def __init__(self, encoder: str, arrays: Arrays, dtype: str) -> None:
        super().__init__(encoder, dtype)
        # Variables, because a SavedModel would repeat constants in every signature.
        self._prepared = {
            next(iter(use.shapes)): [
                tf.Variable(tf.cast(value, self._dtype_of(use.shapes)), trainable=False)
                for value in use.prepare(*(arrays[name] for name in use.shapes))
            ]
            for use in _weight_requests(encoder)
        }

    def _fetch(self, shapes: Shapes, prepare: Prepare) -> Sequence[tf.Tensor]:
        return [tf.convert_to_tensor(value) for value in self._prepared[next(iter(shapes))]]


class TunedNetwork(Network):
    """An encoder for fine-tuning. Its last `blocks` blocks are trainable, or all if None."""

    def __init__(
        self, encoder: str, arrays: Arrays, dtype: str, blocks: int | None, train_batch_norm: bool
    ) -> None:
        super().__init__(encoder, dtype)
        uses = _weight_requests(encoder)
        last_frozen = -1 if blocks is None else uses[-1].block - blocks
        self.weights: dict[str, tf.Variable] = {}
        self.statistics: dict[str, tf.Variable] = {}
        for use in uses:
            tuned = use.block > last_frozen
            for name in use.shapes:
                make = partial(tf.Variable, arrays[name], name=name.replace(".", "/"))
                if not name.endswith((".running_mean", ".running_var")):
                    self.weights[name] = make(trainable=tuned)
                elif tuned and train_batch_norm:
                    # Each replica keeps its own; reading or saving them takes the mean.
                    self.weights[name] = self.statistics[name] = make(
                        trainable=False,
                        synchronization=tf.VariableSynchronization.ON_READ,
                        aggregation=tf.VariableAggregation.MEAN,
                    )
                else:
                    self.weights[name] = make(trainable=False)

    def _fetch(self, shapes: Shapes, prepare: Prepare) -> Sequence[tf.Tensor]:
        values = prepare(*(tf.convert_to_tensor(self.weights[name]) for name in shapes))
        return [tf.cast(value, self._dtype_of(shapes)) for value in values]


def weight_shapes(encoder: str) -> Shapes:
    return {name: shape for use in _weight_requests(encoder) for name, shape in use.shapes.items()}


def read_weights(encoder: str, path: str | Path | None) -> Arrays:
    architecture = architecture_of(encoder)
    if path is None:
        if architecture.built_in is None:
            raise InputError(f"{encoder} needs pretrained weights: set encoder.weights.")
        return architecture.built_in()
    arrays = {}
    try:
        with safe_open(path, "np") as file:
            names = {architecture.rename(name): name for name in list(file.keys())}
            for name, shape in weight_shapes(encoder).items():
                if name not in names:
                    raise ValueError(f"{name} is missing")
                arrays[name] = file.get_tensor(names[name]).astype(np.float32, copy=False)
                if arrays[name].shape != shape:
                    raise ValueError(f"{name} has shape {arrays[name].shape}, not {shape}")
    except (OSError, SafetensorError, ValueError) as error:
        raise InputError(
            f"{path} does not hold weights for {encoder}: {error}. Set encoder.weights to a "
            f"folder made by `showtell download {encoder} DIR`."
        ) from error
    return arrays


@dataclass(frozen=True)
class _WeightRequest:
    block: int
    shapes: Shapes
    prepare: Prepare


def architecture_of(encoder: str) -> Architecture:
    return resolve_name(f"trainer.encoders.{ENCODERS[encoder].architecture}")


@cache
def _weight_requests(encoder: str) -> list[_WeightRequest]:
    size = ENCODERS[encoder].size
    return trace_weight_requests(architecture_of(encoder).forward, [1, size, size, 3])


def trace_weight_requests(
    forward: Callable[[Layers, tf.Tensor], object], shape: Sequence[int]
) -> list[_WeightRequest]:
    """Trace an architecture without computing anything, to learn which weights it asks for."""
    uses = []

    def fetch(shapes: Shapes, prepare: Prepare) -> Sequence[tf.Tensor]:
        uses.append(_WeightRequest(layers.block, shapes, prepare))
        return prepare(*(tf.raw_ops.Placeholder(dtype="float32", shape=s) for s in shapes.values()))

    layers = Layers(fetch)
    with tf.Graph().as_default():
        forward(layers, tf.zeros(shape))
    return uses
