"""This module defines `Job`, which holds all the inputs of training and export."""

import hashlib
import json
from dataclasses import dataclass, field
from pathlib import Path

from captions.errors import ShowtellError
from captions.metrics.facts import Facts
from trainer.data.features import FeatureStore
from trainer.data.records import PhotoShards, Record
from trainer.model.ensemble import Ensemble
from trainer.model.family import family
from trainer.model.interface import CaptionModel, ModelSpec
from trainer.settings import TrainSettings


class Diverged(ShowtellError):
    """Training gave a loss or gradient that is not finite. Other settings may still succeed."""


@dataclass(frozen=True)
class Job:
    spec: ModelSpec
    settings: TrainSettings
    train: list[Record]  # without image bytes
    eval: list[Record]
    features: FeatureStore
    photos: PhotoShards  # train and eval
    checkpoints: Path  # keyed by the inputs; each phase keys a subfolder by its settings
    logs: Path  # for TensorBoard
    warm_start: Path | None = None  # a pushed model, read only if settings.warm_start
    withdrawn: frozenset[str] = frozenset()  # ids of rolled-back models, not to be built on
    member: int = 0  # its index in an ensemble, and in the ensemble that it warm-starts from
    name: str = ""  # in TensorBoard
    facts: Facts = field(default_factory=lambda: Facts({}))  # for the Checker

    @property
    def model(self) -> type[CaptionModel]:
        return Ensemble if self.spec.members else family(self.spec.backbone.model).model_class

    def digest_of(self, record: Record) -> str:
        facts = [record.hash, record.captions, record.context(self.spec.context)]
        return hashlib.sha256(json.dumps(facts).encode()).hexdigest()[:16]
