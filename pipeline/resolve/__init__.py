"""This package works out a run's final config, for every command and runner.

A setting that the user gave always wins. The others come, in this order, from what the home
remembers, from the amount of data, from the kind of model, and from the config classes.
"""

from typing import Any, NamedTuple

from captions import progress
from captions.errors import InputError
from pipeline.config import command, loading
from pipeline.config.settings import Config
from pipeline.home.folder import Home
from pipeline.resolve import model, remembered, size
from trainer.model.family import DataSize


class Resolved(NamedTuple):
    config: Config  # the final config: `model.name` is not `auto`, and every setting is set
    given: Config  # only the user's settings and the remembered ones
    origins: dict[str, str]  # where each setting that `resolve` filled in came from
    size: DataSize
    has_captions: bool  # whether the data has captions other than reviewers' verdicts
    to_remember: dict[str, Any]  # saved in the home's marker once the run has read its data


class UnsuitableModel(InputError):
    """The chosen model does not support the user's config, which is kept in `given`."""

    def __init__(self, message: str, given: Config) -> None:
        super().__init__(message)
        self.given = given


def resolve(asked: Config, home: Home, on_kubeflow: bool = False) -> Resolved:
    """Fill in the model and all other unset settings, without opening photos or weights."""
    reading, served = remembered.with_reading(asked, home), home.served_card()
    data, has_captions = size.measure(reading.data, home)
    choice = model.choose(reading, served, data, asked.kubeflow if on_kubeflow else None)
    given = remembered.with_job(reading, home, choice.model)
    try:
        config = model.for_size(given, choice.model, data, served)
    except InputError as error:
        raise UnsuitableModel(f"{error} {choice.explain()}", given) from None
    if choice.reason and config.data.path:
        progress.say(choice.explain())
    if "model" not in config.family.sections and (unread := config.given_for(["model"])):
        progress.warn(f"Ignoring {', '.join(unread)}, which only a pretrained model reads.")

    size_origin = "the served model and the data's size" if served else "the data's size"
    sized = given.filled(model.defaults_for_size(given, choice.model, data, served))
    stages = {"remembered by the home": given, size_origin: sized}
    origins, known = dict[str, str](), set(loading.flatten(asked.as_set()))
    for origin, stage in (stages | {f"default for {choice.model}": config}).items():
        origins |= dict.fromkeys(loading.flatten(stage.as_set()).keys() - known, origin)
        known |= origins.keys()
    if choice.reason:
        origins["model.name"] = f"chosen because {choice.reason}"
    # Mark every setting as set, so that a step treats a given value and a default alike.
    final = Config.model_validate(config.model_dump())
    to_remember = remembered.after(config, home, has_captions)
    return Resolved(final, given, origins, data, has_captions, to_remember)


def pinned(
    settings: dict[str, Any], preset: str | None, run: Config, home: Home, data: DataSize
) -> dict[str, Any]:
    """Return the `--set` values that a suggested command needs to get `settings` in this home.

    `settings` holds only differences from `preset`. This adds each default that the home or the
    data's size would override, such as a precision of 0.9 in a home that remembers 0.8.
    """
    asked, name = loading.load(preset, run.data.path, settings), run.model.name
    meant = command.settings_of(asked.for_model(name))
    sized = command.settings_of(model.for_size(asked, name, data, home.served_card()))
    replaced = sized | remembered.offered(asked, home, name)
    return {key: value for key, value in meant.items() if replaced[key] != value} | settings
