"""Which kind of model a run trains. Nothing after this sees `model.name=auto`."""

from typing import NamedTuple

from captions import progress
from captions.errors import InputError
from pipeline.config.settings import AUTO, CROSSOVER, Config
from pipeline.home.folder import Home
from trainer.family import DataSize, family
from trainer.registry import MODELS, PRETRAINED, SCRATCH


class Choice(NamedTuple):
    model: str
    reason: str = ""  # empty if the user named it


def choose(config: Config, home: Home | None, data: DataSize) -> Choice:
    """By what is asked, what is served and the data; never by what happens to be at hand."""
    if config.model.name != AUTO:
        return Choice(config.model.name)
    if given := config.given_for(family(SCRATCH).sections, exclude_unset=True):
        return Choice(SCRATCH, f"{given[0]} is set")
    served = home.served_card() if home else None
    if config.data.context and not (served and served.model != SCRATCH):
        return Choice(PRETRAINED, "data.context is set")
    if served and served.model in MODELS and not served.is_synthetic:
        return Choice(served.model, "this home serves one of that kind")
    size = f"the data has about {data.captions:,} training captions"
    if data.captions >= CROSSOVER:
        return Choice(SCRATCH, f"{size}, which is {CROSSOVER:,} or more")
    return Choice(PRETRAINED, f"{size}, which is under {CROSSOVER:,}")


def resolve(config: Config, home: Home, data: DataSize) -> Config:
    """The config for one kind of model, with that kind's defaults."""
    name, reason = choose(config, home, data)
    other = "--config pretrained" if name == SCRATCH else f"--set model.name={SCRATCH}"
    why = f"The model is {name}, because {reason}. `{other}` chooses the other kind."
    try:
        config = config.for_model(name)
    except InputError as error:
        raise InputError(f"{error} {why}") from None
    if reason and config.data.path:
        progress.say(why)
    if "model" not in config.family.sections and (
        unread := config.given_for(["model"], exclude_defaults=True)
    ):
        progress.warn(f"Only a pretrained model reads {', '.join(unread)}.")
    return config
