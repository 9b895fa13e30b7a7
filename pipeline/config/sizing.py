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
    """`Config.for_model`, with these defaults too."""
    given, config = config.train.model_fields_set, config.for_model(model)
    if model != SCRATCH:
        is_long = data.captions >= _TWO_EPOCHS_FROM and "epochs" not in given
        return _training(config, epochs=2) if is_long else config
    if "name" in config.decoder.model_fields_set or not ENCODERS[config.encoder.name].pretrained:
        return config

    decoder = config.decoder.changed({"name": "attention"}, "decoder")
    attending = config.model_copy(update={"decoder": decoder})
    if served and served.model == SCRATCH and not served.is_synthetic:  # a home keeps its kind
        if served.settings.get("decoder", {}).get("name") != decoder.name:
            return config
    elif not _fits(attending, data):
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
