"""What a home remembers of its data, so that the next run need not be told again."""

from itertools import combinations
from typing import Any

from captions import progress, verdicts
from captions.errors import InputError
from captions.photos import reviewed
from captions.readers.suggestions import as_options
from captions.settings import DataSettings
from components.beam.storage import files_for
from pipeline.config.settings import Config
from pipeline.home.folder import Home
from pipeline.runners import choice
from trainer.family import DataSize
from trainer.registry import SCRATCH

_COLUMNS = ("photo_column", "caption_column", "split_column", "id_column")
_LABELS = ("context", "facts", "group_by")
# Only for the same path. Other data would not be refused under these, but misread.
_LAYOUT = ("format", "files", "rows", "photo_folder", "encoding", "join_lines")


def recall(config: Config, home: Home) -> Config:
    """With the home's way of reading, where nothing else is set and the data has those columns."""
    data, known = config.data, home.reading
    if data.path is None:
        return config
    names = {*_COLUMNS, *_LABELS, *(_LAYOUT if known.get("path") == data.path else ())}
    if choice.choose(config, None, DataSize()).model == SCRATCH:  # it was asked for
        names.remove("context")
    offered = {k: v for k, v in known.items() if k in names - data.model_fields_set}
    usable = _usable(offered, data, home)
    if usable:
        progress.say(f"Reused from this home's earlier runs: {_as_options(usable)}")
    if left := {name: value for name, value in offered.items() if name not in usable}:
        progress.warn(f"Not reused, since {data.path} cannot be read so: {_as_options(left)}")
    return config.model_copy(update={"data": data.model_copy(update=usable)})


def remember(data: DataSettings, home: Home, has_captions: bool) -> None:
    """Once the data has been read so. Columns that it lacked are kept for other data."""
    if data.path is not None:
        kept = {k: v for k, v in home.reading.items() if k in (*_COLUMNS, *_LABELS)}
        given = data.model_dump(include={*_COLUMNS, *_LABELS, *_LAYOUT}, exclude_unset=True)
        settings = {name: value for name, value in (kept | given).items() if value}
        home.write_marker(reading=settings | {"path": data.path, "has_captions": has_captions})


def _usable(offered: dict[str, Any], data: DataSettings, home: Home) -> dict[str, Any]:
    if offered.keys() <= set(_LAYOUT):
        return offered
    standing = verdicts.standing(home.reviews)

    def reads(changes: dict[str, Any]) -> bool:
        try:
            reviewed.load(data.model_copy(update=changes), files_for(data.path), standing, False)
        except InputError:
            return False
        return True

    if reads(offered):
        return offered
    layout = {name: value for name, value in offered.items() if name in _LAYOUT}
    columns = [item for item in offered.items() if item[0] in _COLUMNS]
    ways = (way for n in range(len(columns), -1, -1) for way in combinations(columns, n))
    usable = next((found for way in ways if reads(found := layout | dict(way))), None)
    if usable is None:
        return layout
    for name in (name for name in _LABELS if name in offered):
        if reads(more := usable | {name: offered[name]}):
            usable = more
    return usable


def _as_options(settings: dict[str, Any]) -> str:
    return as_options({f"data.{name}": value for name, value in settings.items()})
