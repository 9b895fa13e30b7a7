"""This module adapts the SavedModels of earlier releases to the current signatures."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from trainer.captioners.text_ids import text_ids
from trainer.confidence.decision import reviewed
from trainer.confidence.reasons import CUT_SHORT
from trainer.request import OPTIONS, Caption

FEATURES = "search_features"  # only the models of earlier releases have this signature


class Older:
    def __init__(self, signatures: Mapping[str, Any], folder: Path) -> None:
        self._signatures, self._tokens = signatures, text_ids(folder)

    def inputs_of(self, name: str) -> set[str]:
        widest = self._signatures.get(f"{name}_constrained", self._signatures[name])
        return _inputs(widest)

    def call(self, name: str, inputs: Mapping[str, Any]) -> tuple[Any, dict[str, Any]]:
        """Choose the old SavedModel's signature that supports `inputs`, and adapt them to it."""
        inputs = {**inputs, "banned_words": inputs.get("banned_words", "").split("\n")}
        others = inputs.keys() & OPTIONS.keys() - _inputs(self._signatures[name])
        if any(inputs[key] not in (OPTIONS[key].default, [""]) for key in others):
            name = f"{name}_constrained"
        return self._signatures[name], inputs

    def with_cut_short(self, caption: Caption, max_length: int) -> Caption:
        """Mark a caption for review as cut short, if it has `max_length` tokens or more."""
        is_cut = len(self._tokens(caption.text)) >= max_length
        return reviewed(caption, CUT_SHORT) if is_cut else caption


def _inputs(signature: Any) -> set[str]:
    return set(signature.structured_input_signature[1])
