"""This module implements LoRA (Hu et al., 2021), which adds low-rank updates to frozen weights."""

from collections.abc import Sequence
from functools import partial
from itertools import product

import numpy as np
import tensorflow as tf

from trainer.pretrained.sizes import LanguageSizes
from trainer.pretrained.weights import FrozenWeights, Weight, stacked
from trainer.settings import ModelSettings


class Adapters:
    """The LoRA matrices of all layers: A is [inputs, rank], and B is [rank, outputs].

    They are new trainable `variables`, unless `fitted` supplies trained ones for an export.
    """

    def __init__(
        self,
        sizes: LanguageSizes,
        settings: ModelSettings,
        seed: int = 0,
        fitted: FrozenWeights | None = None,
    ) -> None:
        self.dropout, self._sizes, self._settings = settings.dropout, sizes, settings
        self.adapt_prompt = settings.adapt_prompt
        self.variables: dict[str, tf.Variable] = {}
        shapes = {
            (name, part): shape
            for name, (inputs, outputs) in sizes.projections.items()
            for part, shape in (("a", (inputs, settings.rank)), ("b", (settings.rank, outputs)))
            if name in settings.targets
        }
        generator = np.random.RandomState(seed)
        for layer, (name, part) in () if fitted else product(range(sizes.layers), shapes):
            value = np.zeros(shape := shapes[name, part])  # B starts at zero, as if untuned
            if part == "a":
                value = generator.uniform(-1, 1, shape) / np.sqrt(shape[0])
            self.variables[_name(layer, name, part)] = tf.Variable(value.astype(np.float32))

        self._of_all_layers: dict[tuple[str, str], Weight] = {}
        for key, shape in shapes.items():
            names = [_name(layer, *key) for layer in range(sizes.layers)]
            self._of_all_layers[key] = (
                fitted.declare(dict.fromkeys(names, shape), stacked)[0]
                if fitted
                else partial(tf.stack, [self.variables[name] for name in names])
            )

    def factors(self, names: Sequence[str]) -> tuple[tf.Tensor, tf.Tensor] | None:
        """Return LoRA's A and scaled B for the fused projections `names`, or None without LoRA."""
        widths = [self._sizes.projections[name][1] for name in names]
        lefts, rights = [], []
        for place, name in enumerate(names):
            if name in self._settings.targets:
                a, b = (self._of_all_layers[name, part]() for part in "ab")
                others = [sum(widths[:place]), sum(widths[place + 1 :])]
                lefts.append(a)
                rights.append(tf.pad(b, [[0, 0], [0, 0], others]))
        if not lefts:
            return None
        scale = self._settings.alpha / self._settings.rank
        return tf.concat(lefts, 2), tf.concat(rights, 1) * scale


def _name(layer: int, projection: str, part: str) -> str:
    return f"layers.{layer}.{projection}.lora_{part}"
