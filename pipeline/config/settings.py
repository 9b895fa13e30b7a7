"""The whole config: each layer's sections, and those that only the runners read."""

from collections.abc import Iterable
from typing import Annotated, Any

from pydantic import Field, model_validator

from captions.errors import InputError
from captions.section import Defaults, Section
from captions.settings import DataSettings, VocabularySettings
from components.settings import GateSettings, ValidationSettings
from pipeline.config.kubeflow import KubeflowSettings
from trainer import decoders
from trainer.confidence.settings import ConfidenceSettings
from trainer.decoders.members import EnsembleSettings
from trainer.encoders.settings import EncoderSettings
from trainer.model.family import Family, family
from trainer.registry import SCRATCH
from trainer.settings import (
    DecoderSettings,
    ModelSettings,
    SearchSettings,
    TrainSettings,
)
from trainer.tuning.settings import TuneSettings, extremes

BeamOptions = dict[str, bool | int | float | str | list[str]]

AUTO = "auto"
# From this many training captions on, `auto` is a model from scratch. docs/scores.md says why.
CROSSOVER = 30_000
HIDDEN = "(hidden)"
_FOR_ANY_MODEL = ("encoder.batch_size", "encoder.precision", "model.name")
_SECRET_WORDS = ("secret", "token", "password", "access_key", "credential", "oauth")


class ModelChoice(ModelSettings):
    """Which model a run trains. Only a pretrained one reads the settings after `name`."""

    NAMES = (AUTO,)

    name: str = AUTO
    """`scratch` (encoder and decoder), `smolvlm-256m` or `smolvlm-500m` (pretrained), or `auto`."""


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


class Config(Section):
    data: DataSettings = Field(default_factory=DataSettings)
    vocabulary: VocabularySettings = Field(default_factory=VocabularySettings)
    validation: ValidationSettings = Field(default_factory=ValidationSettings)
    model: ModelChoice = Field(default_factory=ModelChoice)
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
        if self.model.name != AUTO and (conflict := self.conflict(self.family)):
            raise ValueError(conflict)
        self.ensemble.recipes(self.decoder, self.train)
        for section, space in self.tune.space.items():
            for name, values in space.items():
                for value in extremes(values):
                    getattr(self, section).changed({name: value}, f"tune.space.{section}")
        return self

    @property
    def family(self) -> Family:
        """Once `for_model` has settled it."""
        return family(self.model.name)

    def needs_grid(self, tuning: bool = False) -> bool:
        """Whether any decoder that will be trained reads one. Imports the user's own decoders."""
        names = [each.name for each, _ in self.ensemble.recipes(self.decoder, self.train)]
        if tuning:
            names += self.tune.decoder_names
        return max(map(decoders.needs_grid, names))  # unlike `any`, it tries every import

    def given_for(self, sections: Iterable[str]) -> list[str]:
        """The changed keys in these sections of a network that only its own family reads."""
        keys = []
        for section in sections:
            changed = getattr(self, section).model_dump(exclude_defaults=True)
            keys += [f"{section}.{key}" for key in changed]
            keys += [f"tune.space.{section}"] if section in self.tune.space else []
        return [key for key in keys if key not in _FOR_ANY_MODEL]

    def conflict(self, chosen: Family) -> str | None:
        """What is asked that this family cannot do."""
        if self.data.context and not chosen.reads_context:
            return (
                f"model.name is {chosen.name}, which cannot take data.context: it reads no text, "
                "and writes only the words that it was trained on"
            )
        unread = [name for name in family(SCRATCH).sections if name not in chosen.sections]
        keys = [*self.given_for(unread), *chosen.unsupported(self.train)]
        return f"model.name is {chosen.name}, and {keys[0]} is only for scratch" if keys else None

    def filled(self, defaults: Defaults) -> "Config":
        """With these values for the settings that are unset. Raises ValueError."""
        names = [name for name in defaults if name in Config.model_fields]
        sections = {name: getattr(self, name).with_defaults(defaults, name) for name in names}
        return self.model_copy(update=sections)

    def for_model(self, name: str) -> "Config":
        """For one kind of model, with its defaults wherever the user set nothing."""
        if conflict := self.conflict(family(name)):
            raise InputError(f"The config: {conflict}.")
        model = self.model.model_copy(update={"name": name})
        return self.model_copy(update={"model": model}).filled(family(name).defaults)

    def as_set(self) -> dict[str, Any]:
        """Only the settings that are set, without secrets. Loading them gives this config again."""
        settings = self.model_dump(mode="json", exclude_unset=True)
        return _without_hidden(settings, self.without_secrets())

    def job(self, earlier: dict[str, Any]) -> dict[str, Any]:
        """By dotted key, what a home remembers beside `data`, given what it remembered before."""
        confidence = self.confidence.model_dump(mode="json", exclude_defaults=True)
        job = {f"confidence.{name}": value for name, value in confidence.items()}
        if "model" not in self.family.sections:
            return job | {key: value for key, value in earlier.items() if key == "model.prompt"}
        is_usual = self.model.prompt == ModelChoice().prompt
        return job if is_usual else job | {"model.prompt": self.model.prompt}

    def without_secrets(self) -> dict[str, Any]:
        """The settings as history and reports may show them."""
        settings = self.model_dump(mode="json")
        settings["webhook"]["url"] = self.webhook.url and HIDDEN
        for options in (settings["beam"], settings["kubeflow"]["env"]):
            for name in options:
                if any(word in name.lower() for word in _SECRET_WORDS):
                    options[name] = HIDDEN
        return settings


def _without_hidden(tree: dict[str, Any], shown: dict[str, Any]) -> dict[str, Any]:
    return {
        key: _without_hidden(value, shown[key]) if isinstance(value, dict) else value
        for key, value in tree.items()
        if shown[key] != HIDDEN
    }
