"""From a command's photos, folders and tables to what is to be captioned, in order."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from captions.columns import context_of, given_context, require_columns, require_known
from captions.context import Context
from captions.errors import InputError
from captions.files import Files, LocalFiles, stem
from captions.readers.document import Unmapped
from captions.readers.mappings.values import Written
from captions.readers.rows import Located, is_table, read_rows
from captions.settings import DataSettings
from showtell.inference.captioning import find_photos


@dataclass(frozen=True, slots=True)
class Item:
    """A photo that was named, or one row of a table."""

    id: str
    photo: str
    """For `read_file`. With a `problem`, where it was expected, or empty."""
    row: Written
    """The user's own cells. A photo that is in no table has one, `file`."""
    problem: str = ""
    """Why there is no photo to caption."""
    context: Context = field(default_factory=dict)
    """As the model reads it, for `Request.context`."""
    labels: Mapping[str, str] = field(default_factory=dict)
    """The row's other columns as clean text, to show and to filter by."""
    table: str = ""
    """The file that has the row."""


def read_items(
    paths: Iterable[str | Path],
    columns: Sequence[str] = (),
    given: Context | None = None,
    settings: DataSettings | None = None,
    files: Files | None = None,
    usual_column: str | None = None,
    how: str = "a table, or --context {}=VALUE",
) -> list[Item]:
    """Refuses, by name, any of a model's `columns` (its card's `context`) that nothing gives.

    `given` is the context of every photo, and fills what a table lacks. `settings` says how tables
    are read, such as data.photo_column. Without that, `usual_column` is taken if a table has it.
    """
    given, files = given or {}, files or LocalFiles()
    require_known(given, columns)
    named, items = list(map(str, paths)), []
    for path in named:
        if not (is_table(path) and files.stat(path)):
            photos = find_photos([path])
            context = given_context(given, columns, how)
            items += [_photo(photo, context) for photo in photos]
            continue
        try:
            rows = _read(path, usual_column, settings or DataSettings(), files)
        except InputError as error:
            if not any(not is_table(each) and files.stat(each) for each in named):
                raise
            items.append(_photo(path, {}, str(error)))  # such as a sidecar among `photos/*`
        else:
            items += _of_table(path, rows, columns, given)
    return items


def parse_context(assignments: Sequence[str]) -> dict[str, str]:
    """The values of `--context`."""
    context: dict[str, str] = {}
    for assignment in assignments:
        name, equals, value = assignment.partition("=")
        if not equals:
            raise InputError(f"--context takes COLUMN=VALUE, not {assignment!r}.")
        if context.setdefault(name, value) != value:
            raise InputError(f"--context gives {name} twice.")
    return context


def _photo(path: str, context: Context, problem: str = "") -> Item:
    return Item(stem(path), path, Written(["file"], [path]), problem, context, context)


def _read(path: str, usual: str | None, settings: DataSettings, files: Files) -> list[Located]:
    if usual and not settings.photo_column:
        with suppress(Unmapped):
            return read_rows(path, settings.model_copy(update={"photo_column": usual}), files)
    return read_rows(path, settings, files)


def _of_table(path: str, rows: list[Located], columns: Sequence[str], given: Context) -> list[Item]:
    if not rows:
        raise InputError(f"{path} has no rows.")
    present = {name for row in rows for name in row.labels}
    require_columns([n for n in columns if n not in given], present, path, "The model reads")
    items = []
    for row in rows:
        labels = {**given, **{name: value for name, value in row.labels.items() if value}}
        context = context_of(labels, columns, row.place)
        items.append(Item(row.id, row.path, row.written, row.problem, context, labels, path))
    return items
