"""Finding and reading the training of earlier releases. Format 1 numbered its weights."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from trainer.model.interface import Arrays
from trainer.settings import DecoderSettings

_CORE = ["core.kernel", "core.recurrent", "core.bias"]
# In format 1's order, after the weights of `words`.
_LAYERS = {
    "show_and_tell": ["project.kernel", *_CORE],
    "attention": [
        *["project.kernel", "project_grid.kernel", "project_grid.bias", *_CORE],
        *["query.kernel", "query.bias", "gate.kernel", "gate.bias", "mix.kernel"],
    ],
}


# Release 0.1 named its checkpoints after a digest of its source, where run.VERSION now stands.
VERSION_KEYS = {1: "3425ba0e2fe810d0d8cd"}


def phase_key(settings: dict[str, Any]) -> dict[str, Any]:
    """The settings that name a phase's folder: as in release 0.1, where they mean the same."""
    key = {
        name: v
        for name, v in settings.items()
        if v or name not in ("warmup", "average_checkpoints")
    }
    if "label_smoothing" in key:
        key |= {"scheduled_sampling_step": 0.05, "scheduled_sampling_max": 0.25}
    if "warm_start" in key:
        key["warm_start_rate"] = 0.2
        if not key["warm_start"] or key["warm_start_steps"] == 100:
            del key["warm_start_steps"]
    return key


def weight_names(decoder: DecoderSettings) -> dict[str, str]:
    """Format 1's name -> today's. A user's decoder is still numbered."""
    names = {
        f"{feature}.{index:03}": f"{feature}.{name}"
        for feature in ("vector", "grid")
        for index, name in enumerate(["mean", "scale"])
    }
    if decoder.name not in _LAYERS:
        return names
    words = ["embeddings", "bias"] if decoder.tie_embeddings else ["embeddings", "kernel", "bias"]
    if decoder.tie_embeddings and decoder.hidden_size != decoder.embedding_size:
        words.append("resize.kernel")
    ordered = [*(f"words.{name}" for name in words), *_LAYERS[decoder.name]]
    return names | {f"decoder.{i:03}": f"decoder.{name}" for i, name in enumerate(ordered)}


def renamed(arrays: Arrays, names: Mapping[str, str]) -> dict[str, np.ndarray]:
    """Weights, and their moving averages, under today's names."""
    names = {**names, **{f"average.{old}": f"average.{new}" for old, new in names.items()}}
    return {names.get(name, name): array for name, array in arrays.items()}


def named_slots(state: Arrays, trained: Sequence[str], names: Mapping[str, str]) -> Arrays:
    """The optimizers' slots ran on through the decoder's weights, then the encoder's by name."""
    former = {new: old for old, new in names.items()}
    order = sorted(trained, key=lambda name: former.get(name, name))
    each = sum(name.startswith("slot.") for name in state) // len(order)
    slots = [f"slot{number}.{name}" for name in order for number in range(each)]
    return renamed(state, {f"slot.{index}": name for index, name in enumerate(slots)})
