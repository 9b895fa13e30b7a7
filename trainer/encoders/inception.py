"""This module implements Inception V3 (Szegedy et al., 2016), with timm's weight names.

Keras's version is about as fast, but cannot load these weights: its batch norm has no scale, which
timm's files have and fine-tuning trains.
"""

from dataclasses import dataclass

import tensorflow as tf

from trainer.encoders.layers import Layers
from trainer.encoders.network import Architecture

_Size = int | tuple[int, int]


@dataclass(frozen=True)
class _Block:
    layers: Layers
    prefix: str

    def conv(
        self, x: tf.Tensor, name: str, width: int, size: _Size, stride: int = 1, padded: bool = True
    ) -> tf.Tensor:
        conv, norm = f"{self.prefix}{name}.conv", f"{self.prefix}{name}.bn"
        padded = padded and stride == 1
        return tf.nn.relu(self.layers.conv_norm(x, conv, norm, width, size, stride, padded, 1e-3))

    def chain(self, x: tf.Tensor, name: str, *steps: tuple[int, _Size]) -> tf.Tensor:
        for number, (width, size) in enumerate(steps, start=1):
            x = self.conv(x, f"{name}_{number}", width, size)
        return x

    def pooled(self, x: tf.Tensor, width: int) -> tf.Tensor:
        # The weights were trained in TensorFlow, whose average leaves the padding out.
        return self.conv(tf.nn.avg_pool2d(x, 3, 1, "SAME"), "branch_pool", width, 1)

    def forked(self, x: tf.Tensor, name: str) -> list[tf.Tensor]:
        return [self.conv(x, f"{name}a", 384, (1, 3)), self.conv(x, f"{name}b", 384, (3, 1))]


def _forward(layers: Layers, pixels: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    def block(name: str) -> _Block:
        layers.next_block()
        return _Block(layers, f"Mixed_{name}.")

    x = _stem(_Block(layers, "Conv2d_"), layers.standardise(pixels, 0.5, 0.5))
    for name, pool_width in (("5b", 32), ("5c", 64), ("5d", 64)):
        x = _mix_at_35(block(name), x, pool_width)
    x = _reduce_to_17(block("6a"), x)
    for name, width in (("6b", 128), ("6c", 160), ("6d", 160), ("6e", 192)):
        x = _mix_at_17(block(name), x, width)
    x = _reduce_to_8(block("7a"), x)
    for name in ("7b", "7c"):
        x = _mix_at_8(block(name), x)
    return tf.reduce_mean(tf.cast(x, tf.float32), [1, 2]), x


def _stem(block: _Block, x: tf.Tensor) -> tf.Tensor:
    x = block.conv(x, "1a_3x3", 32, 3, stride=2)
    x = block.conv(x, "2a_3x3", 32, 3, padded=False)
    x = _halve(block.conv(x, "2b_3x3", 64, 3))
    x = block.conv(x, "3b_1x1", 80, 1)
    return _halve(block.conv(x, "4a_3x3", 192, 3, padded=False))


def _mix_at_35(block: _Block, x: tf.Tensor, pool_width: int) -> tf.Tensor:
    return _join(
        block.conv(x, "branch1x1", 64, 1),
        block.chain(x, "branch5x5", (48, 1), (64, 5)),
        block.chain(x, "branch3x3dbl", (64, 1), (96, 3), (96, 3)),
        block.pooled(x, pool_width),
    )


def _reduce_to_17(block: _Block, x: tf.Tensor) -> tf.Tensor:
    double = block.chain(x, "branch3x3dbl", (64, 1), (96, 3))
    return _join(
        block.conv(x, "branch3x3", 384, 3, stride=2),
        block.conv(double, "branch3x3dbl_3", 96, 3, stride=2),
        _halve(x),
    )


def _mix_at_17(block: _Block, x: tf.Tensor, width: int) -> tf.Tensor:
    start, across, down = (width, 1), (width, (1, 7)), (width, (7, 1))
    return _join(
        block.conv(x, "branch1x1", 192, 1),
        block.chain(x, "branch7x7", start, across, (192, (7, 1))),
        block.chain(x, "branch7x7dbl", start, down, across, down, (192, (1, 7))),
        block.pooled(x, 192),
    )


def _reduce_to_8(block: _Block, x: tf.Tensor) -> tf.Tensor:
    narrow = block.conv(x, "branch3x3_1", 192, 1)
    wide = block.chain(x, "branch7x7x3", (192, 1), (192, (1, 7)), (192, (7, 1)))
    return _join(
        block.conv(narrow, "branch3x3_2", 320, 3, stride=2),
        block.conv(wide, "branch7x7x3_4", 192, 3, stride=2),
        _halve(x),
    )


def _mix_at_8(block: _Block, x: tf.Tensor) -> tf.Tensor:
    return _join(
        block.conv(x, "branch1x1", 320, 1),
        *block.forked(block.conv(x, "branch3x3_1", 384, 1), "branch3x3_2"),
        *block.forked(block.chain(x, "branch3x3dbl", (448, 1), (384, 3)), "branch3x3dbl_3"),
        block.pooled(x, 192),
    )


def _halve(x: tf.Tensor) -> tf.Tensor:
    return tf.nn.max_pool2d(x, 3, 2, "VALID")


def _join(*branches: tf.Tensor) -> tf.Tensor:
    return tf.concat(branches, axis=3)


V3 = Architecture(_forward)
