"""The defaults that follow the amount of data. docs/scores.md has what each one earns."""

from typing import Any

from pipeline.config.settings import CROSSOVER, Config
from trainer.card import ModelCard
from trainer.encoders import ENCODERS
from trainer.family import Cost, DataSize
from trainer.registry import SCRATCH

BUDGET = Cost(minutes=12 * 60, bytes=20e9)  # of a first run
_TWO_EPOCHS_FROM = 700  # captions
_SELF_CRITICAL = {"kind": "self_critical", "epochs": 4, "learning_rate": 0.0002}
_FEWEST_REFERENCES = 3  # a photo, so that the reward is their consensus and not one's own wording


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
