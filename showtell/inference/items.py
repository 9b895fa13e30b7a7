"""List the photos to caption, in order, from the files, folders and tables that a user names."""

import os
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import pairwise
from pathlib import Path

from PIL import Image

from captions.errors import InputError
from captions.image_formats import FORMATS
from captions.readers.columns import context_of, given_context, known_context, require_columns
from captions.readers.document import Unmapped
from captions.readers.mappings.values import Entry, Written
from captions.readers.resolver import Match
from captions.readers.source import container_of, photos_under
from captions.records import PHOTO_SUFFIXES
from captions.settings import DataSettings
from captions.storage.files import Files, LocalFiles, stem, suffix
from captions.text.context import Context
from pipeline.home.folder import Home

Held = bytes | Image.Image
_UNREAD_TABLES = (".xls", ".ods", ".numbers")  # the readers refuse these, with advice


@dataclass(frozen=True, slots=True)
class Item:
    """One photo to caption, given by itself or in a table's row."""

    id: str
    photo: str
    """The photo's path. If the photo was not found, this is the expected path, or empty."""
    row: Written
    """The photo's table row as the user wrote it. Without a table, it holds only the path."""
    problem: str = ""
    """The reason why there is no photo to caption, or empty."""
    context: Context = field(default_factory=dict)
    """The values of the table columns that are given to the model with the photo."""
    labels: Mapping[str, str] = field(default_factory=dict)
    """The photo's table row as cleaned text, by column, for display and filtering."""
    table: str = ""
    """The path of the table that the row is in, or empty."""
    held: Held | None = None
    """The photo itself, if it came from Python or an HTTP request instead of a file."""
    position: int = 0
    """The photo's index within its table row, since one row may list several photos."""

    @classmethod
    def of(cls, path: str, context: Context, problem: str = "", held: Held | None = None) -> "Item":
        """Describe a photo that is not from a table. `held` is the image, if it is in memory."""
        return cls(stem(path), path, Written(["file"], [path]), problem, context, context, "", held)


def read_items(
    paths: Iterable[str | Path],
    columns: Sequence[str] = (),
    given: Context | None = None,
    settings: DataSettings | None = None,
    files: Files | None = None,
    usual_column: str | None = None,
    how: str = "a table, or --context {}=VALUE",
) -> list[Item]:
    """List the photos to caption in these files, folders and tables.

    `columns` are the table columns that the model reads with each photo, and `given` has default
    values for them. A missing one raises InputError, with the advice `how`. If `settings` names no
    photo column, `usual_column` is used when the table has it.
    """
    given, files = known_context(given or {}, columns), files or LocalFiles()
    named, items = list(map(str, paths)), []
    for path in named:
        if not (is_table(path) and files.stat(path)) or _is_a_photo(path, files):
            photos = find_photos(path)
            context = given_context(given, columns, how)
            items += [Item.of(photo, context) for photo in photos]
            continue
        try:
            rows = _read(path, usual_column, settings or DataSettings(), files)
        except InputError as error:
            if not any(not is_table(each) and files.stat(each) for each in named):
                raise
            items.append(Item.of(path, {}, str(error)))  # such as a sidecar among `photos/*`
        else:
            items += _of_table(path, rows, columns, given)
    return items


def is_table(path: str) -> bool:
    return container_of(path) not in (None, "metadata") or suffix(path) in _UNREAD_TABLES


def by_row(items: Sequence[Item]) -> list[range]:
    starts = [n for n, item in enumerate(items) if not (n and item.position)]
    return [range(*pair) for pair in pairwise([*starts, len(items)])]


def photo_column_of(home: str | Path | None) -> str | None:
    return None if home is None else Home(home).reading.get("photo_column")


def find_photos(path: str) -> list[str]:
    if not os.path.exists(path):
        raise InputError(f"There is no file or folder {path}.")
    if not (found := photos_under(path, LocalFiles()) if os.path.isdir(path) else [path]):
        raise InputError(f"There are no photos ({', '.join(PHOTO_SUFFIXES)}) under {path}.")
    return found


def parse_context(assignments: Sequence[str]) -> dict[str, str]:
    context: dict[str, str] = {}
    for assignment in assignments:
        name, equals, value = assignment.partition("=")
        if not equals:
            raise InputError(f"--context takes COLUMN=VALUE, not {assignment!r}.")
        if context.setdefault(name, value) != value:
            raise InputError(f"--context gives {name} twice.")
    return context


def _is_a_photo(path: str, files: Files) -> bool:
    with suppress(OSError, ValueError), files.open(path) as file:
        return bool(Image.open(file, formats=FORMATS))
    return False


def _read(
    path: str, usual: str | None, settings: DataSettings, files: Files
) -> list[tuple[Entry, Match]]:
    from captions.readers.dataset import read_rows  # slow to import, and photos do without

    if usual and not settings.photo_column:
        with suppress(Unmapped):
            return read_rows(path, settings.model_copy(update={"photo_column": usual}), files)
    return read_rows(path, settings, files)


def _of_table(
    path: str, rows: list[tuple[Entry, Match]], columns: Sequence[str], given: Context
) -> list[Item]:
    if not rows:
        raise InputError(f"{path} has no rows.")
    present = {name for entry, _ in rows for name in entry.labels}
    require_columns([n for n in columns if n not in given], present, path, "The model reads")
    items = []
    for entry, match in rows:
        labels = {**given, **{name: value for name, value in entry.labels.items() if value}}
        context = context_of(labels, columns, entry.place)
        item = Item(entry.id, match.path, entry.written, match.problem, context, labels, path)
        items.append(replace(item, position=entry.position))
    return items
