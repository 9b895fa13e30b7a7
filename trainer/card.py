"""Reading what an exported model says about itself, in assets.extra/, without TensorFlow."""

import json
from pathlib import Path
from typing import Any

from captions.errors import InputError

FORMAT_VERSION = 1

EXTRAS = "assets.extra"
CARD = "model_card.json"
VOCABULARY = "vocabulary.json"
TRAINED_HASHES = "trained_hashes.json"
TRAINING = "training.json"
DECODER_WEIGHTS = "decoder.safetensors"


def read_card(model_dir: str | Path) -> dict[str, Any]:
    card = _read(model_dir, CARD, dict)
    version = card.get("format_version")
    if not isinstance(version, int):
        raise InputError(f"{model_dir} is not a showtell model: {CARD} has no format_version.")
    if version > FORMAT_VERSION:
        raise InputError(
            f"The model in {model_dir} has format {version}, and this showtell reads up to "
            f"{FORMAT_VERSION}. Upgrade showtell."
        )
    return card


def trained_hashes(model_dir: str | Path) -> set[str]:
    """The photos that this model, or any model that it was warm-started from, was trained on."""
    return set(_read(model_dir, TRAINED_HASHES, list))


def vocabulary(model_dir: str | Path) -> list[str]:
    """The words, most frequent first, without the special tokens."""
    return _read(model_dir, VOCABULARY, list)


def _read(model_dir: str | Path, name: str, kind: type) -> Any:
    path = Path(model_dir) / EXTRAS / name
    try:
        value = json.loads(path.read_bytes())
    except (FileNotFoundError, NotADirectoryError):
        raise InputError(
            f"{model_dir} is not a showtell model: it has no {EXTRAS}/{name}."
        ) from None
    except (OSError, ValueError) as error:
        raise InputError(f"{path} cannot be read: {error}.") from error
    if not isinstance(value, kind):
        raise InputError(f"{path} is damaged: it does not hold a JSON {kind.__name__}.")
    return value
