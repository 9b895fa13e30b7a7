"""LoRA (Hu et al., 2021): a frozen projection W acts as W + alpha / rank * A B."""

import re
from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from trainer.pretrained.sizes import LanguageSizes
from trainer.pretrained.weights import Read
from trainer.settings import ModelSettings

_PROJECTION = re.compile(r"model\.text_model\.(layers\.\d+)\.\w+\.(\w+)\.weight")


class Adapters:
    """Named like `layers.3.q_proj.lora_a` [inputs, rank] and `….lora_b` [rank, outputs]."""

    def __init__(self, sizes: LanguageSizes, settings: ModelSettings, seed: int) -> None:
        self.dropout, self._sizes, self._settings = settings.dropout, sizes, settings
        self.variables: dict[str, tf.Variable] = {}
        generator = np.random.RandomState(seed)
        for layer in range(sizes.layers):
            for name, (inputs, outputs) in sizes.projections.items():
                if name in settings.targets:
                    # B starts at zero, so training starts from the pretrained model.
                    a = generator.uniform(-1, 1, (inputs, settings.rank)) / np.sqrt(inputs)
                    for part, value in (("a", a), ("b", np.zeros((settings.rank, outputs)))):
                        variable = tf.Variable(value.astype(np.float32))
                        self.variables[f"layers.{layer}.{name}.lora_{part}"] = variable

    def factors(self, layer: int, names: Sequence[str]) -> tuple[tf.Tensor, tf.Tensor] | None:
        """A and the scaled B of projections that share an input, and whose outputs are joined."""
        widths = [self._sizes.projections[name][1] for name in names]
        lefts, rights = [], []
        for place, name in enumerate(names):
            if name in self._settings.targets:
                a, b = (self.variables[f"layers.{layer}.{name}.lora_{part}"] for part in "ab")
                lefts.append(tf.convert_to_tensor(a))
                rights.append(tf.pad(b, [[0, 0], [sum(widths[:place]), sum(widths[place + 1 :])]]))
        if not lefts:
            return None
        return tf.concat(lefts, 1), tf.concat(rights, 0) * _scale(self._settings)


def merged(settings: ModelSettings, name: str, weight: tf.Tensor, read: Read) -> tf.Tensor:
    """A published weight, [outputs, inputs] if it is a projection, with its adapter added."""
    match = _PROJECTION.fullmatch(name)
    if match is None or match[2] not in settings.targets:
        return weight
    a, b = (read(f"{match[1]}.{match[2]}.lora_{part}") for part in "ab")
    return weight + tf.matmul(b * _scale(settings), a, transpose_a=True, transpose_b=True)


def _scale(settings: ModelSettings) -> float:
    return settings.alpha / settings.rank
