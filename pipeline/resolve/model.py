"""Which model a run trains, and the defaults that follow the amount of data.

docs/scores.md has what each of those defaults earns.
"""

from typing import Any, NamedTuple

from captions.section import Defaults
from pipeline.config.loading import flatten
from pipeline.config.settings import AUTO, CROSSOVER, Config
from pipeline.resolve import cost
from trainer.encoders import ENCODERS
from trainer.hardware import cuda, machine
from trainer.model.family import DataSize, family
from trainer.registry import LARGER, MODELS, PRETRAINED, SCRATCH
from trainer.stored.card import ModelCard

_MOST_SECONDS, _MOST_BYTES = 12 * 3600, 20e9  # of a first run on two cores
_TWO_EPOCHS_FROM = 700  # captions
_ATTENTION = {"decoder": {"name": "attention"}}
_SELF_CRITICAL = {"kind": "self_critical", "epochs": 4, "learning_rate": 0.0002}
_FEWEST_REFERENCES = 3  # a photo, so that the reward is their consensus and not one's own wording
# For the larger model: bytes that leave a laptop room for other programs, and cores on which it
# takes no longer than the smaller does on two.
_MEMORY, _CORES = 12e9, 4


class ChosenModel(NamedTuple):
    model: str
    reason: str = ""  # empty if the user named it
    by_setting: bool = False  # the reason is a setting that the other kind refuses

    def explain(self) -> str:
        other = "--config pretrained" if self.model == SCRATCH else f"--set model.name={SCRATCH}"
        condition = "Without that setting, " if self.by_setting else ""
        why = f"The model is {self.model}, because {self.reason}."
        return f"{why} {condition}`{other}` chooses the other kind."


def pretrained(config: Config, memory: float | None = None) -> ChosenModel:
    """The size that suits this machine, whatever is free just now."""
    if config.model.name not in (AUTO, SCRATCH):
        return ChosenModel(config.model.name)
    if config.model.weights:
        return ChosenModel(PRETRAINED)
    is_quick = machine.cores() >= _CORES or (cuda.has_driver() and not cuda.is_hidden())
    if is_quick and (memory or machine.memory()) >= _MEMORY:
        return ChosenModel(LARGER)
    needs = f"{_MEMORY / 1e9:.0f} GB of memory, and {_CORES} cores or a GPU"
    return ChosenModel(PRETRAINED, f" (the better {LARGER} is chosen with {needs})")


def choose(
    config: Config, served: ModelCard | None, data: DataSize, memory: float | None = None
) -> ChosenModel:
    """By what is asked, what is served and the data; never by which weights are at hand."""
    if config.model.name != AUTO:
        return ChosenModel(config.model.name)
    named = [key for key in ("encoder.name", "decoder.name") if key in flatten(config.as_set())]
    if given := named + config.given_for(family(SCRATCH).sections):
        return ChosenModel(SCRATCH, f"{given[0]} is set", by_setting=True)
    name, why_no_larger, _ = pretrained(config, memory)
    if config.data.context and not (served and served.model != SCRATCH):
        return ChosenModel(name, f"data.context is set{why_no_larger}", by_setting=True)
    if config.data.pseudo_labels and not (served and served.taught_photos):
        return ChosenModel(SCRATCH, "data.pseudo_labels is set")
    if served and served.model in MODELS and not served.is_synthetic:
        return ChosenModel(served.model, "this home serves one of that kind")
    size = f"the data has about {data.captions:,} training captions"
    if data.captions >= CROSSOVER:
        return ChosenModel(SCRATCH, f"{size}, which is {CROSSOVER:,} or more")
    return ChosenModel(name, f"{size}, which is under {CROSSOVER:,}{why_no_larger}")


def for_size(config: Config, model: str, data: DataSize, served: ModelCard | None) -> Config:
    """`Config.for_model`, with the defaults for this amount of data before the model's own."""
    return config.filled(defaults_for_size(config, model, data, served)).for_model(model)


def defaults_for_size(
    config: Config, model: str, data: DataSize, served: ModelCard | None
) -> Defaults:
    """A home keeps the network that it serves, however its data grows."""
    kept = served.settings if served and served.model == model and not served.is_synthetic else {}
    if "model" in family(model).sections:
        return _tuned(config, data, kept)
    is_open = model == SCRATCH and "name" not in config.decoder.model_fields_set
    if is_open and ENCODERS[config.encoder.name].pretrained:
        return _from_scratch(config.for_model(model), data, kept)
    return {}


def _tuned(config: Config, data: DataSize, kept: dict[str, Any]) -> Defaults:
    defaults: dict[str, dict[str, Any]] = {}
    if "model" in kept:
        defaults["model"] = {"adapt_prompt": kept["model"].get("adapt_prompt", True)}  # before 0.3
    if data.captions >= _TWO_EPOCHS_FROM and not config.filled(defaults).model.adapt_prompt:
        defaults["train"] = {"epochs": 2}
    return defaults


def _from_scratch(config: Config, data: DataSize, kept: dict[str, Any]) -> Defaults:
    def fits(defaults: Defaults) -> bool:
        run = config.filled(defaults)
        is_quick = sum(cost.seconds_on_two_cores(run, data)) <= _MOST_SECONDS
        return is_quick and cost.stored_bytes(run, data) <= _MOST_BYTES

    if not (kept.get("decoder", {}).get("name") == "attention" if kept else fits(_ATTENTION)):
        return {}
    has_consensus = data.captions >= max(CROSSOVER, _FEWEST_REFERENCES * data.train)
    longer: Defaults = {**_ATTENTION, "train": {"phases": [_SELF_CRITICAL]}}
    is_useful = has_consensus and config.train.validation_metric != "loss"
    return longer if is_useful and fits(longer) else _ATTENTION
