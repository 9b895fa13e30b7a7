"""Everything that training and export are given."""

from dataclasses import dataclass
from pathlib import Path

from trainer.data.features import FeatureStore
from trainer.data.records import PhotoShards, Record
from trainer.encoders.settings import EncoderSettings
from trainer.encoders.weights import Weights
from trainer.settings import DecoderSettings, TrainSettings


@dataclass(frozen=True)
class Job:
    train: list[Record]  # without image bytes
    eval: list[Record]
    words: list[str]  # most frequent first, without special tokens
    features: FeatureStore
    feature_key: str
    photos: PhotoShards  # train and eval; only fine-tuning reads them
    encoder: EncoderSettings
    weights: Weights
    decoder: DecoderSettings
    settings: TrainSettings
    checkpoints: Path  # keyed by the inputs; each phase keys a subfolder by its settings
    logs: Path  # for TensorBoard
    warm_start: Path | None = None  # a pushed model, read only if settings.warm_start
