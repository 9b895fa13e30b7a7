"""Finding an encoder's weights, and naming the features that they make. No TensorFlow."""

import hashlib
import shutil
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from captions import atomic, progress
from captions.errors import InputError, ShowtellError
from trainer.encoders import ENCODERS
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
}


@dataclass(frozen=True)
class Weights:
    path: str | None  # a safetensors file; None for weights that are built in
    digest: str  # of the content, wherever it came from


def locate(settings: EncoderSettings) -> Weights:
    """From `encoder.weights`, else from the hub's cache without the network, else downloaded."""
    if settings.weights is not None:
        path = Path(settings.weights).expanduser().absolute() / FILE_NAME
        try:
            return Weights(str(path), _digest(path))
        except OSError as error:
            raise InputError(
                f"Cannot read {path}: {error.strerror}. encoder.weights must be a folder that "
                f"holds {FILE_NAME}; `showtell download {settings.name} DIR` makes one."
            ) from error
    if not ENCODERS[settings.name].pretrained:
        return Weights(None, _BUILT_IN_DIGEST)
    path = _from_hub(settings.name)
    return Weights(str(path), _digest(path))


def download(name: str, folder: str | Path) -> Path:
    """Fill a folder for `encoder.weights`, and return the file in it."""
    published = [known for known, spec in ENCODERS.items() if spec.pretrained]
    if name not in published:
        raise InputError(f"{name!r} has no weights to download; these do: {', '.join(published)}.")
    target = Path(folder) / FILE_NAME
    if target.is_file() and _digest(target) == _PINNED.get(name):
        return target
    source = _from_hub(name)
    if target.is_file() and _digest(target) != _digest(source):
        raise InputError(f"{target} holds other weights. Delete it, or choose another folder.")
    try:
        with atomic.staged(target) as stage:
            shutil.copyfile(source, stage)
    except OSError as error:
        raise ShowtellError(f"Cannot write {target}: {error.strerror}.") from error
    return target


def feature_key(settings: EncoderSettings, weights: Weights) -> str:
    """The name of the folder for these features. Whatever changes them changes it."""
    return f"{settings.name}-{weights.digest[:16]}-p{PREPROCESSING_VERSION}"


def _from_hub(name: str) -> Path:
    import huggingface_hub  # slow to import, and not needed for a folder

    repository = ENCODERS[name].repository
    advice = (
        f"Where the hub can be reached, run `showtell download {name} DIR`, and then set "
        "encoder.weights to that folder."
    )
    found = huggingface_hub.try_to_load_from_cache(repository, FILE_NAME)
    cached = isinstance(found, str)
    if not cached or not _is_pinned(name, Path(found)):
        progress.say(f"Downloading the weights of {name} from {repository}, once.")
        try:
            found = huggingface_hub.hf_hub_download(repository, FILE_NAME, force_download=cached)
        except Exception as error:  # its HTTP client, and so what it raises, varies by version
            cause = str(error.__cause__ or error).strip().partition("\n")[0].rstrip(".")
            raise ShowtellError(
                f"Could not download the weights of {name} from {repository}: {cause}. {advice}"
            ) from error
    if not _is_pinned(name, Path(found)):
        raise ShowtellError(
            f"{found}, from {repository}, does not have the SHA-256 {_PINNED[name]}. To use "
            "it all the same, set encoder.weights to its folder."
        )
    return Path(found)


def _is_pinned(name: str, path: Path) -> bool:
    return name not in _PINNED or _digest(path) == _PINNED[name]


def _digest(path: Path) -> str:
    status = path.stat()
    return _sha256(path, (status.st_size, status.st_mtime_ns, status.st_ctime_ns))


@cache
def _sha256(path: Path, version: tuple[int, ...]) -> str:
    """`version` is here only to be part of the cache's key."""
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while block := file.read(1 << 20):
            digest.update(block)
    return digest.hexdigest()
