"""This module converts the models and checkpoints of earlier releases to the current format.

They are converted in memory. A model is never rewritten, because it has checksums.
"""

import json
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from captions.storage import safe_json
from trainer.registry import SCRATCH

if TYPE_CHECKING:
    from trainer.settings import DecoderSettings

Array = TypeVar("Array")

EVAL_SHARE = 0.1  # the default before 0.3
# Release 0.1 keyed checkpoints by a digest of its source. It stands for run.VERSION 1.
VERSION_KEYS = {1: "3425ba0e2fe810d0d8cd"}

_SCENES = 1050  # older cards lack `synthetic`; this many training photos identifies the scenes
_CORE = ["core.kernel", "core.recurrent", "core.bias"]
# Format 1 numbered its weights. This is their order, after the weights of `words`.
_LAYERS = {
    "show_and_tell": ["project.kernel", *_CORE],
    "attention": [
        *["project.kernel", "project_grid.kernel", "project_grid.bias", *_CORE],
        *["query.kernel", "query.bias", "gate.kernel", "gate.bias", "mix.kernel"],
    ],
}


def card(stored: dict[str, Any]) -> dict[str, Any]:
    if stored["format_version"] == 1:  # there was one kind of model, and its id ignored the graph
        added = {"model": SCRATCH, "weights_id": stored.get("model_id"), "keeps_lossless": False}
        stored = added | stored
    if stored["format_version"] < 3:  # the calibration was part of the graph
        stored = {"uncalibrated_id": stored.get("model_id")} | stored
    with suppress(KeyError, TypeError):
        is_tiny = stored["settings"]["encoder"]["name"] == "tiny"
        stored["data"].setdefault("synthetic", is_tiny and stored["data"]["photos"] == _SCENES)
    return stored


def is_of_format_1(model: str | Path) -> bool:
    """Return whether a model has format 1, which has no manifest and no record of photo ids."""
    with suppress(OSError, ValueError, KeyError, TypeError):
        stored = json.loads(Path(model, "assets.extra/model_card.json").read_bytes())
        return stored["format_version"] == 1
    return False


def history(stored: dict[str, Any]) -> dict[str, Any]:
    """Add the list of warm-start ancestors to a checkpoint's history, if it is too old for one."""
    parent = stored["warm_started_from"]
    return stored | {"ancestors": stored.get("ancestors") or ([parent] if parent else [])}


def phase_key(settings: dict[str, Any]) -> dict[str, Any]:
    """Return a phase's settings in release 0.1's form, so that its checkpoints keep their names."""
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


def checkpoint_facts(store: Path, photos: Iterable[str]) -> list[list[str]]:
    """Return the photos that old releases decoded in wrong colours, to invalidate checkpoints."""
    corrected = set(safe_json.get(store / "manifest.json").get("dropped", ())) & set(photos)
    return [sorted(corrected)] if corrected else []


def weights(arrays: Mapping[str, Array], decoder: "DecoderSettings") -> dict[str, Array]:
    """Rename weights, and their moving averages, from release 0.1's names to the current ones."""
    names = weight_names(decoder)
    names |= {f"average.{old}": f"average.{new}" for old, new in names.items()}
    return {names.get(name, name): array for name, array in arrays.items()}


def learner_state(
    state: Mapping[str, Array], trained: Sequence[str], decoder: "DecoderSettings"
) -> dict[str, Array]:
    """Rename a release 0.1 checkpoint's numbered optimizer slots after the `trained` weights."""
    each = sum(name.startswith("slot.") for name in state) // len(trained)
    slots = [f"slot{n}.{name}" for name in in_stable_order(trained, decoder) for n in range(each)]
    names = {f"slot.{index}": name for index, name in enumerate(slots)}
    return {names.get(name, name): array for name, array in state.items()}


def in_stable_order(names: Iterable[str], decoder: "DecoderSettings") -> list[str]:
    former = {new: old for old, new in weight_names(decoder).items()}
    return sorted(names, key=lambda name: former.get(name, name))


def weight_names(decoder: "DecoderSettings") -> dict[str, str]:
    """Map release 0.1's numbered weight names to current ones, except for a custom decoder."""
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
