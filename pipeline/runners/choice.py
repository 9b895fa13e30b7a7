"""Which model a run trains. Nothing after this sees `model.name=auto`."""

from typing import NamedTuple

from captions import progress
from captions.errors import InputError
from pipeline.config.settings import AUTO, CROSSOVER, Config
from pipeline.config.sizing import for_size
from pipeline.home.folder import Home
from trainer import cuda, machine
from trainer.family import DataSize, family
from trainer.registry import LARGER, MODELS, PRETRAINED, SCRATCH

# For the larger model: bytes that leave a laptop room for other programs, and cores on which it
# takes no longer than the smaller does on two.
_MEMORY, _CORES = 12e9, 4


class Choice(NamedTuple):
    model: str
    reason: str = ""  # empty if the user named it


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
    config: Config, home: Home | None, data: DataSize, memory: float | None = None
) -> Choice:
    """By what is asked, what is served and the data; never by which weights are at hand."""
    if config.model.name != AUTO:
        return Choice(config.model.name)
    if given := config.given_for(family(SCRATCH).sections, exclude_unset=True):
        return Choice(SCRATCH, f"{given[0]} is set")
    name, why_no_larger = pretrained(config, memory)
    served = home.served_card() if home else None
    if config.data.context and not (served and served.model != SCRATCH):
        return Choice(name, f"data.context is set{why_no_larger}")
    if served and served.model in MODELS and not served.is_synthetic:
        return Choice(served.model, "this home serves one of that kind")
    size = f"the data has about {data.captions:,} training captions"
    if data.captions >= CROSSOVER:
        return Choice(SCRATCH, f"{size}, which is {CROSSOVER:,} or more")
    return Choice(name, f"{size}, which is under {CROSSOVER:,}{why_no_larger}")


def resolve(config: Config, home: Home, data: DataSize) -> Config:
    """The config for one kind of model, with that kind's defaults."""
    name, reason = choose(config, home, data)
    other = "--config pretrained" if name == SCRATCH else f"--set model.name={SCRATCH}"
    why = f"The model is {name}, because {reason}. `{other}` chooses the other kind."
    try:
        config = for_size(config, name, data, home.served_card())
    except InputError as error:
        raise InputError(f"{error} {why}") from None
    if reason and config.data.path:
        progress.say(why)
    if "model" not in config.family.sections and (
        unread := config.given_for(["model"], exclude_defaults=True)
    ):
        progress.warn(f"Only a pretrained model reads {', '.join(unread)}.")
    return config
