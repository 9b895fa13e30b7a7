"""The whole config: each layer's sections, and those that only the runners read."""

from typing import Annotated, Any

from pydantic import Field, model_validator

from captions.errors import InputError
from captions.section import Section
from captions.settings import DataSettings, VocabularySettings
from components.settings import GateSettings, ValidationSettings
from pipeline.config.kubeflow import KubeflowSettings
from trainer import decoders
from trainer.confidence.settings import ConfidenceSettings
from trainer.decoders.members import EnsembleSettings
from trainer.encoders.settings import EncoderSettings
from trainer.registry import MODELS, SCRATCH
from trainer.settings import (
    DecoderSettings,
    ModelSettings,
    SearchSettings,
    TrainSettings,
    with_defaults,
)
from trainer.tuning.settings import TuneSettings, extremes

BeamOptions = dict[str, bool | int | float | str | list[str]]

HIDDEN = "(hidden)"
_FOR_ANY_ENCODER = {"batch_size", "precision"}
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
    model: ModelSettings = Field(default_factory=ModelSettings)
    encoder: EncoderSettings = Field(default_factory=EncoderSettings)
    decoder: DecoderSettings = Field(default_factory=DecoderSettings)
    train: TrainSettings = Field(default_factory=TrainSettings)
    ensemble: EnsembleSettings = Field(default_factory=EnsembleSettings)
    tune: TuneSettings = Field(default_factory=TuneSettings)
    search: SearchSettings = Field(default_factory=SearchSettings)
    confidence: ConfidenceSettings = Field(default_factory=ConfidenceSettings)
    gate: GateSettings = Field(default_factory=GateSettings)
    retention: RetentionSettings = Field(default_factory=RetentionSettings)
    webhook: WebhookSettings = Field(default_factory=WebhookSettings)
    beam: BeamOptions = Field(default_factory=dict)
    """Apache Beam's options, without their dashes, for sharding, encoding and evaluation."""
    machines: list[Annotated[str, Field(pattern=r"^\S+:\d{1,5}$")]] = Field(default_factory=list)
    """HOST:PORT of each machine that trains, the chief first. Empty, TF_CONFIG decides."""
    kubeflow: KubeflowSettings = Field(default_factory=KubeflowSettings)

    @model_validator(mode="after")
    def _suits_the_model(self) -> "Config":
        if conflict := self._conflict(self.model.kind):
            raise ValueError(conflict)
        self.ensemble.recipes(self.decoder, self.train)
        for key, values in self.tune.for_model(self.model.kind).items() if self.tune.space else ():
            section, _, name = key.partition(".")
            for value in extremes(values):
                getattr(self, section).changed({name: value}, f"tune.space.{section}")
        return self

    def needs_grid(self, tuning: bool = False) -> bool:
        """Whether any decoder that will be trained reads one. Imports the user's own decoders."""
        names = [each.name for each, _ in self.ensemble.recipes(self.decoder, self.train)]
        if tuning:
            names += self.tune.decoder_names
        return max(map(decoders.needs_grid, names))  # unlike `any`, it tries every import

    def _conflict(self, name: str) -> str | None:
        if not MODELS[name].pretrained:
            return None
        unread = {
            "encoder": self.encoder.model_dump(exclude_defaults=True, exclude=_FOR_ANY_ENCODER),
            "decoder": self.decoder.model_dump(exclude_defaults=True),
        }
        keys = [f"{section}.{key}" for section, given in unread.items() for key in given]
        keys += ["ensemble.members"] * bool(self.ensemble.members)
        keys += ["tune.space.decoder"] * ("decoder" in self.tune.space)
        keys += ["a fine_tune phase" for phase in self.train.phases if phase.kind == "fine_tune"]
        keys += ["train.precision=float16"] * (self.train.precision == "float16")
        return f"model.name is {name}, and {keys[0]} is only for scratch" if keys else None

    def for_model(self, name: str) -> "Config":
        """For one kind of model, with its defaults wherever the user set nothing."""
        if conflict := self._conflict(name):
            raise InputError(f"The config: {conflict}.")
        sections = ("vocabulary", "train", "search")
        changed = {each: with_defaults(getattr(self, each), name, each) for each in sections}
        return self.model_copy(
            update={**changed, "model": self.model.model_copy(update={"name": name})}
        )

    def without_secrets(self) -> dict[str, Any]:
        """The settings as history and reports may show them."""
        settings = self.model_dump(mode="json")
        settings |= {"search": self.search.as_given(), "gate": self.gate.as_given()}
        settings["webhook"]["url"] = self.webhook.url and HIDDEN
        for options in (settings["beam"], settings["kubeflow"]["env"]):
            for name in options:
                if any(word in name.lower() for word in _SECRET_WORDS):
                    options[name] = HIDDEN
        return settings


def completed(recorded: dict[str, Any]) -> dict[str, Any]:
    """A run's recorded settings, with the defaults of those that its release did not have."""
    settings = {"model": {"name": SCRATCH}, **recorded}
    for name, default in Config().model_dump(mode="json").items():
        given = settings.get(name, default)
        settings[name] = default | given if isinstance(default, dict) else given
    # Phases have defaults of their own, and an adaptive setting that is unset is recorded as null.
    sections: dict[str, type[Section]] = {
        "model": ModelSettings,
        "train": TrainSettings,
        "search": SearchSettings,
        "gate": GateSettings,
    }
    return settings | {
        name: section.model_validate(settings[name]).model_dump(mode="json")
        for name, section in sections.items()
    }
