"""LoRA (Hu et al., 2021): a frozen projection W acts as W + alpha / rank * A B."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import tensorflow as tf

from trainer.pretrained.sizes import LanguageSizes
from trainer.pretrained.weights import FrozenWeights, Weight, stacked
from trainer.settings import ModelSettings


class Adapters:
    """Named like `layers.3.q_proj.lora_a` [inputs, rank] and `….lora_b` [rank, outputs].

    They are new `variables`, unless they are `fitted` already.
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
        self._of_all_layers: dict[tuple[str, str], Weight] = {}
        generator = np.random.RandomState(seed)
        for name in (name for name in sizes.projections if name in settings.targets):
            inputs, outputs = sizes.projections[name]
            for part, shape in (("a", (inputs, settings.rank)), ("b", (settings.rank, outputs))):
                names = [f"layers.{layer}.{name}.lora_{part}" for layer in range(sizes.layers)]
                if fitted:
                    (weight,) = fitted.declare(dict.fromkeys(names, shape), stacked)
                else:
                    # B starts at zero, so training starts from the pretrained model.
                    bound = (part == "a") / np.sqrt(inputs)
                    values = generator.uniform(-bound, bound, (len(names), *shape))
                    made = [tf.Variable(value) for value in values.astype(np.float32)]
                    self.variables |= zip(names, made, strict=True)
                    weight = partial(tf.stack, made)
                self._of_all_layers[name, part] = weight

    def factors(self, names: Sequence[str]) -> tuple[tf.Tensor, tf.Tensor] | None:
        """A and the scaled B, [layers, …], of projections that share an input and are joined."""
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
