"""The signatures that this showtell calls in every model, whichever release exported it."""

from collections.abc import Mapping
from typing import Any

from captions.errors import ShowtellError

_SEARCH = {"beam_size", "max_length", "length_penalty", "word_bonus", "n_best"}
# The input that each must take, and the others that it may.
_INPUTS: dict[str, tuple[str, set[str]]] = {
    "serving_default": ("image", set()),
    "search": ("image", _SEARCH),
    "search_features": ("vector", {"grid", *_SEARCH}),
    "sample": ("image", {"count", "max_length", "temperature", "seed"}),
}
_OUTPUTS = {"caption", "log_prob"}


def require_signatures(signatures: Mapping[str, Any], model: str) -> None:
    """`signatures` are a loaded SavedModel's, and `model` starts the sentence that refuses them."""
    for name, (needed, optional) in _INPUTS.items():
        if name not in signatures:
            raise ShowtellError(f"{model} has other signatures: it lacks `{name}`.")
        inputs = set(signatures[name].structured_input_signature[1])
        outputs = set(signatures[name].structured_outputs)
        if inputs - optional != {needed} or not outputs >= _OUTPUTS:
            raise ShowtellError(
                f"{model} has other signatures: its `{name}` takes {', '.join(sorted(inputs))} "
                f"and gives {', '.join(sorted(outputs))}."
            )
