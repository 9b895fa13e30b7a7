"""This module defines a very cheap encoder for the synthetic scenes and for tests.

It is not pretrained. Its filters are fixed in the code or drawn from a seed. They find four colours
and the edges of coloured shapes, and are of little use on real photos.
"""

import numpy as np
import tensorflow as tf

from trainer.encoders.layers import Layers
from trainer.encoders.network import Architecture, Arrays

# Each colour's filter on red, green and blue in -1..1, and the level above which it fires.
_COLOURS = [((1, -1, 0), 0.6), ((-1, 1, 0), 0.5), ((-0.5, -0.5, 1), 0.6), ((1, 1, -2), 1.9)]
_DIRECTIONS = 16
_SEEDED = 10
_CHANNELS = len(_COLOURS) + _DIRECTIONS + _SEEDED + 2  # the last two give a cell's position
_GRID = 7


def _forward(layers: Layers, pixels: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    x = layers.standardise(pixels, 0.5, 0.5)  # [B, 64, 64, 3]
    x = tf.nn.relu6(layers.conv(x, "colours", len(_COLOURS), 1, stride=1))
    layers.next_block()
    x = tf.pad(x, [[0, 0], [2, 2], [2, 2], [0, 0]])
    x = tf.nn.relu(layers.conv(x, "edges", _CHANNELS, 5, stride=2))
    layers.next_block()
    x = tf.nn.avg_pool2d(x, 8, 4, "VALID")  # [B, 7, 7, C]: 16 pixels wide, 8 apart
    x = tf.nn.relu(layers.conv_norm(x, "cells", "cells_norm", _CHANNELS, 1))
    quarters = tf.nn.avg_pool2d(x, 3, 4, "VALID")  # [B, 2, 2, C]
    grid = x + layers.weight("positions", (_GRID, _GRID, _CHANNELS))
    return 4 * tf.reshape(quarters, [-1, 4 * _CHANNELS]), grid


def _built_in() -> Arrays:
    """Generate the tiny encoder's weights. If they change, update weights._BUILT_IN_DIGEST."""
    colours = np.array([weights for weights, _ in _COLOURS])[:, :, None, None]
    thresholds = np.array([threshold for _, threshold in _COLOURS])

    y, x = np.mgrid[-2:3, -2:3]
    blur = np.exp(-(x**2 + y**2) / 4)
    edges = np.zeros((_CHANNELS, len(_COLOURS), 5, 5))
    biases = np.zeros(_CHANNELS)
    for colour in range(len(_COLOURS)):
        edges[colour, colour] = blur / blur.sum() / 3
    for number, angle in enumerate(np.linspace(0, 2 * np.pi, _DIRECTIONS, endpoint=False)):
        slope = blur * (x * np.cos(angle) + y * np.sin(angle))
        # The same filter on every colour, with a threshold that only a well-aligned edge passes.
        edges[len(_COLOURS) + number] = 4 * slope / slope.clip(0).sum()
        biases[len(_COLOURS) + number] = -17
    edges[-_SEEDED - 2 : -2] = np.random.RandomState(0).normal(0, 0.05, (_SEEDED, *edges.shape[1:]))

    positions = np.zeros((_GRID, _GRID, _CHANNELS))
    positions[..., -2:] = np.moveaxis(np.mgrid[-1 : 1 : _GRID * 1j, -1 : 1 : _GRID * 1j], 0, -1)

    ones, zeros = np.ones(_CHANNELS), np.zeros(_CHANNELS)
    arrays = {
        "colours.weight": 15 * colours,
        "colours.bias": -15 * thresholds,
        "edges.weight": edges,
        "edges.bias": biases,
        # The last layer passes everything through, until it is tuned.
        "cells.weight": np.diag(ones)[:, :, None, None],
        "cells_norm.weight": ones,
        "cells_norm.bias": zeros,
        "cells_norm.running_mean": zeros,
        "cells_norm.running_var": ones,
        "positions": positions,
    }
    return {name: np.array(array, np.float32, order="C") for name, array in arrays.items()}


TINY = Architecture(_forward, built_in=_built_in)
