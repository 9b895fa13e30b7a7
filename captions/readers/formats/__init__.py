"""One module per format. Each has `claims` and `read`, and a line in settings.FORMATS."""

from collections.abc import Iterable
from importlib import import_module
from typing import Protocol

from captions.readers.document import Document
from captions.readers.formats.entry import Entry
from captions.records import Skip
from captions.settings import FORMATS, DataSettings


class Reader(Protocol):
    def claims(self, document: Document, settings: DataSettings) -> bool:
        """Whether the file looks like this format."""

    def read(self, document: Document, settings: DataSettings) -> Iterable[Entry | Skip]:
        """What the file says, without looking for the photos."""


READERS: dict[str, Reader] = {
    name: import_module(f"{__name__}.{module}") for name, module in FORMATS.items()
}
