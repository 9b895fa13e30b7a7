"""This module implements the vision and text transformers of SigLIP (Zhai et al., 2023).

SigLIP 2 at a fixed resolution has the same network, with other weights. Activations are one matrix
[batch * tokens, width], the shape in which TensorFlow fuses a product with its bias and activation.
"""

import tensorflow as tf

from trainer.encoders import SIGLIP_BASE, TowerSizes
from trainer.encoders.layers import Layers, Shapes
from trainer.encoders.network import Architecture


def tower(layers: Layers, pixels: tf.Tensor, sizes: TowerSizes, prefix: str = "") -> tf.Tensor:
    """Run SigLIP's vision transformer, giving patch features [photos * patches, width]."""
    width, tokens = sizes.width, sizes.side**2
    x = layers.standardise(pixels, 0.5, 0.5)
    x = layers.conv(x, f"{prefix}embeddings.patch_embedding", width, sizes.patch, sizes.patch)
    positions = layers.weight(f"{prefix}embeddings.position_embedding.weight", (tokens, width))
    x = tf.reshape(tf.reshape(x, [-1, tokens, width]) + positions, [-1, width])
    return _norm(layers, _blocks(layers, x, sizes, prefix), f"{prefix}post_layernorm", sizes)


def photo_vectors(layers: Layers, pixels: tf.Tensor, sizes: TowerSizes, prefix: str) -> tf.Tensor:
    return _pooling_head(layers, tower(layers, pixels, sizes, prefix), sizes, f"{prefix}head")


def text_vectors(layers: Layers, tokens: tf.Tensor, sizes: TowerSizes, prefix: str) -> tf.Tensor:
    """Run SigLIP's text transformer on token embeddings, giving one vector for each text."""
    shape = (sizes.side**2, sizes.width)
    x = tokens + layers.weight(f"{prefix}embeddings.position_embedding.weight", shape)
    x = _blocks(layers, tf.reshape(x, [-1, sizes.width]), sizes, prefix)
    last = _norm(layers, tf.reshape(x, [-1, *shape])[:, -1], f"{prefix}final_layer_norm", sizes)
    return _dense(layers, last, f"{prefix}head")


def _blocks(layers: Layers, x: tf.Tensor, sizes: TowerSizes, prefix: str) -> tf.Tensor:
    for number in range(sizes.blocks):
        layers.next_block()
        name = f"{prefix}encoder.layers.{number}"
        normalized = _norm(layers, x, f"{name}.layer_norm1", sizes)
        x += _self_attention(layers, normalized, f"{name}.self_attn", sizes)
        x += _mlp(layers, _norm(layers, x, f"{name}.layer_norm2", sizes), f"{name}.mlp", sizes)
    return x


