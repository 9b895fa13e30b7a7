"""This module fills unset data, confidence and prompt settings from a home's earlier runs."""

from itertools import combinations
from typing import Any

from captions import progress
from captions.errors import InputError
from captions.evidence import verdicts
from captions.photos import reviewed
from captions.readers.suggestions import as_options
from captions.settings import DataSettings
from components.beam.storage import files_for
from pipeline.config import loading
from pipeline.config.settings import AUTO, Config
from pipeline.home import migration
from pipeline.home.folder import Home
from pipeline.resolve import model
from trainer.model.family import DataSize, family
from trainer.registry import SCRATCH

_COLUMNS = ("photo_column", "caption_column", "split_column", "id_column")
_LABELS = ("context", "facts", "group_by")
# These `data` settings apply to any data. The others are reused only for the same `data.path`.
_FOR_ANY_DATA = (*_COLUMNS, *_LABELS, "equal_values", "eval_share", "test_share", "seed")


def offered(config: Config, home: Home, name: str) -> dict[str, Any]:
    """Return the settings of earlier runs that `config` leaves unset and the model `name` uses."""
    return _dotted(_reading(config, home)) | _job(config, home, name)


def with_reading(config: Config, home: Home) -> Config:
    """Fill unset `data` settings from earlier runs, except columns that the new data lacks."""
    known = _reading(config, home)
    usable = _usable(known, config.data, home)
    config = _with(config, _dotted(usable))
    if left := _dotted({name: value for name, value in known.items() if name not in usable}):
        progress.warn(
            f"These settings from earlier runs do not fit {config.data.path}, so they are not "
            f"reused: {as_options(left)}"
        )
    return config


def with_job(config: Config, home: Home, name: str) -> Config:
    """Fill unset `confidence` settings and the model's prompt from the home's earlier runs."""
    return _with(config, _job(config, home, name))


def after(config: Config, home: Home, has_captions: bool) -> dict[str, Any]:
    """Return the settings that the home should remember after a run with `config`."""
    changes = {"remembered": config.to_remember(migration.remembered(home))}
    if (data := config.data).path is not None:
        kept = {k: v for k, v in home.reading.items() if k in _FOR_ANY_DATA}
        settings, usual = kept | config.as_set()["data"], DataSettings().model_dump()
        changes["reading"] = {k: v for k, v in settings.items() if v != usual[k]}
        changes["reading"] |= {"path": data.path, "has_captions": has_captions}
    return changes


def _reading(config: Config, home: Home) -> dict[str, Any]:
    if config.data.path is None:
        return {}
    is_same_path = home.reading.get("path") == config.data.path
    names = set(DataSettings.model_fields if is_same_path else _FOR_ANY_DATA)
    if model.choose(config, None, DataSize()).model == SCRATCH:  # the user's settings ask for it
        names.remove("context")
    served = home.served_card()
    # Reuse a teacher's captions only if a student is served, not after a rejection or a rollback.
    if served and not (served.taught_photos and config.model.name in (AUTO, served.model)):
        names.discard("pseudo_labels")
    return {k: v for k, v in home.reading.items() if k in names - config.as_set()["data"].keys()}


def _job(config: Config, home: Home, name: str) -> dict[str, Any]:
    given, read = loading.flatten(config.as_set()), ("confidence.", *family(name).sections)
    known = migration.remembered(home)
    return {k: v for k, v in known.items() if k.startswith(read) and k not in given}


def _with(config: Config, values: dict[str, Any]) -> Config:
    defaults: dict[str, dict[str, Any]] = {}
    for key, value in values.items():
        section, name = key.split(".")
        defaults.setdefault(section, {})[name] = value
    if values:
        progress.say(f"Reused from this home's earlier runs: {as_options(values)}")
    try:
        return config.filled(defaults)
    except ValueError as error:
        listed = ", ".join(f"{key}={value}" for key, value in values.items())
        raise InputError(
            f"The config conflicts with the remembered {listed}, from this home's earlier runs: "
            f"{error}. Give the remembered setting another value with --set."
        ) from None


def _usable(known: dict[str, Any], data: DataSettings, home: Home) -> dict[str, Any]:
    layout = {name: value for name, value in known.items() if name not in _COLUMNS + _LABELS}
    if known == layout:
        return known
    current = verdicts.current(home.reviews)

    def reads(changes: dict[str, Any]) -> bool:
        try:
            reviewed.load(data.model_copy(update=changes), files_for(data.path), current, False)
        except InputError:
            return False
        return True

    if reads(known):
        return known
    columns = [item for item in known.items() if item[0] in _COLUMNS]
    ways = (way for n in range(len(columns), -1, -1) for way in combinations(columns, n))
    usable = next((found for way in ways if reads(found := layout | dict(way))), None)
    if usable is None:
        return layout
    for name in (name for name in _LABELS if name in known):
        if reads(more := usable | {name: known[name]}):
            usable = more
    return usable


def _dotted(data: dict[str, Any]) -> dict[str, Any]:
    return {f"data.{name}": value for name, value in data.items()}
