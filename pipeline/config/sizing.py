"""The defaults that follow the amount of data. docs/scores.md has what each one earns."""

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
    given, config = config.train.model_fields_set, config.for_model(model)
    kept = served.settings if served and served.model == model and not served.is_synthetic else {}
    if "model" in config.family.sections:
        if "model" in kept and "adapt_prompt" not in config.model.model_fields_set:
            adapts = {"adapt_prompt": kept["model"].get("adapt_prompt", True)}  # as before 0.3
            config = config.model_copy(update={"model": config.model.changed(adapts, "model")})
        is_long = data.captions >= _TWO_EPOCHS_FROM and not config.model.adapt_prompt
        return _training(config, epochs=2) if is_long and "epochs" not in given else config
    is_open = model == SCRATCH and "name" not in config.decoder.model_fields_set
    if not (is_open and ENCODERS[config.encoder.name].pretrained):
        return config

    decoder = config.decoder.changed({"name": "attention"}, "decoder")
    attending = config.model_copy(update={"decoder": decoder})
    if not (
        kept.get("decoder", {}).get("name") == decoder.name if kept else _fits(attending, data)
    ):
        return config
    has_consensus = data.captions >= max(CROSSOVER, _FEWEST_REFERENCES * data.train)
    if not has_consensus or "phases" in given or config.train.validation_metric == "loss":
        return attending
    longer = _training(attending, phases=[_SELF_CRITICAL])
    return longer if _fits(longer, data) else attending


def _training(config: Config, **changes: object) -> Config:
    return config.model_copy(update={"train": config.train.changed(changes, "train")})


def _fits(config: Config, data: DataSize) -> bool:
    return all(cost <= most for cost, most in zip(config.first_run(data), BUDGET, strict=True))
