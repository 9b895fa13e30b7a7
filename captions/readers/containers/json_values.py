"""JSON and JSON Lines."""

from contextlib import suppress

from captions.errors import InputError
from captions.readers.document import Document, Unmapped
from captions.readers.mappings.columns import is_header
from captions.readers.mappings.named import named_table
from captions.readers.mappings.shapes import shaped_tables
from captions.readers.mappings.table import Table, table_of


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
            return shaped_tables(root, document)
        is_nested = all(isinstance(each, dict | list) for each in root.values())
        if is_nested or not document.needs_captions:
            with suppress(Unmapped):  # columns, or else one row
                return shaped_tables(root, document)
    if not isinstance(root, dict):  # only an object can be about the photo beside it
        document.photo = None
    if isinstance(root, list):
        if not any(isinstance(row, dict) for row in root[:100]):
            return shaped_tables(root, document)
        name, rows = "json", [(f"{path}, item {n}", row) for n, row in enumerate(root, 1)]
    else:
        name, rows = "jsonl", [(f"{path}, line {line}", row) for line, row in values]
    for place, row in rows:
        if not isinstance(row, dict):
            raise InputError(f"{place} must be an object, not {str(row)[:60]!r}.")
    return [table_of(name, rows, document)]
