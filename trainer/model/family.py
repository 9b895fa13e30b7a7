"""A family is a kind of model, with all that differs between kinds outside its graph.

Only a family asks which kind of model it has. None imports TensorFlow before `model_class`.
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
        """From a data set's summary."""
        train, held_out, test = (splits[name]["images"] for name in ("train", "eval", "test"))
        return cls(train, held_out, test, splits["train"]["captions"])


class Workload(NamedTuple):
    """What pipeline/resolve/cost.py needs to know. Seconds are on the two cores that it names."""

    encode_gflop: float = 0  # for one photo, through every backbone that reads it
    learn_seconds: float = 0  # for one caption, once
    write_seconds: float = 0  # for one photo's caption
    photo_bytes: float = 0  # of its stored features
    model_bytes: float = 0


class Family(ABC):
    graph: ClassVar[str]  # "module:name" of its CaptionModel
    sections: ClassVar[tuple[str, ...]] = ()  # of the config, that describe its network
    # They replace the config classes' own. `resolve` applies them, and so does the Trainer, for a
    # program that builds its own graph.
    defaults: ClassVar[Defaults] = {}
    space: ClassVar[Mapping[str, Any]] = {}  # `tune.space`, where that is empty
    # It captions before any training, and zeroing its fitted weights gives that model back.
    has_untuned: ClassVar[bool] = False
    reads_context: ClassVar[bool] = False  # text beside the photo
    has_fixed_words: ClassVar[bool] = False  # it can write only the words of its vocabulary
    links_weights: ClassVar[bool] = False  # its exports share one file of base weights
    rehearses: ClassVar[bool] = False  # a warm start needs only a sample of what it has learnt
    few_references: ClassVar[int] = 0  # on fewer, its BLEU-4 is mostly noise, and CIDEr decides
    photos_per_job: ClassVar[int] = 256  # that one Beam job captions

    def __init__(self, name: str) -> None:
        self.name = name

    @property
    def model_class(self) -> Any:
        return resolve_name(self.graph)

    def unsupported(self, train: TrainSettings) -> list[str]:
        """What this training asks that it cannot do."""
        return []

    @abstractmethod
    def locate(self, model: ModelSettings, encoder: EncoderSettings, grid: bool) -> Backbone:
        """Downloads the weights if need be. `grid` is whether a decoder asks for the grid."""

    def with_checker(self, backbone: Backbone, model: ModelSettings) -> Backbone:
        """For a run. Without a contrastive network, the Checker reads the model's own vector."""
        return backbone

    def read_by(self, decoder: DecoderSettings, backbone: Backbone) -> Backbone:
        """Without the stored features that one training leaves unread."""
        return backbone

    def on_the_hub(self, model: ModelSettings, encoder: EncoderSettings) -> tuple[str, str] | None:
        """The weights that a run would download, and the setting that names a folder instead."""
        return None

    def download(self, folder: Path) -> None:
        """Fill a folder for `model.weights`."""
        raise NotImplementedError

    def workload(
        self, model: ModelSettings, encoder: EncoderSettings, decoder: DecoderSettings
    ) -> Workload:
        """As far as that is known without its weights."""
        return Workload()

    def memory(
        self, backbone: Backbone, model: ModelSettings, train: TrainSettings, data: DataSize
    ) -> tuple[float, float]:
        """Bytes that a run needs, and those of them that smaller batches would save."""
        return 0, 0


def family(name: str) -> Family:
    entry = MODELS[name]
    return resolve_name(entry.family)(name, **entry.arguments)
