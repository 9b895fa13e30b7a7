"""This module implements SmolVLM's language model, a Llama, with attention masks from the caller.

Activations are one float32 matrix [P * S, width], for P photos of S tokens each. In other shapes, G
counts the key-value heads, Q the query heads that share each, and D is a head's width.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from trainer.encoders.layers import Shapes
from trainer.model.dropout import Dropout
from trainer.pretrained.adapters import Adapters
from trainer.pretrained.shared import shared
from trainer.pretrained.sizes import LanguageSizes
from trainer.pretrained.weights import FrozenWeights, Weight, stacked

Cache = list[tuple[tf.Tensor, tf.Tensor]]  # each layer's keys and values, [P, G, tokens, D]
Factors = dict[str, tuple[tf.Tensor, tf.Tensor]]  # the adapters' A and B, by group

_MASKED = -1e9  # added to the attention score of a masked token
_PREFIX = "model.text_model"
# Projections of one input are fused. Each group lists its projections, module and preceding norm.
_GROUPS = {
    "qkv": (("q_proj", "k_proj", "v_proj"), "self_attn", "input_layernorm"),
    "out": (("o_proj",), "self_attn", None),
    "gate_up": (("gate_proj", "up_proj"), "mlp", "post_attention_layernorm"),
    "down": (("down_proj",), "mlp", None),
}


class Prompt(NamedTuple):
    cache: Cache
    is_real: tf.Tensor  # [P, L]: not padding
    factors: Factors  # the LoRA factors for the tokens that follow the prompt


class LanguageModel:
    """A frozen Llama with LoRA adapters, which skip the prompt unless `adapt_prompt` is set.

    Skipping it makes training faster: the prompt is most of the tokens, and then needs no gradient.
    """

    def __init__(
        self, sizes: LanguageSizes, weights: FrozenWeights, adapters: Adapters | None, dtype: str
    ) -> None:
        self._sizes, self._adapters, self._dtype = sizes, adapters, dtype
        self._product = weights.product
        table = (sizes.vocabulary, sizes.width)
        (self._embeddings,) = weights.declare({f"{_PREFIX}.embed_tokens.weight": table}, _as_it_is)
        shapes: Shapes = {"lm_head.weight": table, f"{_PREFIX}.norm.weight": (sizes.width,)}
        (self._head,) = weights.declare(shapes, _joined_after_norm)
        paths = [f"{_PREFIX}.layers.{layer}" for layer in range(sizes.layers)]
        self._kernels = [{g: self._declare(weights, path, g) for g in _GROUPS} for path in paths]
        self._norm_scales = {
            group: weights.declare({f"{p}.{norm}.weight": (sizes.width,) for p in paths}, stacked)
            for group, (_, _, norm) in _GROUPS.items()
            if norm and adapters
        }
        self._layer = shared(self._one_layer)

    def embed(self, tokens: tf.Tensor) -> tf.Tensor:
        return tf.cast(tf.gather(self._embeddings(), tokens), tf.float32)

    def read(self, inputs: tf.Tensor, is_real: tf.Tensor, dropout: Dropout) -> Prompt:
        """Run the model on a batch of prompts' embeddings, and return their key-value cache."""
        places, positions = tf.range(tf.shape(is_real)[1]), tf.cumsum(tf.cast(is_real, tf.int32), 1)
        visible = (places <= places[:, None]) & is_real[:, None]
        factors = self._factors()
        own = factors if self._adapters and self._adapters.adapt_prompt else {}
        _, cache = self._layers(inputs, positions - 1, visible, own, dropout)
        return Prompt(cache, is_real, factors)

    def follow(
        self,
        prompt: Prompt,
        tokens: tf.Tensor,
        places: tf.Tensor,
        visible: tf.Tensor,
        dropout: Dropout,
        earlier: Cache | None = None,
    ) -> tuple[tf.Tensor, Cache]:
        """Run the model on new tokens after a prompt. Return outputs and the key-value cache.

        `tokens` is [photos, new], and `places` has their positions, counted from the prompt's end.
        `earlier` caches previous tokens. Every token attends to the prompt, and the mask `visible`
        [photos or 1, new, previous + new] says which other tokens it attends to.
        """
        positions = tf.reduce_sum(tf.cast(prompt.is_real, tf.int32), 1, keepdims=True) + places
        inputs = self.embed(tokens)
        return self._layers(inputs, positions, visible, prompt.factors, dropout, prompt, earlier)

    def logits(self, outputs: tf.Tensor) -> tf.Tensor:
        return tf.cast(tf.matmul(self._normalized(outputs), self._head()), tf.float32)

    def _declare(self, weights: FrozenWeights, path: str, group: str) -> Weight:
        (names, module, norm), sizes = _GROUPS[group], self._sizes.projections
        shapes: Shapes = {f"{path}.{module}.{name}.weight": sizes[name][::-1] for name in names}
        if norm is None:
            return weights.declare_kernel(shapes, lambda kernel: [tf.transpose(kernel)])
        shapes[f"{path}.{norm}.weight"] = (self._sizes.width,)
        return weights.declare_kernel(shapes, _joined_after_norm)

    def _factors(self) -> Factors:
        found = {}
        for group, (names, _, _) in _GROUPS.items():
            if self._adapters and (factors := self._adapters.factors(names)):
                a, b = (tf.cast(factor, self._dtype) for factor in factors)
                for scale in self._norm_scales.get(group, ()):  # the kernel has this norm folded in
                    a *= scale()[:, :, None]
                found[group] = a, b
        return found

    def _layers(
        self,
        inputs: tf.Tensor,
        positions: tf.Tensor,
        visible: tf.Tensor,
        factors: Factors,
        dropout: Dropout,
        prompt: Prompt | None = None,
        earlier: Cache | None = None,
    ) -> tuple[tf.Tensor, Cache]:
        sizes, rotations, cache = self._sizes, self._rotations(positions), []
        mask = tf.concat([self._mask(visible)] * (sizes.heads // sizes.key_heads), 2)
        padding = prompt and self._mask(prompt.is_real[:, None])
        by_layer = {g: [*zip(*map(tf.unstack, pair), strict=True)] for g, pair in factors.items()}
        drops = factors and self._adapters and self._adapters.dropout
        x = tf.reshape(inputs, [-1, sizes.width])
        for layer, kernels in enumerate(self._kernels):
            x, *own = self._layer(
                x,
                {group: kernel() for group, kernel in kernels.items()},
                {group: each[layer] for group, each in by_layer.items()},
                rotations,
                mask,
                prompt and (*prompt.cache[layer], padding),
                earlier and earlier[layer],
                dropout.seed() if drops else None,
            )
            cache.append(tuple(own))
        return tf.reshape(x, [tf.shape(inputs)[0], tf.shape(inputs)[1], sizes.width]), cache

    def _one_layer(
        self,
        x: tf.Tensor,
        kernels: dict[str, tf.Tensor],
        factors: Factors,
        rotations: Sequence[tf.Tensor],
        mask: tf.Tensor,
        prompt: Sequence[tf.Tensor] | None,
        earlier: Sequence[tf.Tensor] | None,
        seed: tf.Tensor | None,
    ) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        # Without this, a tf.function would compute the gradient of every input, even the frozen
        # ones.
        kernels, (cos, sin), mask = tf.nest.map_structure(
            tf.stop_gradient, (kernels, rotations, mask)
        )
        if prompt and not (self._adapters and self._adapters.adapt_prompt):
            prompt = [tf.stop_gradient(each) for each in prompt]
        sizes, photos, dropout = self._sizes, tf.shape(cos)[0], Dropout(seed)
        groups, width, length = sizes.key_heads, sizes.head_width, tf.shape(cos)[2]

        def project(group: str, x: tf.Tensor) -> tf.Tensor:
            product = self._product(x, kernels[group])
            if not (self._adapters and group in factors):
                return product
            a, b = factors[group]
            return product + tf.matmul(tf.matmul(dropout(x, self._adapters.dropout), a), b)

        heads = project("qkv", self._normalized(x))
        heads = tf.reshape(heads, [photos, length, sizes.heads + 2 * groups, width])
        turned, value = tf.split(tf.transpose(heads, [0, 2, 1, 3]), [-1, groups], axis=1)
        low, high = tf.split(turned, 2, axis=3)
        turned = turned * cos + tf.concat([high, low], 3) * sin
        query, key = tf.split(turned, [sizes.heads, groups], axis=1)
        query = tf.reshape(query, [photos, groups, sizes.heads // groups * length, width])
        if earlier:
            key, value = tf.concat([earlier[0], key], 2), tf.concat([earlier[1], value], 2)
        key, value = (tf.ensure_shape(each, [None, groups, None, width]) for each in (key, value))
        mixed = _attend(query, key, value, mask, prompt)
        mixed = tf.transpose(tf.reshape(mixed, [photos, sizes.heads, length, width]), [0, 2, 1, 3])
        x += tf.cast(project("out", tf.reshape(mixed, [-1, sizes.heads * width])), tf.float32)

        gate, up = tf.split(project("gate_up", self._normalized(x)), 2, 1)
        return x + tf.cast(project("down", gate * tf.sigmoid(gate) * up), tf.float32), key, value

    def _mask(self, visible: tf.Tensor) -> tf.Tensor:
        return tf.cast(tf.where(visible, 0.0, _MASKED), self._dtype)[:, None]

    def _normalized(self, x: tf.Tensor) -> tf.Tensor:
        mean_square = tf.reduce_mean(tf.square(x), 1, keepdims=True)
        return tf.cast(x * tf.math.rsqrt(mean_square + self._sizes.epsilon), self._dtype)

    def _rotations(self, positions: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """Return the cosine and sine tables of the rotary position embedding at `positions`.

        They multiply both queries and keys, so each includes the square root of attention's scale.
        """
        width = self._sizes.head_width
        rates = self._sizes.rotary_base ** -(np.arange(0, width, 2) / width)
        angles = tf.cast(positions, tf.float32)[:, None, :, None] * rates.astype(np.float32)
        cos, sin = tf.cos(angles) * width**-0.25, tf.sin(angles) * width**-0.25
        tables = tf.concat([cos, cos], 3), tf.concat([-sin, sin], 3)
        return tf.cast(tables[0], self._dtype), tf.cast(tables[1], self._dtype)


def _attend(
    query: tf.Tensor,
    key: tf.Tensor,
    value: tf.Tensor,
    mask: tf.Tensor,
    prompt: Sequence[tf.Tensor] | None,
) -> tf.Tensor:
    """Compute attention over the given keys and values, and over the prompt's cached ones."""
    scores = tf.matmul(query, key, transpose_b=True) + mask
    if not prompt:
        return tf.matmul(tf.nn.softmax(scores), value)
    its_key, its_value, padding = prompt
    scores = tf.concat([tf.matmul(query, its_key, transpose_b=True) + padding, scores], 3)
    sizes = [tf.shape(its_key)[2], tf.shape(key)[2]]  # tf2onnx gets a -1 here wrong
    on_prompt, on_own = tf.split(tf.nn.softmax(scores), sizes, 3)
    return tf.matmul(on_prompt, its_value) + tf.matmul(on_own, value)


def _as_it_is(weight: tf.Tensor) -> list[tf.Tensor]:
    return [tf.convert_to_tensor(weight)]


def _joined_after_norm(*weights: tf.Tensor) -> list[tf.Tensor]:
    *kernels, scale = weights
    return [tf.transpose(tf.concat(kernels, 0) * scale)]
