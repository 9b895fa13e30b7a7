"""This module converts a photo encoder's TensorFlow function to OpenVINO, and runs it."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from trainer.hardware.compiled import CompiledEncoder, read_frozen
from trainer.hardware.freeze import freeze


class AcceleratedEncoder:
    def __init__(self, function: Any, precision: str, names: Sequence[str] = ()) -> None:
        """Compile a concrete function, computing only the outputs in `names` if given."""
        outputs = dict(zip(sorted(function.structured_outputs), function.outputs, strict=True))
        self._names = list(names or outputs)
        graph, self._weights = freeze(function)  # the compiled network shares their memory
        wanted = [outputs[name].name for name in self._names]
        model = read_frozen(graph.SerializeToString(), self._weights, wanted)
        self._compiled = CompiledEncoder(model, precision)
        self.precision = self._compiled.precision

    def __call__(self, pixels: np.ndarray) -> dict[str, np.ndarray]:
        features = dict(zip(self._names, self._compiled(pixels), strict=True))
        if "grid" in features:  # OpenVINO drops the graph's rounding to float16, so repeat it
            features["grid"] = features["grid"].astype(np.float16).astype(np.float32)
        return features
