"""The frozen part of a model: where its weights are, and what names its features. No TensorFlow."""

from dataclasses import replace
from pathlib import Path

import safetensors.numpy
from pydantic import BaseModel, ConfigDict

from captions.storage import atomic, checksums
from trainer.encoders.settings import EncoderSettings
from trainer.encoders.weights import Weights

CHECKER_FILE = "checker.safetensors"  # the Checker's photo tower, in a home and in a model
PHOTO_TOWER = "vision_model."  # how the names of its weights begin
_LEAST_ACCELERATED_GFLOP = 1.0  # a smaller network would not repay the time to compile it


class Backbone(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True)

    model: str  # its line in MODELS
    name: str  # for sentences
    encoder: EncoderSettings
    weights: Weights
    companions: tuple[str, ...] = ()  # files beside the weights that the model needs too
    checker: Weights | None = None  # a contrastive network, which then gives the photo's vector
    feature_key: str  # whatever changes the features that the model reads changes it
    grid_size: int | None = None  # cells a side, if the model reads a grid
    gflop: float = 0.0  # to encode one photo
    cpu_batch: int = 8
    reduced_precisions: tuple[str, ...] = ()  # the 16-bit types that it can encode in

    @property
    def store_key(self) -> str:
        """The name of the folder for its stored features."""
        checker = f"checker-{self.checker.digest[:8]}-" if self.checker else ""
        return checker + self.feature_key

    @property
    def cpu_precision(self) -> str | None:
        """The fastest precision in which OpenVINO may run it. None leaves it to TensorFlow."""
        if self.gflop < _LEAST_ACCELERATED_GFLOP:
            return None
        may_reduce = self.encoder.precision == "auto" and "bfloat16" in self.reduced_precisions
        return "bfloat16" if may_reduce else "float32"

    def copied_to(self, folder: Path) -> "Backbone":
        """With its weights in `folder`. A copy there that differs from them is made again."""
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
    """Keep only what captioning needs, in half precision. That is an eighth of the file."""
    with safetensors.safe_open(str(checker.path), "np") as file:
        names = [name for name in list(file.keys()) if name.startswith(PHOTO_TOWER)]
        content = safetensors.numpy.save({n: file.get_tensor(n).astype("float16") for n in names})
    atomic.write_if_changed(copy, content)
    return replace(checker, path=str(copy))
