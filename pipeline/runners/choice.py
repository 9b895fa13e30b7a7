"""Which kind of model a run trains, when `model.name` is `auto`."""

from typing import NamedTuple

from captions import progress
from captions.errors import InputError, ShowtellError
from pipeline.config.settings import Config
from pipeline.home.folder import Home
from pipeline.runners import cost
from trainer.backbone import locate
from trainer.registry import AUTO, MODELS, PRETRAINED, SCRATCH
from trainer.settings import LikelihoodPhase

# From this many training captions on, a model from scratch is the choice. docs/results.md says why.
CROSSOVER = 30_000

_SCHEDULE = {*LikelihoodPhase.model_fields, "phases", "warm_start_epochs", "warm_start_rate"}
_HOW_TO_CHOOSE = {PRETRAINED: "--config pretrained", SCRATCH: f"--set model.name={SCRATCH}"}


class Choice(NamedTuple):
    model: str
    reason: str


def choose(config: Config, home: Home, data: cost.DataSize) -> Config:
    """The config for one kind of model, with that kind's defaults."""
    name = config.model.name
    if name == AUTO:
        name, reason = _by_rule(config, home) or _by_data(config, data)
        other = _HOW_TO_CHOOSE[PRETRAINED if name == SCRATCH else SCRATCH]
        if config.data.path:
            progress.say(
                f"The model is {name}, because {reason}. `{other}` chooses the other kind."
            )
    unread = sorted(config.model.model_fields_set - {"name"})
    if name == SCRATCH and config.model.model_dump(exclude={"name"}, exclude_defaults=True):
        progress.warn(f"Only a pretrained model reads model.{', model.'.join(unread)}.")
    return config.for_model(name)


def _by_rule(config: Config, home: Home) -> Choice | None:
    for section in ("encoder", "decoder", "vocabulary", "ensemble"):
        if given := sorted(getattr(config, section).model_fields_set):
            return Choice(SCRATCH, f"{section}.{given[0]} is set")
    if "decoder" in config.tune.space:
        return Choice(SCRATCH, "tune.space.decoder is set")
    if (used := home.model) in MODELS:
        return Choice(str(used), "this home has used it before")
    # Such a config was written for release 0.1, and must mean what it meant.
    if given := sorted(config.train.model_fields_set & _SCHEDULE):
        return Choice(SCRATCH, f"train.{given[0]} is set")
    if config.train.precision == "float16":
        return Choice(SCRATCH, "train.precision is float16")
    return None


def _by_data(config: Config, data: cost.DataSize) -> Choice:
    size = f"the data has about {data.captions:,} training captions"
    if data.captions >= CROSSOVER:
        return Choice(SCRATCH, f"{size}, which is {CROSSOVER:,} or more")
    pretrained = config.for_model(PRETRAINED)
    try:
        backbone = locate(pretrained.model, pretrained.encoder, grid=True)
    except InputError:
        raise  # a folder that the user named
    except ShowtellError as error:
        progress.warn(f"{error} On so few captions, a model from scratch will be much weaker.")
        return Choice(SCRATCH, f"the weights of {PRETRAINED} are out of reach")
    if shortage := cost.memory_shortage(pretrained, backbone, data):
        progress.warn(f"{shortage} On so few captions, a model from scratch will be much weaker.")
        return Choice(SCRATCH, f"there is too little memory for {PRETRAINED}")
    return Choice(PRETRAINED, f"{size}, which is under {CROSSOVER:,}")
