"""One module per format. Each has `claims` and `read`, and a line in READERS."""

from collections.abc import Iterable
from typing import Protocol

from captions.readers.document import Document
from captions.readers.formats import coco, flickr, json_lines, json_list, karpathy, sidecar, table
from captions.readers.formats.entry import Entry
from captions.records import Skip
from captions.settings import DataSettings


class Reader(Protocol):
    def claims(self, document: Document, settings: DataSettings) -> bool:
        """Whether the file looks like this format."""

    def read(self, document: Document, settings: DataSettings) -> Iterable[Entry | Skip]:
        """What the file says, without looking for the photos."""


# The first reader that claims any file in a folder is the one that reads the folder.
READERS: dict[str, Reader] = {
    "karpathy": karpathy,
    "coco": coco,
    "flickr": flickr,
    "jsonl": json_lines,
    "json": json_list,
    "table": table,
    "sidecar": sidecar,
}
