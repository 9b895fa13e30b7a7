"""This module locates the files of SmolVLM and SigLIP 2, without importing TensorFlow."""

import hashlib
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from captions.errors import InputError
from trainer.encoders import hub, weights
from trainer.encoders.weights import FILE_NAME, Weights
from trainer.model.backbone import Backbone
from trainer.pretrained.sizes import Sizes, read_sizes

CONFIG, TOKENIZER = "config.json", "tokenizer.json"
CHECKER_FOLDER = "checker"  # inside the folder that `model.weights` names


def checker_files(model: str) -> list[hub.File]:
    network = replace(weights.hub_file("siglip2"), model=model, setting="model.weights")
    digest = "cb9140fae3ac5122c972d37adf83e1248471a38147ad76f8215c8872c6fd8322"
    return [network, replace(network, name=TOKENIZER, sha256=digest)]


def read_folder(folder: Path, names: Sequence[str], model: str) -> Weights:
    """Return the weights in a folder, with one digest that covers all the files in `names`."""
    try:
        digests = [hub.sha256_of(folder / name) for name in names]
    except OSError as error:
        raise InputError(
            f"Cannot read {error.filename}: {error.strerror}. model.weights must be a folder "
            f"that holds {', '.join(names)}; `showtell download {model} DIR` makes one."
        ) from error
    return Weights(str(folder / FILE_NAME), hashlib.sha256("".join(digests).encode()).hexdigest())


def path_of(backbone: Backbone, name: str) -> Path:
    return Path(str(backbone.weights.path)).with_name(name)


def sizes_of(backbone: Backbone) -> Sizes:
    return read_sizes(path_of(backbone, CONFIG))
