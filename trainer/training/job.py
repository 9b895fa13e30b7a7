"""Everything that training and export are given."""

from dataclasses import dataclass
from pathlib import Path

from trainer.data.features import FeatureStore
from trainer.data.records import PhotoShards, Record
from trainer.interface import CaptionModel, ModelSpec
from trainer.registry import model_class
from trainer.settings import TrainSettings


@dataclass(frozen=True)
class Job:
    spec: ModelSpec
    settings: TrainSettings
    train: list[Record]  # without image bytes
    eval: list[Record]
    features: FeatureStore
    photos: PhotoShards  # train and eval; only fine-tuning reads them
    checkpoints: Path  # keyed by the inputs; each phase keys a subfolder by its settings
    logs: Path  # for TensorBoard
    warm_start: Path | None = None  # a pushed model, read only if settings.warm_start
    withdrawn: frozenset[str] = frozenset()  # ids of models whose descendants are trained again

    @property
    def model(self) -> type[CaptionModel]:
        return model_class(self.spec.backbone.model)
