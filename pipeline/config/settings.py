"""The whole config: each layer's sections, and those that only the runners read."""

from typing import Any

from pydantic import Field, field_validator

from captions.section import Section
from captions.settings import DataSettings, VocabularySettings
from components.settings import GateSettings, ValidationSettings
from pipeline.config.kubeflow import KubeflowSettings
from trainer.encoders.settings import EncoderSettings
from trainer.settings import DecoderSettings, SearchSettings, TrainSettings

BeamOptions = dict[str, bool | int | float | str | list[str]]

_SECRET_WORDS = ("secret", "token", "password", "access_key", "credential", "oauth")


class RetentionSettings(Section):
    """What `showtell prune` keeps."""

    automatic: bool = False
    """Prune at the end of every finished run."""
    versions: int = Field(default=5, ge=1)
    """The newest versions kept in `serving/`."""
    runs: int = Field(default=3, ge=1)
    """The newest distinct runs whose shards, features, checkpoints and models are kept."""
    reports: int = Field(default=30, ge=1)
    """The newest runs whose report and log are kept."""


class WebhookSettings(Section):
    """Who hears of a push, a rejection or a failure."""

    url: str | None = Field(default=None, pattern=r"^https?://\S+$")
    """Receives the run's JSON by POST. Unset, the variable SHOWTELL_WEBHOOK_URL is used."""
    timeout_seconds: float = Field(default=10, gt=0, le=300)
    """How long to wait for it."""


class Config(Section):
    data: DataSettings = Field(default_factory=DataSettings)
    vocabulary: VocabularySettings = Field(default_factory=VocabularySettings)
    validation: ValidationSettings = Field(default_factory=ValidationSettings)
    encoder: EncoderSettings = Field(default_factory=EncoderSettings)
    decoder: DecoderSettings = Field(default_factory=DecoderSettings)
    train: TrainSettings = Field(default_factory=TrainSettings)
    search: SearchSettings = Field(default_factory=SearchSettings)
    gate: GateSettings = Field(default_factory=GateSettings)
    retention: RetentionSettings = Field(default_factory=RetentionSettings)
    webhook: WebhookSettings = Field(default_factory=WebhookSettings)
    beam: BeamOptions = Field(default_factory=dict)
    """Apache Beam's options, without their dashes, for sharding, encoding and evaluation."""
    kubeflow: KubeflowSettings = Field(default_factory=KubeflowSettings)

    @field_validator("beam")
    @classmethod
    def _is_not_dask(cls, options: BeamOptions) -> BeamOptions:
        if "dask" in f"{options.get('runner')} {options.get('--runner')}".lower():
            raise ValueError("DaskRunner can give wrong results with no error; use another runner")
        return options

    def without_secrets(self) -> dict[str, Any]:
        """The settings as history and reports may show them."""
        settings = self.model_dump(mode="json")
        settings["webhook"]["url"] = self.webhook.url and "(hidden)"
        for options in (settings["beam"], settings["kubeflow"]["env"]):
            for name in options:
                if any(word in name.lower() for word in _SECRET_WORDS):
                    options[name] = "(hidden)"
        return settings
