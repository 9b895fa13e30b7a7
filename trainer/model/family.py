"""This module defines `Family`: the defaults, weights and costs of one kind of model.

Other code never branches on the kind of model. Only `model_class` imports TensorFlow.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, ClassVar, NamedTuple

from captions.section import Defaults
from trainer.encoders.settings import EncoderSettings
from trainer.model.backbone import Backbone
from trainer.registry import MODELS
from trainer.settings import DecoderSettings, ModelSettings, TrainSettings


class DataSize(NamedTuple):
    train: int = 0  # photos
    eval: int = 0
    test: int = 0
    captions: int = 0  # for training
    words: float = 10.0  # in a caption, on average
    longest: int = 10
    eval_groups: int = 0  # with the photos of one product counted once

    @property
    def photos(self) -> int:
        return self.train + self.eval + self.test

    @classmethod
    def of(cls, splits: Mapping[str, Mapping[str, int]]) -> "DataSize":
        train, held_out, test = (splits[name]["images"] for name in ("train", "eval", "test"))
        return cls(train, held_out, test, splits["train"]["captions"])


class Workload(NamedTuple):
    """A model's compute and disk costs, to estimate a run. Times are for a two-core machine."""

    encode_gflop: float = 0  # for one photo, through every backbone that reads it
    learn_seconds: float = 0  # for one caption, once
    write_seconds: float = 0  # for one photo's caption
    photo_bytes: float = 0  # of its stored features
    model_bytes: float = 0


class Family(ABC):
    graph: ClassVar[str]  # "module:name" of its CaptionModel
    sections: ClassVar[tuple[str, ...]] = ()  # the config sections that describe its network
    # These override the config classes' defaults. `resolve` applies them, and so does the Trainer
    # in case a program builds its own pipeline.
    defaults: ClassVar[Defaults] = {}
    space: ClassVar[Mapping[str, Any]] = {}  # the default for `tune.space`
    # Whether it can caption before training. Zeroing its trained weights then restores that model.
    has_untuned: ClassVar[bool] = False
    reads_context: ClassVar[bool] = False  # whether it reads table columns beside the photo
    has_fixed_words: ClassVar[bool] = False  # it can write only the words of its vocabulary
    links_weights: ClassVar[bool] = False  # its exports share one file of base weights
    replays: ClassVar[bool] = False  # a warm start replays only a sample of the old photos
    few_references: ClassVar[int] = 0  # with fewer references, BLEU-4 is noise, so CIDEr decides
    photos_per_job: ClassVar[int] = 256  # that one Beam job captions

    def __init__(self, name: str) -> None:
        self.name = name

    @property
    def model_class(self) -> Any:
        return resolve_name(self.graph)

    def unsupported(self, train: TrainSettings) -> list[str]:
        """List the features that these training settings request and this family cannot provide."""
        return []

    @abstractmethod
    def locate(self, model: ModelSettings, encoder: EncoderSettings, grid: bool) -> Backbone:
        """Find or download the weights. `grid` says whether a decoder needs grid features."""

    def with_checker(self, backbone: Backbone, model: ModelSettings) -> Backbone:
        """Add the weights of a separate caption-scoring network, if this kind of model has one."""
        return backbone

    def read_by(self, decoder: DecoderSettings, backbone: Backbone) -> Backbone:
        """Return the encoder's description, without grid features unless `decoder` reads them."""
        return backbone

    def on_the_hub(self, model: ModelSettings, encoder: EncoderSettings) -> tuple[str, str] | None:
        """Return the name of the weights to download and the setting for a local copy, or None."""
        return None

    def download(self, folder: Path) -> None:
        raise NotImplementedError

    def workload(
        self, model: ModelSettings, encoder: EncoderSettings, decoder: DecoderSettings
    ) -> Workload:
        return Workload()

    def memory(
        self, backbone: Backbone, model: ModelSettings, train: TrainSettings, data: DataSize
    ) -> tuple[float, float]:
        """Return the bytes that a run needs, and how many of them depend on batch size."""
        return 0, 0


def family(name: str) -> Family:
    entry = MODELS[name]
    return resolve_name(entry.family)(name, **entry.arguments)
