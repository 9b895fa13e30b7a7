"""Define the base class of the review and audit pages: a list of captions for a person to judge."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any, Literal, NamedTuple

from pydantic import BaseModel, Field

from captions.errors import InputError, explaining
from captions.evidence.verdicts import Applies, Line, Verdicts
from captions.text.context import Context
from pipeline.home import migration
from pipeline.home.folder import Home
from showtell.inference.tables import Cells
from showtell.review.captioner import Drafter

View = Literal["waiting", "skipped", "reviewed", "wrong", "all"]


class PageQuery(BaseModel):
    view: View = "waiting"
    start: int = 0
    count: int = Field(6, ge=1, le=100)
    first: str | None = None  # the key of a photo to show first, whichever list it is in
    search: str = ""
    only: str = ""  # such as reason=low confidence
    column: str = ""
    value: str = ""


class PostedVerdict(Line, frozen=True):
    key: str = ""  # identifies the row, if several rows share the photo
    seen: str | None = None  # the id of the photo's last line, as the page showed it
    in_turn: bool = False  # True if the photo came up in the queue, not through a search


class ExportedRow(NamedTuple):
    file: str
    path: str  # absolute, and empty in an audit
    line: dict[str, Any]  # the fields of its future log line that are already known
    seen: str | None  # the id of the photo's last line
    context: Context = {}  # `context` and `row` are copied from the row's `Subject`
    row: Context = {}
    cells: list[str] | None = None  # the text of its other columns

    @property
    def file_hash(self) -> str:
        return self.line["file_hash"]

    @property
    def draft(self) -> str:
        return " ".join((self.line.get("model_caption") or "").split())

    def applies(self, line: Line) -> bool:
        return line.fits(self.context, self.row)


class Judging(ABC):
    template: str  # the HTML template of the page
    captioner: Drafter | None = None  # None in an audit, whose captions already exist

    def __init__(self, home: Home) -> None:
        self.verdicts, self._lock = open_verdicts(home), threading.Lock()

    @abstractmethod
    def state(self, wanted: PageQuery) -> dict[str, Any]:
        """Return the data that the page shows."""

    @abstractmethod
    def count(self) -> int:
        """Return the number of photos to judge."""

    @abstractmethod
    def read(self, file_hash: str) -> bytes:
        """Return the contents of one photo's file."""

    @abstractmethod
    def sheet_rows(self) -> Iterator[tuple[ExportedRow, Cells, Context]]:
        """Yield each caption to export for review, with showtell's columns and the user's own."""

    @abstractmethod
    def say_outcome(self, with_next_run: bool) -> None:
        """Print what the verdicts so far mean for the promise and the next run."""

    @abstractmethod
    def _lines(
        self, posted: Sequence[PostedVerdict]
    ) -> Iterator[tuple[PostedVerdict, Line, Applies | None]]:
        """Yield each verdict from the page with the record to store for it.

        The third value tests whether a stored record is about the same table row.
        """

    def record(self, posted: Sequence[PostedVerdict]) -> dict[str, list[str]]:
        """Store verdicts. Return the stored `ids`, and an error for each unreadable photo."""
        with self._lock:
            new, refused = [each for each in posted if not self.verdicts.has(each.id)], []
            for each, line, is_about_its_row in list(self._lines(new)):
                try:
                    photo = self.read(line.file_hash) if line.gives_caption else None
                except InputError as error:
                    refused.append(str(error))
                else:
                    self.verdicts.add(line, photo, each.seen, is_about_its_row)
            ids = [each.id for each in posted if self.verdicts.has(each.id)]
        if refused and not ids:
            raise InputError(refused[0])
        return {"ids": ids, "refused": refused}


def open_verdicts(home: Home) -> Verdicts:
    if not home.exists:
        home.create()
    migration.upgrade(home)
    verdicts = Verdicts(home.reviews)
    with explaining(f"Cannot write to {home.reviews}"):
        verdicts.create()
    return verdicts
