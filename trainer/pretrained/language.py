"""The language model, a Llama. The caller decides what each token attends to.

Tokens travel as one float32 matrix [P * S, width], S to a photo. G counts the key-value heads,
Q the query heads that share each, and D is a head's width.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from trainer.dropout import Dropout
from trainer.encoders.layers import Shapes
from trainer.pretrained.adapters import Adapters
from trainer.pretrained.sizes import LanguageSizes
from trainer.pretrained.weights import FrozenWeights, Weight

# A layer's number, queries [P, G, Q * S, D], keys and values [P, G, S, D] -> [P, G, Q * S, D]
Attend = Callable[[int, tf.Tensor, tf.Tensor, tf.Tensor], tf.Tensor]

_PREFIX = "model.text_model"
# Projections that read the same input are one product. Each group's module, and the norm before it:
_GROUPS = {
    ("q_proj", "k_proj", "v_proj"): ("self_attn", "input_layernorm"),
    ("o_proj",): ("self_attn", None),
    ("gate_proj", "up_proj"): ("mlp", "post_attention_layernorm"),
    ("down_proj",): ("mlp", None),
}
_QKV, _OUT, _GATE_UP, _DOWN = _GROUPS


class _Projection(NamedTuple):
    kernel: Weight  # [inputs, outputs], with the norm's scale folded in
    norm_scale: Weight | None = None  # [inputs, 1], to fold into the adapter too


class LanguageModel:
    def __init__(
        self, sizes: LanguageSizes, weights: FrozenWeights, adapters: Adapters | None, dtype: str
    ) -> None:
        self._sizes, self._adapters, self._dtype = sizes, adapters, dtype
        table = (sizes.vocabulary, sizes.width)
        (self._embeddings,) = weights.declare({f"{_PREFIX}.embed_tokens.weight": table}, _as_it_is)
        shapes: Shapes = {"lm_head.weight": table, f"{_PREFIX}.norm.weight": (sizes.width,)}
        self._head, _ = weights.declare(shapes, _joined_after_norm)
        self._layers = [
            {names: self._declare(weights, layer, names) for names in _GROUPS}
            for layer in range(sizes.layers)
        ]

    def embed(self, tokens: tf.Tensor) -> tf.Tensor:
        return tf.cast(tf.gather(self._embeddings(), tokens), tf.float32)

    def __call__(
        self, inputs: tf.Tensor, positions: tf.Tensor, attend: Attend, dropout: Dropout
    ) -> tf.Tensor:
        """Embeddings [P, S, width] at positions [P, S or 1] -> outputs [P, S, width]."""
        sizes, photos, length = self._sizes, tf.shape(inputs)[0], tf.shape(inputs)[1]
        groups, shared, width = sizes.key_heads, sizes.heads // sizes.key_heads, sizes.head_width
        cos, sin = self._rotations(positions)
        x = tf.reshape(inputs, [-1, sizes.width])
        for layer in range(sizes.layers):
            heads = self._project(layer, _QKV, self._normalized(x), dropout)
            heads = tf.reshape(heads, [photos, length, sizes.heads + 2 * groups, width])
            turned, value = tf.split(tf.transpose(heads, [0, 2, 1, 3]), [-1, groups], axis=1)
            low, high = tf.split(turned, 2, axis=3)
            turned = turned * cos + tf.concat([high, low], 3) * sin
            query, key = tf.split(turned, [sizes.heads, groups], axis=1)
            query = tf.reshape(query, [photos, groups, shared * length, width])
            mixed = tf.reshape(
                attend(layer, query, key, value), [photos, sizes.heads, length, width]
            )
            mixed = tf.reshape(tf.transpose(mixed, [0, 2, 1, 3]), [-1, sizes.heads * width])
            x += tf.cast(self._project(layer, _OUT, mixed, dropout), tf.float32)

            gate, up = tf.split(self._project(layer, _GATE_UP, self._normalized(x), dropout), 2, 1)
            x += tf.cast(
                self._project(layer, _DOWN, gate * tf.sigmoid(gate) * up, dropout), tf.float32
            )
        return tf.reshape(x, [photos, length, sizes.width])

    def logits(self, outputs: tf.Tensor) -> tf.Tensor:
        return tf.cast(tf.matmul(self._normalized(outputs), self._head()), tf.float32)

    def _declare(self, weights: FrozenWeights, layer: int, names: Sequence[str]) -> _Projection:
        module, norm = _GROUPS[tuple(names)]
        path, sizes = f"{_PREFIX}.layers.{layer}", self._sizes.projections
        shapes: Shapes = {f"{path}.{module}.{name}.weight": sizes[name][::-1] for name in names}
        if norm is None:
            return _Projection(*weights.declare(shapes, lambda kernel: [tf.transpose(kernel)]))
        shapes[f"{path}.{norm}.weight"] = (self._sizes.width,)
        return _Projection(*weights.declare(shapes, _joined_after_norm))

    def _project(
        self, layer: int, names: tuple[str, ...], x: tf.Tensor, dropout: Dropout
    ) -> tf.Tensor:
        kernel, norm_scale = self._layers[layer][names]
        product = tf.matmul(x, kernel())
        if self._adapters is None or (factors := self._adapters.factors(layer, names)) is None:
            return product
        a, b = (tf.cast(factor, self._dtype) for factor in factors)
        a = a if norm_scale is None else a * norm_scale()
        return product + tf.matmul(tf.matmul(dropout(x, self._adapters.dropout), a), b)

    def _normalized(self, x: tf.Tensor) -> tf.Tensor:
        mean_square = tf.reduce_mean(tf.square(x), 1, keepdims=True)
        return tf.cast(x * tf.math.rsqrt(mean_square + self._sizes.epsilon), self._dtype)

    def _rotations(self, positions: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """The rotary factors [P, 1, S, D] of a head and of the head with its halves swapped.

        They turn queries and keys alike, so each carries the root of attention's 1 / sqrt(D).
        """
        width = self._sizes.head_width
        rates = self._sizes.rotary_base ** -(np.arange(0, width, 2) / width)
        angles = tf.cast(positions, tf.float32)[:, None, :, None] * rates.astype(np.float32)
        cos, sin = tf.cos(angles) * width**-0.25, tf.sin(angles) * width**-0.25
        tables = tf.concat([cos, cos], 3), tf.concat([-sin, sin], 3)
        return tf.cast(tables[0], self._dtype), tf.cast(tables[1], self._dtype)


def _as_it_is(weight: tf.Tensor) -> list[tf.Tensor]:
    return [tf.convert_to_tensor(weight)]


def _joined_after_norm(*weights: tf.Tensor) -> list[tf.Tensor]:
    *kernels, scale = weights
    return [tf.transpose(tf.concat(kernels, 0) * scale), tf.reshape(scale, [-1, 1])]
