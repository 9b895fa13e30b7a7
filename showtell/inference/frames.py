"""Reads a pandas DataFrame as a table of photos, and adds the caption columns to it."""

import io
import json
import os
import sys
from collections.abc import Iterable, Sequence
from typing import Any, TypeGuard

from captions.errors import InputError
from captions.readers.mappings.cells import is_file_name, photo_names
from captions.readers.mappings.values import as_list
from captions.settings import DataSettings
from captions.storage.files import FileInfo, LocalFiles, join
from showtell.inference import tables
from showtell.inference.items import Item
from trainer.request import Row


def is_frame(value: object) -> TypeGuard[Any]:
    """Check for a DataFrame without importing pandas, which a serving install lacks."""
    return "pandas" in sys.modules and isinstance(value, sys.modules["pandas"].DataFrame)


class FrameFile(LocalFiles):
    """The local disk, plus the DataFrame as a JSON file in the working directory.

    The file exists only in memory. It lets the readers of table files read a DataFrame too.
    """

    def __init__(self, frame: Any) -> None:
        if not frame.columns.is_unique:
            repeated = frame.columns[frame.columns.duplicated()][0]
            raise InputError(f"The DataFrame has several columns named {repeated!r}. Rename one.")
        cells = frame.astype(object).where(frame.notna(), None).to_numpy()
        rows = [dict(zip(map(str, frame.columns), row, strict=True)) for row in cells]
        self._data = json.dumps(rows, default=_as_json).encode()
        self.path = os.path.abspath("<DataFrame>.json")
        self._named: set[str] = set()

    def list(self, folder: str) -> Iterable[FileInfo]:
        """List only the photos that the rows name, so that a missing one matches no namesake."""
        if not self._named:
            return super().list(folder)
        inside = (path for path in sorted(self._named) if path.startswith(join(folder, "")))
        return filter(None, map(self.stat, inside))

    def stat(self, path: str) -> FileInfo | None:
        return FileInfo(path, len(self._data), 0) if path == self.path else super().stat(path)

    def read(self, path: str) -> bytes:
        return self._data if path == self.path else super().read(path)

    def open(self, path: str) -> Any:
        return io.BytesIO(self._data) if path == self.path else super().open(path)

    def with_photo_folder(self, settings: DataSettings) -> DataSettings:
        """Return `settings` with `photo_folder` defaulting to the DataFrame's photos' folder."""
        if settings.photo_folder:
            return settings
        cells = (one for row in json.loads(self._data) for c in row.values() for one in as_list(c))
        paths = (name for cell in cells if is_file_name(cell) for name in photo_names(cell))
        self._named = {os.path.abspath(path) for path in paths if os.path.isfile(path)}
        folders = set(map(os.path.dirname, self._named))
        if (folder := os.path.commonpath(folders) if folders else None) == "/":
            raise InputError("The DataFrame's photos share no folder. Set data.photo_folder.")
        return settings.model_copy(update={"photo_folder": folder})


def _as_json(cell: Any) -> Any:
    return cell.tolist() if hasattr(cell, "tolist") else str(cell)


def with_captions(frame: Any, items: Sequence[Item], rows: Sequence[Row]) -> Any:
    """Return a copy of `frame` with the columns that `showtell caption` adds to a table."""
    added, _ = tables.added_cells(list(map(tables.result_cells, rows)), items)
    result = frame.copy()
    for name in added[0] if added else tables.result_cells({}):
        result[name] = [cells[name] for cells in added]
        if name.endswith("confidence"):  # it is empty for a photo without a confidence
            result[name] = result[name].mask(result[name] == "").astype(float)
    return result
