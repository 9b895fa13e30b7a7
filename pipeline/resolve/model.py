"""This module chooses a run's model, and the defaults that depend on the amount of data.

docs/scores.md has the measurements behind these choices.
"""

from typing import Any, NamedTuple

from captions.section import Defaults
from pipeline.config.kubeflow import KubeflowSettings
from pipeline.config.loading import flatten
from pipeline.config.settings import AUTO, CROSSOVER, Config
from pipeline.resolve import cost
from trainer.encoders import ENCODERS
from trainer.hardware import cuda, machine
from trainer.model.family import DataSize, family
from trainer.registry import LARGER, MODELS, PRETRAINED, SCRATCH
from trainer.stored.card import ModelCard

_MOST_SECONDS, _MOST_BYTES = 12 * 3600, 20e9  # limits on a first run, on two cores
_TWO_EPOCHS_FROM = 700  # training captions
_ATTENTION = {"decoder": {"name": "attention"}}
_SELF_CRITICAL = {"kind": "self_critical", "epochs": 4, "learning_rate": 0.0002}
_FEWEST_REFERENCES = 3  # per photo, for self-critical training to reward a consensus
# The larger model needs enough memory to leave a laptop room for other programs, and enough cores
# to take no longer than the smaller model does on two.
_MEMORY, _CORES = 12e9, 4


class ChosenModel(NamedTuple):
    model: str
    reason: str = ""  # why it was chosen; empty if the user named it
    by_setting: bool = False  # whether the reason is a setting that the other kind of model refuses

    def explain(self) -> str:
        other = f"`--set model.name={SCRATCH}` trains a model from scratch"
        if self.model == SCRATCH:
            other = "`--config pretrained` fine-tunes a pretrained model"
        condition = "Without that setting, " if self.by_setting else ""
        return f"The model is {self.model}, because {self.reason}. {condition}{other} instead."


def pretrained(config: Config, cluster: KubeflowSettings | None = None) -> ChosenModel:
    """Choose which size of pretrained model suits this machine, or the Kubeflow training pod."""
    if config.model.name not in (AUTO, SCRATCH):
        return ChosenModel(config.model.name)
    if config.model.weights:
        return ChosenModel(PRETRAINED)
    if cluster:  # a pod sees its whole node, but can rely only on what it requests
        pod = cluster.pod_of("Trainer")
        cores, memory, has_gpu = pod.cpu, pod.memory_bytes, bool(cluster.gpus_of("Trainer"))
    else:
        cores, memory = machine.cores(), machine.memory()
        has_gpu = cuda.has_driver() and not cuda.is_hidden()
    if (cores >= _CORES or has_gpu) and memory >= _MEMORY:
        return ChosenModel(LARGER)
    needs = f"{_MEMORY / 1e9:.0f} GB of memory, and {_CORES} cores or a GPU"
    return ChosenModel(PRETRAINED, f" (the better {LARGER} is chosen on machines with {needs})")


def choose(
    config: Config,
    served: ModelCard | None,
    data: DataSize,
    cluster: KubeflowSettings | None = None,
) -> ChosenModel:
    """Choose the model from the settings, the served model and the amount of data."""
    if config.model.name != AUTO:
        return ChosenModel(config.model.name)
    named = [key for key in ("encoder.name", "decoder.name") if key in flatten(config.as_set())]
    if given := named + config.given_for(family(SCRATCH).sections):
        return ChosenModel(SCRATCH, f"{given[0]} is set", by_setting=True)
    name, why_no_larger, _ = pretrained(config, cluster)
    if config.data.context and not (served and served.model != SCRATCH):
        return ChosenModel(name, f"data.context is set{why_no_larger}", by_setting=True)
    if config.data.pseudo_labels and not (served and served.taught_photos):
        return ChosenModel(SCRATCH, "data.pseudo_labels is set")
    if served and served.model in MODELS and not served.is_synthetic:
        return ChosenModel(served.model, "this home already serves that kind of model")
    size = f"the data has about {data.captions:,} training captions"
    if data.captions >= CROSSOVER:
        return ChosenModel(SCRATCH, f"{size}, which is {CROSSOVER:,} or more")
    return ChosenModel(name, f"{size}, which is under {CROSSOVER:,}{why_no_larger}")


def for_size(config: Config, model: str, data: DataSize, served: ModelCard | None) -> Config:
    return config.filled(defaults_for_size(config, model, data, served)).for_model(model)


def defaults_for_size(
    config: Config, model: str, data: DataSize, served: ModelCard | None
) -> Defaults:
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
