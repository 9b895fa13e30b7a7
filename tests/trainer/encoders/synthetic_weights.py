"""Synthetic weights in a publisher's naming, for encoders whose real ones tests cannot fetch."""

import math
from pathlib import Path

import numpy as np
from safetensors.numpy import save_file

from trainer.encoders.network import weight_shapes
from trainer.encoders.weights import FILE_NAME


def synthetic_weights(name, seed=0):
    """Seeded noise, scaled so that activations neither vanish nor explode."""
    generator = np.random.default_rng(seed)
    # A ResNet adds up its branches, so each must be weaker.
    gain = 1.0 if name.startswith("resnet") else 2.0

    def draw(key, shape):
        noise = 2 * generator.random(shape, np.float32) - 1
        if len(shape) > 1:
            return noise * math.sqrt(3 * gain / math.prod(shape[1:]))
        return 0.1 * noise + key.endswith((".weight", ".running_var"))

    return {key: draw(key, shape) for key, shape in weight_shapes(name).items()}


def write_synthetic_weights(name, folder, seed=0):
    """Make `folder` a value for `encoder.weights`, and return it."""
    folder = Path(folder)
    folder.mkdir(parents=True, exist_ok=True)
    classifier = {"fc.bias": np.zeros(1000, np.float32)}  # published files hold more than we read
    save_file(synthetic_weights(name, seed) | classifier, folder / FILE_NAME)
    return folder
