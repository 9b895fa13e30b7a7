"""SigLIP's vision tower (Zhai et al., 2023): ViT-B/16 with an attention pooling head.

Tokens travel as one matrix [B * tokens, width], the shape in which TensorFlow fuses a product
with its bias and activation.
"""

import tensorflow as tf

from trainer.encoders.layers import Layers, Shapes
from trainer.encoders.network import Architecture

_WIDTH = 768
_HEADS = 12
_BLOCKS = 12
_PATCH = 16
_SIDE = 14
_TOKENS = _SIDE**2
_HEAD_WIDTH = _WIDTH // _HEADS
_EPSILON = 1e-6


def _forward(layers: Layers, pixels: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    x = layers.standardise(pixels, 0.5, 0.5)
    x = layers.conv(x, "embeddings.patch_embedding", _WIDTH, _PATCH, stride=_PATCH)
    positions = layers.weight("embeddings.position_embedding.weight", (_TOKENS, _WIDTH))
    x = tf.reshape(tf.reshape(x, [-1, _TOKENS, _WIDTH]) + positions, [-1, _WIDTH])
    for number in range(_BLOCKS):
        layers.next_block()
        name = f"encoder.layers.{number}"
        x += _self_attention(layers, _norm(layers, x, f"{name}.layer_norm1"), f"{name}.self_attn")
        x += _mlp(layers, _norm(layers, x, f"{name}.layer_norm2"), f"{name}.mlp")
    # The head counts as part of the last block, so that tuning any block moves the grid too.
    x = _norm(layers, x, "post_layernorm")
    return _pooling_head(layers, x), tf.reshape(x, [-1, _SIDE, _SIDE, _WIDTH])


def _self_attention(layers: Layers, x: tf.Tensor, name: str) -> tf.Tensor:
    query = _dense(layers, x, f"{name}.q_proj", scale=_HEAD_WIDTH**-0.5)
    key, value = _dense(layers, x, f"{name}.k_proj"), _dense(layers, x, f"{name}.v_proj")
    return _dense(layers, _attend(_by_head(query), key, value), f"{name}.out_proj")


def _pooling_head(layers: Layers, x: tf.Tensor) -> tf.Tensor:
    """One learned query attends to the tokens: [B * tokens, width] -> [B, width]."""

    def split(probe: tf.Tensor, kernel: tf.Tensor, bias: tf.Tensor) -> list[tf.Tensor]:
        kernels, biases = tf.split(tf.transpose(kernel), 3, axis=1), tf.split(bias, 3)
        query = (tf.matmul(probe[0], kernels[0]) + biases[0]) * _HEAD_WIDTH**-0.5
        return [query, kernels[1], biases[1], kernels[2], biases[2]]

    shapes: Shapes = {
        "head.probe": (1, 1, _WIDTH),
        "head.attention.in_proj_weight": (3 * _WIDTH, _WIDTH),
        "head.attention.in_proj_bias": (3 * _WIDTH,),
    }
    query, key_kernel, key_bias, value_kernel, value_bias = layers.fetch(shapes, split)
    key = tf.nn.bias_add(tf.matmul(x, key_kernel), key_bias)
    value = tf.nn.bias_add(tf.matmul(x, value_kernel), value_bias)
    query = tf.tile(
        tf.reshape(query, [1, _HEADS, 1, _HEAD_WIDTH]), [tf.shape(x)[0] // _TOKENS, 1, 1, 1]
    )
    x = _dense(layers, _attend(query, key, value), "head.attention.out_proj")
    return x + _mlp(layers, _norm(layers, x, "head.layernorm"), "head.mlp")


def _by_head(x: tf.Tensor) -> tf.Tensor:
    """[B * tokens, width] -> [B, heads, tokens, head width]"""
    return tf.transpose(tf.reshape(x, [-1, _TOKENS, _HEADS, _HEAD_WIDTH]), [0, 2, 1, 3])


def _attend(query: tf.Tensor, key: tf.Tensor, value: tf.Tensor) -> tf.Tensor:
    """Scaled queries [B, heads, Q, head width] -> [B * Q, width]"""
    scores = tf.matmul(query, _by_head(key), transpose_b=True)
    shares = tf.nn.softmax(tf.reshape(scores, [-1, _TOKENS]))  # faster on a matrix
    mixed = tf.matmul(tf.reshape(shares, [-1, *scores.shape[1:]]), _by_head(value))
    return tf.reshape(tf.transpose(mixed, [0, 2, 1, 3]), [-1, _WIDTH])


def _mlp(layers: Layers, x: tf.Tensor, name: str) -> tf.Tensor:
    hidden = tf.nn.gelu(_dense(layers, x, f"{name}.fc1", 4 * _WIDTH), approximate=True)
    return _dense(layers, hidden, f"{name}.fc2")


def _dense(
    layers: Layers, x: tf.Tensor, name: str, width: int = _WIDTH, scale: float = 1.0
) -> tf.Tensor:
    shapes: Shapes = {f"{name}.weight": (width, x.shape[-1]), f"{name}.bias": (width,)}
    kernel, bias = layers.fetch(shapes, lambda k, b: [tf.transpose(k) * scale, b * scale])
    return tf.nn.bias_add(tf.matmul(x, kernel), bias)


def _norm(layers: Layers, x: tf.Tensor, name: str) -> tf.Tensor:
    """Layer norm, written out: the usual ops may be fused into a kernel that is less exact."""
    scale, offset = (layers.weight(f"{name}.{part}", (_WIDTH,)) for part in ("weight", "bias"))
    values = tf.cast(x, tf.float32)
    centred = values - tf.reduce_mean(values, -1, keepdims=True)
    variance = tf.reduce_mean(tf.square(centred), -1, keepdims=True)
    return tf.cast(centred * tf.math.rsqrt(variance + _EPSILON), x.dtype) * scale + offset


BASE = Architecture(_forward, rename=lambda name: name.removeprefix("vision_model."))
