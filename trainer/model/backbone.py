"""The frozen part of a model: where its weights are, and what names its features. No TensorFlow."""

from dataclasses import replace
from pathlib import Path

from pydantic import BaseModel, ConfigDict

from captions.storage import checksums
from trainer.encoders.settings import EncoderSettings
from trainer.encoders.weights import Weights


class Backbone(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True)

    model: str  # its line in MODELS
    name: str  # for sentences
    encoder: EncoderSettings
    weights: Weights
    companions: tuple[str, ...] = ()  # files beside the weights that the model needs too
    feature_key: str  # the folder of its stored features; whatever changes them changes it
    grid_size: int | None = None  # cells a side, if the model reads a grid
    gflop: float = 0.0  # to encode one photo
    cpu_batch: int = 8
    reduced_precisions: tuple[str, ...] = ()  # the 16-bit types that it can encode in

    def copied_to(self, folder: Path) -> "Backbone":
        """With its weights in `folder`. A copy there that differs from them is made again."""
        if self.weights.path is None:
            return self
        source = Path(self.weights.path)
        originals = {name: source.with_name(name) for name in (source.name, *self.companions)}
        listed = {name: checksums.of_file(path) for name, path in originals.items()}
        checksums.restore(folder, listed, lambda name: [originals[name]])
        copy = replace(self.weights, path=str(folder / source.name))
        return self.model_copy(update={"weights": copy})
