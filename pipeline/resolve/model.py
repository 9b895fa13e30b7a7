"""Which model a run trains, and the defaults that follow the amount of data.

docs/scores.md has what each of those defaults earns.
"""

from typing import Any, NamedTuple

from pipeline.config.settings import AUTO, CROSSOVER, Config
from trainer.encoders import ENCODERS
from trainer.hardware import cuda, machine
from trainer.model.family import Cost, DataSize, family
from trainer.registry import LARGER, MODELS, PRETRAINED, SCRATCH
from trainer.stored.card import ModelCard

BUDGET = Cost(minutes=12 * 60, bytes=20e9)  # of a first run
_TWO_EPOCHS_FROM = 700  # captions
_SELF_CRITICAL = {"kind": "self_critical", "epochs": 4, "learning_rate": 0.0002}
_FEWEST_REFERENCES = 3  # a photo, so that the reward is their consensus and not one's own wording
# For the larger model: bytes that leave a laptop room for other programs, and cores on which it
# takes no longer than the smaller does on two.
_MEMORY, _CORES = 12e9, 4


class Choice(NamedTuple):
    model: str
    reason: str = ""  # empty if the user named it
    by_setting: bool = False  # the reason is a setting that the other kind refuses

    def explain(self) -> str:
        other = "--config pretrained" if self.model == SCRATCH else f"--set model.name={SCRATCH}"
        condition = "Without that setting, " if self.by_setting else ""
        why = f"The model is {self.model}, because {self.reason}."
        return f"{why} {condition}`{other}` chooses the other kind."


def pretrained(config: Config, memory: float | None = None) -> Choice:
    """The size that suits this machine, whatever is free just now."""
    if config.model.name not in (AUTO, SCRATCH):
        return Choice(config.model.name)
    if config.model.weights:
        return Choice(PRETRAINED)
    is_quick = machine.cores() >= _CORES or (cuda.has_driver() and not cuda.is_hidden())
    if is_quick and (memory or machine.memory()) >= _MEMORY:
        return Choice(LARGER)
    needs = f"{_MEMORY / 1e9:.0f} GB of memory, and {_CORES} cores or a GPU"
    return Choice(PRETRAINED, f" (the better {LARGER} is chosen with {needs})")


def choose(
    config: Config, served: ModelCard | None, data: DataSize, memory: float | None = None
) -> Choice:
    """By what is asked, what is served and the data; never by which weights are at hand."""
    if config.model.name != AUTO:
        return Choice(config.model.name)
    if given := config.given_for(family(SCRATCH).sections, exclude_unset=True):
        return Choice(SCRATCH, f"{given[0]} is set", by_setting=True)
    name, why_no_larger, _ = pretrained(config, memory)
    if config.data.context and not (served and served.model != SCRATCH):
        return Choice(name, f"data.context is set{why_no_larger}", by_setting=True)
    if served and served.model in MODELS and not served.is_synthetic:
        return Choice(served.model, "this home serves one of that kind")
    size = f"the data has about {data.captions:,} training captions"
    if data.captions >= CROSSOVER:
        return Choice(SCRATCH, f"{size}, which is {CROSSOVER:,} or more")
    return Choice(name, f"{size}, which is under {CROSSOVER:,}{why_no_larger}")


def for_size(config: Config, model: str, data: DataSize, served: ModelCard | None) -> Config:
    """`Config.for_model`, with these defaults too. A home keeps the network that it serves."""
    kept = served.settings if served and served.model == model and not served.is_synthetic else {}
    sized = config.for_model(model)
    if "model" in sized.family.sections:
        return _tuned(sized, config, data, kept)
    is_open = model == SCRATCH and "name" not in config.decoder.model_fields_set
    if is_open and ENCODERS[config.encoder.name].pretrained:
        return _from_scratch(sized, config, data, kept)
    return sized


def _tuned(config: Config, given: Config, data: DataSize, kept: dict[str, Any]) -> Config:
    if "model" in kept:
        adapts = kept["model"].get("adapt_prompt", True)  # as before 0.3
        config = _unless(given, config, "model", adapt_prompt=adapts)
    is_long = data.captions >= _TWO_EPOCHS_FROM and not config.model.adapt_prompt
    return _unless(given, config, "train", epochs=2) if is_long else config


def _from_scratch(config: Config, given: Config, data: DataSize, kept: dict[str, Any]) -> Config:
    attending = _unless(given, config, "decoder", name="attention")
    if not (kept.get("decoder", {}).get("name") == "attention" if kept else _fits(attending, data)):
        return config
    has_consensus = data.captions >= max(CROSSOVER, _FEWEST_REFERENCES * data.train)
    if not has_consensus or config.train.validation_metric == "loss":
        return attending
    longer = _unless(given, attending, "train", phases=[_SELF_CRITICAL])
    return longer if _fits(longer, data) else attending


def _unless(given: Config, config: Config, section: str, **values: object) -> Config:
    """With these values in a section, unless they were `given`."""
    unset = {k: v for k, v in values.items() if k not in getattr(given, section).model_fields_set}
    return config.model_copy(update={section: getattr(config, section).changed(unset, section)})


def _fits(config: Config, data: DataSize) -> bool:
    return all(cost <= most for cost, most in zip(config.first_run(data), BUDGET, strict=True))
