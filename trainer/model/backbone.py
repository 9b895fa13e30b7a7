"""This module describes a model's frozen encoder: its weights, and where its features are kept."""

from dataclasses import replace
from pathlib import Path

import safetensors.numpy
from pydantic import BaseModel, ConfigDict

from captions.storage import atomic, checksums
from trainer.encoders.settings import EncoderSettings
from trainer.encoders.weights import Weights

CHECKER_FILE = "checker.safetensors"  # the Checker's vision encoder, in a home and in a model
PHOTO_TOWER = "vision_model."  # the prefix of that encoder's weight names
_LEAST_ACCELERATED_GFLOP = 1.0  # a smaller network would not repay the time to compile it


class Backbone(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True)

    model: str  # its key in MODELS
    name: str  # the name shown in messages
    encoder: EncoderSettings
    weights: Weights
    companions: tuple[str, ...] = ()  # files beside the weights that the model needs too
    checker: Weights | None = None  # the Checker's SigLIP weights; if set, they give the vector
    feature_key: str  # changes whenever the features that the model reads would change
    grid_size: int | None = None  # cells a side, if the model reads a grid
    gflop: float = 0.0  # to encode one photo
    cpu_batch: int = 8
    reduced_precisions: tuple[str, ...] = ()  # the 16-bit types that it can encode in

    @property
    def store_key(self) -> str:
        checker = f"checker-{self.checker.digest[:8]}-" if self.checker else ""
        return checker + self.feature_key

    @property
    def cpu_precision(self) -> str | None:
        """Return the dtype that OpenVINO uses, or None if the encoder is too small for it."""
        if self.gflop < _LEAST_ACCELERATED_GFLOP:
            return None
        may_reduce = self.encoder.precision == "auto" and "bfloat16" in self.reduced_precisions
        return "bfloat16" if may_reduce else "float32"

    def copied_to(self, folder: Path) -> "Backbone":
        """Copy the encoder's weights to `folder`, and return a Backbone that points to the copy."""
        if self.weights.path is None:
            return self
        source = Path(self.weights.path)
        originals = {name: source.with_name(name) for name in (source.name, *self.companions)}
        listed = {name: checksums.of_file(path) for name, path in originals.items()}
        checksums.restore(folder, listed, lambda name: [originals[name]])
        copy = replace(self.weights, path=str(folder / source.name))
        checker = self.checker and _photo_tower(self.checker, folder / CHECKER_FILE)
        return self.model_copy(update={"weights": copy, "checker": checker})


def _photo_tower(checker: Weights, copy: Path) -> Weights:
    """Copy only the vision half of the SigLIP weights `checker`, in float16, to save space."""
    with safetensors.safe_open(str(checker.path), "np") as file:
        names = [name for name in list(file.keys()) if name.startswith(PHOTO_TOWER)]
        content = safetensors.numpy.save({n: file.get_tensor(n).astype("float16") for n in names})
    atomic.write_if_changed(copy, content)
    return replace(checker, path=str(copy))
