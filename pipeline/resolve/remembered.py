"""The settings that define a home's job, which its next run reuses unless it is given others."""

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
from pipeline.config.settings import Config
from pipeline.home import migration
from pipeline.home.folder import Home
from pipeline.resolve import model
from trainer.model.family import DataSize, family
from trainer.registry import SCRATCH

_COLUMNS = ("photo_column", "caption_column", "split_column", "id_column")
_LABELS = ("context", "facts", "group_by")
# The other `data` settings are reused only for the same path. Other data would be misread.
_FOR_ANY_DATA = (*_COLUMNS, *_LABELS, "eval_share", "test_share", "seed")
_REUSED = "Reused from this home's earlier runs: {}"


def offered(config: Config, home: Home, name: str) -> dict[str, Any]:
    """By dotted key, what the home remembers, `config` leaves unset, and the model `name` reads."""
    return _dotted(_reading(config, home)) | _job(config, home, name)


def with_reading(config: Config, home: Home) -> Config:
    """With the home's `data` settings, where none is given and the data has those columns."""
    known = _reading(config, home)
    usable = _usable(known, config.data, home)
    if usable:
        progress.say(_REUSED.format(as_options(_dotted(usable))))
    if left := _dotted({name: value for name, value in known.items() if name not in usable}):
        progress.warn(f"Not reused, since {config.data.path} cannot be read so: {as_options(left)}")
    return _with(config, _dotted(usable))


def with_job(config: Config, home: Home, name: str) -> Config:
    """With the home's `confidence` settings, and its prompt if the model `name` reads one."""
    if known := _job(config, home, name):
        progress.say(_REUSED.format(as_options(known)))
    return _with(config, known)


def remember(config: Config, home: Home, has_captions: bool) -> None:
    """Call this once the data has been read. What this run had no use for stays remembered."""
    changes = {"remembered": config.job(migration.remembered(home))}
    if (data := config.data).path is not None:
        kept = {k: v for k, v in home.reading.items() if k in _FOR_ANY_DATA}
        settings, usual = kept | config.as_set()["data"], DataSettings().as_given()
        changes["reading"] = {k: v for k, v in settings.items() if v != usual[k]}
        changes["reading"] |= {"path": data.path, "has_captions": has_captions}
    home.write_marker(**changes)


def _reading(config: Config, home: Home) -> dict[str, Any]:
    if config.data.path is None:
        return {}
    is_same_path = home.reading.get("path") == config.data.path
    names = set(DataSettings.model_fields if is_same_path else _FOR_ANY_DATA)
    if model.choose(config, None, DataSize()).model == SCRATCH:  # it was asked for
        names.remove("context")
    return {k: v for k, v in home.reading.items() if k in names - config.as_set()["data"].keys()}


def _job(config: Config, home: Home, name: str) -> dict[str, Any]:
    given, read = loading.flatten(config.as_set()), ("confidence.", *family(name).sections)
    known = migration.remembered(home)
    return {k: v for k, v in known.items() if k.startswith(read) and k not in given}


def _with(config: Config, values: dict[str, Any]) -> Config:
    for key, value in values.items():
        section, name = key.split(".")
        try:
            changed = getattr(config, section).changed({name: value}, section)
        except ValueError as error:
            raise InputError(f"The config, with the remembered {key}={value}: {error}.") from None
        config = config.model_copy(update={section: changed})
    return config


def _usable(known: dict[str, Any], data: DataSettings, home: Home) -> dict[str, Any]:
    layout = {name: value for name, value in known.items() if name not in _COLUMNS + _LABELS}
    if known == layout:
        return known
    standing = verdicts.standing(home.reviews)

    def reads(changes: dict[str, Any]) -> bool:
        try:
            reviewed.load(data.model_copy(update=changes), files_for(data.path), standing, False)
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
