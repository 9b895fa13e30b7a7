"""This module reads JSON and JSON Lines, and finds the rows inside nested JSON values."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from captions.errors import InputError
from captions.readers.document import Document, Unmapped
from captions.readers.mappings import cells
from captions.readers.mappings.columns import is_header
from captions.readers.mappings.named import named_table
from captions.readers.mappings.table import Table, sample_of, table_of
from captions.readers.mappings.values import Row
from captions.readers.source import examples
from captions.readers.splits import SPLIT_NAMES, split_in_path


def read(document: Document) -> list[Table]:
    values, path = document.values(), document.path
    root = values[0][1] if len(values) == 1 else None
    if not values:
        raise Unmapped(f"{path} is empty.")
    if isinstance(root, dict) and (table := named_table(root, document)):
        document.photo = None
        return [table]
    if isinstance(root, dict) and not document.photo:
        if not is_header(list(root), document):
            return _shaped_tables(root, document)
        is_nested = all(isinstance(each, dict | list) for each in root.values())
        if is_nested or not document.needs_captions:
            with suppress(Unmapped):  # columns, or else one row
                return _shaped_tables(root, document)
    if not isinstance(root, dict):  # only an object can be about the photo beside it
        document.photo = None
    if isinstance(root, list):
        if not any(isinstance(row, dict) for row in root[:100]):
            return _shaped_tables(root, document)
        name, rows = "json", [(f"{path}, item {n}", row) for n, row in enumerate(root, 1)]
    else:
        name, rows = "jsonl", [(f"{path}, line {line}", row) for line, row in values]
    for place, row in rows:
        if not isinstance(row, dict):
            raise InputError(f"{place} must be a JSON object, not {str(row)[:60]!r}.")
    return [table_of(name, rows, document)]


def _shaped_tables(root: Any, document: Document) -> list[Table]:
    found, refusals = {}, []
    wanted = document.settings.rows
    for path, rows in _row_lists(root, "", document):
        if wanted is None or f"{path}.".startswith(f"{wanted}."):
            try:
                table = table_of("json", rows, document, usual=False)
                found[path] = table._replace(split=split_in_path(path.replace(".", "/")))
            except Unmapped as error:
                refusals.append(error)
    if not found:
        keys = f" Its keys are {examples(map(repr, root), 12)}." if isinstance(root, dict) else ""
        raise refusals[0] if refusals else Unmapped(f"{document.path} has no rows.{keys}")
    if len(found) > 1 and wanted is None and not all(table.split for table in found.values()):
        raise Unmapped(
            f"{document.path} has rows under {examples(found)}. Choose with data.rows.",
            [{"rows": path} for path in found],
        )
    return list(found.values())


def _row_lists(value: Any, path: str, document: Document) -> Iterator[tuple[str, list[Row]]]:
    rows = _rows(value, document)
    if rows:
        at = f"{document.path}, {path} " if path else f"{document.path}, "
        yield path, [(f"{at}item {number}", row) for number, row in enumerate(rows, 1)]
    elif isinstance(value, dict):
        for key, child in value.items():
            yield from _row_lists(child, f"{path}.{key}" if path else key, document)


def _rows(value: Any, document: Document) -> list[dict[str, Any]]:
    settings = document.settings
    photo, caption = settings.photo_column or "image", settings.caption_column or "caption"
    if isinstance(value, list):
        if all(isinstance(each, list) and len(each) == 2 for each in value):  # pairs
            order = 1 if value and _are_photos([str(name) for name, _ in value], document) else -1
            return [dict(zip((photo, caption), pair[::order], strict=True)) for pair in value]
        return value if all(isinstance(each, dict) for each in value) else []
    if not isinstance(value, dict) or not value:
        return []
    # pandas writes {"columns": names, "data": rows}, or each column keyed by row number.
    names, data = value.get("columns"), value.get("data")
    if isinstance(names, list) and isinstance(data, list):
        rows = (row for row in data if isinstance(row, list))
        return [dict(zip(map(str, names), row, strict=False)) for row in rows]
    if is_header(list(value), document) and _are_columns(list(value.values())):
        columns = [list(c.values()) if isinstance(c, dict) else c for c in value.values()]
        return [dict(zip(value, row, strict=True)) for row in zip(*columns, strict=True)]
    if value.keys() & {*SPLIT_NAMES, "images", "annotations", "data"}:
        return []
    if all(isinstance(row, dict) and is_header(list(row), document) for row in value.values()):
        return list(value.values())
    if not _are_photos(list(value), document):
        return []
    return [  # from a photo's name to its captions, or to an object that has them
        {**each, photo: name} if isinstance(each, dict) else {photo: name, caption: each}
        for name, each in value.items()
    ]


def _are_columns(values: list[Any]) -> bool:
    if all(isinstance(each, dict) for each in values):
        return len({tuple(each) for each in values}) == 1
    are_lists = all(isinstance(each, list) and each for each in values)
    return are_lists and all(len(c) == len(values[0]) and type(c[0]) is not dict for c in values)


def _are_photos(names: list[str], document: Document) -> bool:
    sample = sample_of(names)
    return 2 * sum(cells.is_file_name(n) or document.is_photo(n) for n in sample) >= len(sample)
