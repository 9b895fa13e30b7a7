"""Calling the SavedModels of earlier releases as today's. Nothing else knows how they differ."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from trainer.captioners.text_ids import text_ids
from trainer.confidence.decision import reviewed
from trainer.confidence.reasons import CUT_SHORT
from trainer.request import OPTIONS, Caption

FEATURES = "search_features"  # a signature that only they have


class Older:
    def __init__(self, signatures: Mapping[str, Any], folder: Path) -> None:
        self._signatures, self._tokens = signatures, text_ids(folder)

    def inputs_of(self, name: str) -> set[str]:
        widest = self._signatures.get(f"{name}_constrained", self._signatures[name])
        return _inputs(widest)

    def call(self, name: str, inputs: Mapping[str, Any]) -> tuple[Any, dict[str, Any]]:
        """The signature to call, and its inputs. Constraints had signatures of their own."""
        inputs = {**inputs, "banned_words": inputs.get("banned_words", "").split("\n")}
        others = inputs.keys() & OPTIONS.keys() - _inputs(self._signatures[name])
        if any(inputs[key] not in (OPTIONS[key].default, [""]) for key in others):
            name = f"{name}_constrained"
        return self._signatures[name], inputs

    def with_cut_short(self, caption: Caption, max_length: int) -> Caption:
        """They give no tokens, so the text's are counted."""
        is_cut = len(self._tokens(caption.text)) >= max_length
        return reviewed(caption, CUT_SHORT) if is_cut else caption


def _inputs(signature: Any) -> set[str]:
    return set(signature.structured_input_signature[1])
