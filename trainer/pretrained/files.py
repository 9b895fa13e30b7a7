"""Finding SmolVLM's files: in a folder, or on the hub at a pinned revision. No TensorFlow."""

import hashlib
from pathlib import Path

from captions.errors import InputError
from trainer.backbone import Backbone
from trainer.encoders import hub
from trainer.encoders.settings import EncoderSettings
from trainer.encoders.weights import FILE_NAME, PREPROCESSING_VERSION, Weights
from trainer.pretrained.sizes import Sizes, read_sizes
from trainer.registry import PRETRAINED
from trainer.settings import ModelSettings

REPOSITORY = "HuggingFaceTB/SmolVLM-256M-Instruct"
REVISION = "d039ab0d4b9311b617e8ffec1d06c8464364aeb3"
CONFIG, TOKENIZER = "config.json", "tokenizer.json"

_PINNED = {
    CONFIG: "b70fb4bfde88df9eeebc9d8ff523733b8bf70d6c9b06c610325960e06ae9db52",
    TOKENIZER: "5ece781dc8d2b2f3e2f289ca0ae50b17cfc27dd27bfe7971bb8241e0b964331a",
    FILE_NAME: "74dea5904032e5ae99a2e0eef5179e6ac0f1dedc3ab0c7c2a5d4d387c843203e",
}
_FILES = [
    hub.File(PRETRAINED, "model.weights", REPOSITORY, name, sha256, REVISION)
    for name, sha256 in _PINNED.items()
]


def locate(model: ModelSettings, encoder: EncoderSettings, grid: bool) -> Backbone:
    if model.weights is None:
        (folder,) = {hub.fetch(file).parent for file in _FILES}
    else:
        folder = Path(model.weights).expanduser().absolute()
    try:
        digests = [hub.sha256_of(folder / name) for name in _PINNED]
    except OSError as error:
        raise InputError(
            f"Cannot read {error.filename}: {error.strerror}. model.weights must be a folder that "
            f"holds {', '.join(_PINNED)}; `showtell download {PRETRAINED} DIR` makes one."
        ) from error
    digest, sizes = (
        hashlib.sha256("".join(digests).encode()).hexdigest(),
        read_sizes(folder / CONFIG),
    )
    return Backbone(
        model=model.kind,
        name=model.kind,
        encoder=encoder,
        weights=Weights(str(folder / FILE_NAME), digest),
        companions=(CONFIG, TOKENIZER),
        feature_key=f"smolvlm-{digest[:16]}-p{PREPROCESSING_VERSION}",
        grid_size=sizes.grid_side,
        gflop=sizes.encoding_gflop,
        cpu_batch=1,
        reduced_precisions=("bfloat16",),
    )


def download(folder: Path) -> None:
    """Fill a folder for `model.weights`."""
    for file in _FILES:
        hub.download(file, folder)


def path_of(backbone: Backbone, name: str) -> Path:
    return Path(str(backbone.weights.path)).with_name(name)


def sizes_of(backbone: Backbone) -> Sizes:
    return read_sizes(path_of(backbone, CONFIG))
