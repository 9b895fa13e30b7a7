"""A family is a kind of model, with all that differs between kinds outside its graph.

Only a family asks which kind of model it has. None imports TensorFlow before `model_class`.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, ClassVar, NamedTuple, TypeVar

from captions.section import Section
from trainer.encoders.settings import EncoderSettings
from trainer.model.backbone import Backbone
from trainer.registry import MODELS
from trainer.settings import DecoderSettings, ModelSettings, TrainSettings

_Section = TypeVar("_Section", bound=Section)


class DataSize(NamedTuple):
    train: int = 0  # photos
    eval: int = 0
    test: int = 0
    captions: int = 0  # for training
    words: float = 10.0  # in a caption, on average
    longest: int = 10
    eval_groups: int = 0  # with the photos of one product counted once

    @classmethod
    def of(cls, splits: Mapping[str, Mapping[str, int]]) -> "DataSize":
        """From a data set's summary."""
        train, held_out, test = (splits[name]["images"] for name in ("train", "eval", "test"))
        return cls(train, held_out, test, splits["train"]["captions"])


class Gflop(NamedTuple):
    learn: float  # one caption, once
    write: float  # one photo's caption
    fixed: float  # a run's imports, small steps, tracing and export, as float32 products


class Cost(NamedTuple):
    minutes: float  # on the two cores of docs/performance.md
    bytes: float  # in the home, beside the photos' shards


class Family(ABC):
    graph: ClassVar[str]  # "module:name" of its CaptionModel
    sections: ClassVar[tuple[str, ...]] = ()  # of the config, that describe its network
    # By section of the config; for `train.phases`, by kind of phase.
    defaults: ClassVar[Mapping[str, Mapping[str, Any]]] = {}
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

    def with_defaults(self, section: _Section, name: str) -> _Section:
        """The section called `name`, with this family's defaults for what the user left unset."""
        values = {**self.defaults.get(name, {}), **section.model_dump(exclude_unset=True)}
        if isinstance(section, TrainSettings) and section.phases:
            values["phases"] = [self.with_defaults(each, each.kind) for each in section.phases]
        return type(section).model_validate(values)

    def unsupported(self, train: TrainSettings) -> list[str]:
        """What this training asks that it cannot do."""
        return []

    @abstractmethod
    def locate(self, model: ModelSettings, encoder: EncoderSettings, grid: bool) -> Backbone:
        """Downloads the weights if need be. `grid` is whether a decoder asks for the grid."""

    def read_by(self, decoder: DecoderSettings, backbone: Backbone) -> Backbone:
        """Without the stored features that one training leaves unread."""
        return backbone

    def on_the_hub(self, model: ModelSettings, encoder: EncoderSettings) -> tuple[str, str] | None:
        """The weights that a run would download, and the setting that names a folder instead."""
        return None

    def download(self, folder: Path) -> None:
        """Fill a folder for `model.weights`."""
        raise NotImplementedError

    def gflop(
        self,
        backbone: Backbone,
        model: ModelSettings,
        decoder: DecoderSettings,
        beam_size: int,
        data: DataSize,
    ) -> Gflop:
        return Gflop(0, 0, 0)

    def memory(
        self, backbone: Backbone, model: ModelSettings, train: TrainSettings, data: DataSize
    ) -> tuple[float, float]:
        """Bytes that a run needs, and those of them that smaller batches would save."""
        return 0, 0

    def first_run(
        self,
        data: DataSize,
        model: ModelSettings,
        encoder: EncoderSettings,
        decoder: DecoderSettings,
        train: TrainSettings,
    ) -> Cost:
        """As far as that is known without its weights."""
        return Cost(0, 0)


def family(name: str) -> Family:
    entry = MODELS[name]
    return resolve_name(entry.family)(name, **entry.arguments)
