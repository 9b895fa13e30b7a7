"""This module finds an encoder's weights, and names the folder for the features that they give."""

import hashlib
from dataclasses import dataclass
from pathlib import Path

from captions.errors import InputError
from trainer.encoders import ENCODERS, hub
from trainer.encoders.settings import EncoderSettings

FILE_NAME = "model.safetensors"

# Raise this when the same photo and weights give other features: stored ones are then not reused.
PREPROCESSING_VERSION = 1
# Raise this when tiny's filters change.
_BUILT_IN_DIGEST = hashlib.sha256(b"built-in weights, version 1").hexdigest()

# The SHA-256 that a download must have, where it is known.
_PINNED = {
    "resnet18": "80c49dee3da4822c009c5a7fe591e9223c5a2cfcf95a4067ca4dfb5a7b89c612",
    "resnet50": "9c6061af1f450bb0847e529fd742aa5066017be379c71bbf5546b198e5b13a1e",
    "siglip": "2c63cb7d1f2e95ba501893cbb8faeb4ea9a3af295498d35097126228659c2af8",
    "siglip2": "612923381c76ec5a9bed335d1c48827e3f2e506ac31b044b63b2031fadee6a0b",
}


@dataclass(frozen=True)
class Weights:
    path: str | None  # a safetensors file; None for weights that are built in
    digest: str  # a hash of the weights' content


def locate(settings: EncoderSettings) -> Weights:
    if settings.weights is not None:
        path = Path(settings.weights).expanduser().absolute() / FILE_NAME
        try:
            return Weights(str(path), hub.sha256_of(path))
        except OSError as error:
            raise InputError(
                f"Cannot read {path}: {error.strerror}. encoder.weights must be a folder that "
                f"holds {FILE_NAME}; `showtell download {settings.name} DIR` makes one."
            ) from error
    if not ENCODERS[settings.name].pretrained:
        return Weights(None, _BUILT_IN_DIGEST)
    path = hub.fetch(hub_file(settings.name))
    return Weights(str(path), hub.sha256_of(path))


def download(name: str, folder: str | Path) -> Path:
    published = [known for known, spec in ENCODERS.items() if spec.pretrained]
    if name not in published:
        raise InputError(
            f"{name!r} has no weights to download. Choose from {', '.join(published)}."
        )
    return hub.download(hub_file(name), Path(folder))


def feature_key(settings: EncoderSettings, weights: Weights) -> str:
    """Return the features' folder name, which changes with the weights or the preprocessing."""
    return f"{settings.name}-{weights.digest[:16]}-p{PREPROCESSING_VERSION}"


def hub_file(name: str) -> hub.File:
    repository = str(ENCODERS[name].repository)
    return hub.File(name, "encoder.weights", repository, FILE_NAME, _PINNED.get(name))
