"""This module implements ResNet v1.5 (He et al., 2016), with timm's weight names."""

import re
from functools import partial

import tensorflow as tf

from trainer.encoders.layers import Layers
from trainer.encoders.network import Architecture

_IMAGENET_MEAN = (0.485, 0.456, 0.406)
_IMAGENET_DEVIATION = (0.229, 0.224, 0.225)


def _forward(
    layers: Layers, pixels: tf.Tensor, depths: tuple[int, ...], bottleneck: bool
) -> tuple[tf.Tensor, tf.Tensor]:
    x = layers.standardise(pixels, _IMAGENET_MEAN, _IMAGENET_DEVIATION)
    x = tf.nn.relu(layers.conv_norm(x, "conv1", "bn1", 64, 7, stride=2))
    # After a ReLU, padding with zeros cannot change a maximum.
    x = tf.nn.max_pool2d(tf.pad(x, [[0, 0], [1, 0], [1, 0], [0, 0]]), 3, 2, "VALID")
    for stage, depth in enumerate(depths):
        for number in range(depth):
            layers.next_block()
            stride = 2 if stage > 0 and number == 0 else 1
            x = _block(layers, x, f"layer{stage + 1}.{number}", 64 << stage, stride, bottleneck)
    return tf.reduce_mean(tf.cast(x, tf.float32), [1, 2]), x


def _block(
    layers: Layers, x: tf.Tensor, name: str, width: int, stride: int, bottleneck: bool
) -> tf.Tensor:
    # Channels, size and stride of each convolution
    plan = (
        [(width, 1, 1), (width, 3, stride), (4 * width, 1, 1)]
        if bottleneck
        else [(width, 3, stride), (width, 3, 1)]
    )
    shortcut, channels = x, plan[-1][0]
    if x.shape[-1] != channels:
        down = f"{name}.downsample"
        shortcut = layers.conv_norm(x, f"{down}.0", f"{down}.1", channels, 1, stride)
    for number, shape in enumerate(plan, start=1):
        x = layers.conv_norm(x, f"{name}.conv{number}", f"{name}.bn{number}", *shape)
        x = tf.nn.relu(x + shortcut if number == len(plan) else x)
    return x


def _from_transformers(name: str) -> str:
    match = re.fullmatch(
        r"(?:resnet\.)?"
        r"(?:embedder\.embedder|encoder\.stages\.(\d)\.layers\.(\d+)\.(?:shortcut|layer\.(\d)))"
        r"\.(convolution|normalization)\.(\w+)",
        name,
    )
    if match is None:
        return name
    stage, block, position, kind, leaf = match.groups()
    layer = "conv" if kind == "convolution" else "bn"
    if stage is None:
        return f"{layer}1.{leaf}"
    part = f"downsample.{int(layer == 'bn')}" if position is None else f"{layer}{int(position) + 1}"
    return f"layer{int(stage) + 1}.{block}.{part}.{leaf}"


def _resnet(*depths: int, bottleneck: bool = True) -> Architecture:
    forward = partial(_forward, depths=depths, bottleneck=bottleneck)
    # Most of bfloat16's error arises in the first stage.
    return Architecture(forward, _from_transformers, float32_prefixes=("conv1.", "layer1."))


RESNET18 = _resnet(2, 2, 2, 2, bottleneck=False)
RESNET50 = _resnet(3, 4, 6, 3)
RESNET101 = _resnet(3, 4, 23, 3)
RESNET152 = _resnet(3, 8, 36, 3)