def _forward(layers: Layers, pixels: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    sizes = SIGLIP_BASE
    x = tower(layers, pixels, sizes)
    # The head counts as part of the last block, so that tuning any block moves the grid too.
    vector = _pooling_head(layers, x, sizes, "head")
    return vector, tf.reshape(x, [-1, sizes.side, sizes.side, sizes.width])


def _self_attention(layers: Layers, x: tf.Tensor, name: str, sizes: TowerSizes) -> tf.Tensor:
    query = _dense(layers, x, f"{name}.q_proj", scale=(sizes.width // sizes.heads) ** -0.5)
    key, value = _dense(layers, x, f"{name}.k_proj"), _dense(layers, x, f"{name}.v_proj")
    return _dense(layers, _attend(_by_head(query, sizes), key, value, sizes), f"{name}.out_proj")


def _pooling_head(layers: Layers, x: tf.Tensor, sizes: TowerSizes, name: str) -> tf.Tensor:
    width, head_width = sizes.width, sizes.width // sizes.heads

    def split(probe: tf.Tensor, kernel: tf.Tensor, bias: tf.Tensor) -> list[tf.Tensor]:
        kernels, biases = tf.split(tf.transpose(kernel), 3, axis=1), tf.split(bias, 3)
        query = (tf.matmul(probe[0], kernels[0]) + biases[0]) * head_width**-0.5
        return [query, kernels[1], biases[1], kernels[2], biases[2]]

    shapes: Shapes = {
        f"{name}.probe": (1, 1, width),
        f"{name}.attention.in_proj_weight": (3 * width, width),
        f"{name}.attention.in_proj_bias": (3 * width,),
    }
    query, key_kernel, key_bias, value_kernel, value_bias = layers.fetch(shapes, split)
    key = tf.nn.bias_add(tf.matmul(x, key_kernel), key_bias)
    value = tf.nn.bias_add(tf.matmul(x, value_kernel), value_bias)
    photos = tf.shape(x)[0] // sizes.side**2
    query = tf.tile(tf.reshape(query, [1, sizes.heads, 1, head_width]), [photos, 1, 1, 1])
    x = _dense(layers, _attend(query, key, value, sizes), f"{name}.attention.out_proj")
    return x + _mlp(layers, _norm(layers, x, f"{name}.layernorm", sizes), f"{name}.mlp", sizes)


def _by_head(x: tf.Tensor, sizes: TowerSizes) -> tf.Tensor:
    split = tf.reshape(x, [-1, sizes.side**2, sizes.heads, sizes.width // sizes.heads])
    return tf.transpose(split, [0, 2, 1, 3])


def _attend(query: tf.Tensor, key: tf.Tensor, value: tf.Tensor, sizes: TowerSizes) -> tf.Tensor:
    """Apply multi-head attention and join the heads. `query` must be scaled and split by head."""
    scores = tf.matmul(query, _by_head(key, sizes), transpose_b=True)
    shares = tf.nn.softmax(tf.reshape(scores, [-1, sizes.side**2]))  # faster on a matrix
    mixed = tf.matmul(tf.reshape(shares, [-1, *scores.shape[1:]]), _by_head(value, sizes))
    return tf.reshape(tf.transpose(mixed, [0, 2, 1, 3]), [-1, sizes.width])


def _mlp(layers: Layers, x: tf.Tensor, name: str, sizes: TowerSizes) -> tf.Tensor:
    hidden = _dense(layers, x, f"{name}.fc1", sizes.hidden)
    hidden = _fused_gelu(hidden) if x.dtype == tf.bfloat16 else tf.nn.gelu(hidden, approximate=True)
    return _dense(layers, hidden, f"{name}.fc2", sizes.width)


# XLA fuses GELU's eight passes into one. This is used only in bfloat16, which is never exported.
@tf.function(jit_compile=True, autograph=False)
def _fused_gelu(x: tf.Tensor) -> tf.Tensor:
    values = tf.cast(x, tf.float32)
    inner = values * (0.7978845608 + 0.0356774081 * values * values)
    return tf.cast(0.5 * values * (1 + tf.tanh(inner)), x.dtype)


def _dense(
    layers: Layers, x: tf.Tensor, name: str, width: int | None = None, scale: float = 1.0
) -> tf.Tensor:
    width = width or x.shape[-1]
    shapes: Shapes = {f"{name}.weight": (width, x.shape[-1]), f"{name}.bias": (width,)}
    kernel, bias = layers.fetch(shapes, lambda k, b: [tf.transpose(k) * scale, b * scale])
    return tf.nn.bias_add(tf.matmul(x, kernel), bias)


def _norm(layers: Layers, x: tf.Tensor, name: str, sizes: TowerSizes) -> tf.Tensor:
    """Apply layer norm in basic ops, since the usual ops may be fused into a less exact kernel."""
    shape = (sizes.width,)
    scale, offset = (layers.weight(f"{name}.{part}", shape) for part in ("weight", "bias"))
    values = tf.cast(x, tf.float32)
    centred = values - tf.reduce_mean(values, -1, keepdims=True)
    variance = tf.reduce_mean(tf.square(centred), -1, keepdims=True)
    return tf.cast(centred * tf.math.rsqrt(variance + sizes.epsilon), x.dtype) * scale + offset


BASE = Architecture(_forward, rename=lambda name: name.removeprefix("vision_model."))
