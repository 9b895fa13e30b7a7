"""This module defines Config, which holds every section of a run's settings."""

import re
from collections.abc import Iterable
from typing import Annotated, Any

from pydantic import Field, field_validator, model_validator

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
# With this many training captions or more, `auto` trains from scratch. docs/scores.md says why.
CROSSOVER = 30_000
HIDDEN = "(hidden)"
FOR_ANY_MODEL = ("encoder.batch_size", "encoder.precision", "model.name")
# An option or variable with such a name, also inside a value: process_variables=API_TOKEN=...
_SECRET = re.compile(r"""(?i)(secret|token|password|access_key|credential|oauth)[\w.-]*["']?[=:]""")


class ModelChoice(ModelSettings):
    """Which model a run trains. The settings after `name` apply only to pretrained models."""

    NAMES = (AUTO,)

    name: str = AUTO
    """The model: `scratch`, the pretrained `smolvlm-256m` or `smolvlm-500m`, or `auto`."""


class RetentionSettings(Section):
    """How much `showtell prune` keeps when it deletes a home's old files."""

    automatic: bool = False
    """Prune at the end of every finished run."""
    versions: int = Field(default=5, ge=1)
    """How many of the newest model versions to keep in `serving/`."""
    runs: int = Field(default=3, ge=1)
    """How many recent runs with distinct models keep their data, features and checkpoints."""
    reports: int = Field(default=30, ge=1)
    """How many of the newest runs keep their report and log."""


class WebhookSettings(Section):
    """Where to send a notification when a run pushes a model, rejects one or fails."""

    url: str | None = Field(default=None, pattern=r"^https?://\S+$")
    """The URL that receives the run's JSON by POST. If unset, SHOWTELL_WEBHOOK_URL is used."""


class MlflowSettings(Section):
    """The MLflow server that receives each run's config, scores, curves and report."""

    uri: str | None = None
    """The tracking server's URL, such as `http://mlflow:5000`. If unset, nothing is logged."""
    experiment: str = Field(default="showtell", min_length=1)
    """The MLflow experiment that holds the runs. It is created if it does not exist."""

    @field_validator("uri")
    @classmethod
    def _is_a_server(cls, uri: str | None) -> str | None:
        if uri and not re.fullmatch(r"https?://([^\s/?#\[\]]+@)?[\w.:\[\]-]+(/[^\s?#@]*)?", uri):
            raise ValueError("Must be a server's URL: http(s)://[USER:PASSWORD@]HOST[:PORT][/PATH]")
        return uri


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
    mlflow: MlflowSettings = Field(default_factory=MlflowSettings)
    beam: BeamOptions = Field(default_factory=dict)
    """Apache Beam's pipeline options, without their dashes, for the steps that process photos."""
    machines: list[Annotated[str, Field(pattern=r"^\S+:\d{1,5}$")]] = Field(default_factory=list)
    """The HOST:PORT of each training machine, chief first. If empty, TF_CONFIG is used."""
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
        return family(self.model.name)

    def needs_grid(self, tuning: bool = False) -> bool:
        """Return whether any decoder to be trained needs a spatial grid of image features."""
        names = [each.name for each, _ in self.ensemble.recipes(self.decoder, self.train)]
        if tuning:
            names += self.tune.decoder_names
        return max(map(decoders.needs_grid, names))  # unlike `any`, this imports every decoder

    def given_for(self, sections: Iterable[str]) -> list[str]:
        """Return the non-default settings in `sections`, except those that every model uses."""
        keys = []
        for section in sections:
            changed = getattr(self, section).model_dump(exclude_defaults=True)
            keys += [f"{section}.{key}" for key in changed]
            keys += [f"tune.space.{section}"] if section in self.tune.space else []
        return [key for key in keys if key not in FOR_ANY_MODEL]

    def conflict(self, chosen: Family) -> str | None:
        """Describe a setting that the model family `chosen` cannot support, or return None."""
        if self.data.context and not chosen.reads_context:
            return (
                f"model.name is {chosen.name}, which cannot take data.context: it reads no text. "
                "Use a pretrained model (--config pretrained), or leave out data.context"
            )
        unread = [name for name in family(SCRATCH).sections if name not in chosen.sections]
        keys = [*self.given_for(unread), *chosen.unsupported(self.train)]
        if keys:
            return f"model.name is {chosen.name}, and {keys[0]} is only for model.name=scratch"
        return None

    def filled(self, defaults: Defaults) -> "Config":
        """Return a copy with `defaults` for the unset settings. Raise ValueError if invalid."""
        names = [name for name in defaults if name in Config.model_fields]
        sections = {name: getattr(self, name).with_defaults(defaults, name) for name in names}
        return self.model_copy(update=sections)

    def for_model(self, name: str) -> "Config":
        """Return a copy for the model `name`, with that model's defaults for the unset settings."""
        if conflict := self.conflict(family(name)):
            raise InputError(f"The config: {conflict}.")
        model = self.model.model_copy(update={"name": name})
        return self.model_copy(update={"model": model}).filled(family(name).defaults)

    def as_set(self) -> dict[str, Any]:
        settings = self.model_dump(mode="json", exclude_unset=True)
        return _without_hidden(settings, self.without_secrets())

    def to_remember(self, earlier: dict[str, Any]) -> dict[str, Any]:
        """Return the confidence settings and prompt that the home should save for later runs.

        A model that takes no prompt keeps the one in `earlier`, the settings saved so far.
        """
        confidence = self.confidence.model_dump(mode="json", exclude_defaults=True)
        job = {f"confidence.{name}": value for name, value in confidence.items()}
        if "model" not in self.family.sections:
            return job | {key: value for key, value in earlier.items() if key == "model.prompt"}
        is_usual = self.model.prompt == ModelChoice().prompt
        return job if is_usual else job | {"model.prompt": self.model.prompt}

    def without_secrets(self) -> dict[str, Any]:
        settings = self.model_dump(mode="json")
        settings["webhook"]["url"] = self.webhook.url and HIDDEN
        if "@" in (self.mlflow.uri or ""):
            settings["mlflow"]["uri"] = HIDDEN
        for options in (settings["beam"], settings["kubeflow"]["env"]):
            for name, value in options.items():
                if _SECRET.search(f"{name}={value}"):
                    options[name] = HIDDEN
        return settings


def _without_hidden(tree: dict[str, Any], shown: dict[str, Any]) -> dict[str, Any]:
    return {
        key: _without_hidden(value, shown[key]) if isinstance(value, dict) else value
        for key, value in tree.items()
        if shown[key] != HIDDEN
    }
