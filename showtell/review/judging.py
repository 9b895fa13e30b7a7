"""What the review queue and an audit share: each is a list of captions that a person judges."""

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


class Wanted(BaseModel):
    """The photos that a page asks for."""

    view: View = "waiting"
    start: int = 0
    count: int = Field(6, ge=1, le=100)
    first: str | None = None  # leads, whatever its view
    search: str = ""
    only: str = ""  # such as reason=low confidence
    column: str = ""
    value: str = ""


class Posted(Line, frozen=True):
    """A verdict as a page sends it."""

    key: str = ""  # of the row, if several share the photo
    seen: str | None = None  # the id of the photo's last line, as the page showed it
    in_turn: bool = False  # the queue brought it up, and no search


class Sent(NamedTuple):
    """A sheet's row as it was exported."""

    file: str
    path: str  # absolute, and empty in an audit
    line: dict[str, Any]  # the fields of its verdict's line that are known already
    seen: str | None  # the id of the photo's last line
    context: Context = {}  # this and the next are those of its `Subject`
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
    template: str  # of its page
    captioner: Drafter | None = None  # if it has drafts to write

    def __init__(self, home: Home) -> None:
        self.verdicts, self._lock = open_verdicts(home), threading.Lock()

    @abstractmethod
    def state(self, wanted: Wanted) -> dict[str, Any]:
        """All that the page shows."""

    @abstractmethod
    def count(self) -> int:
        """How many photos it offers."""

    @abstractmethod
    def read(self, file_hash: str) -> bytes:
        """The file of one of its photos."""

    @abstractmethod
    def sheet_rows(self) -> Iterator[tuple[Sent, Cells, Context]]:
        """Each caption that needs a verdict, with our cells for it and the user's own."""

    @abstractmethod
    def say_outcome(self, with_next_run: bool) -> None:
        """Tell the terminal what the verdicts so far amount to."""

    @abstractmethod
    def _lines(self, posted: Sequence[Posted]) -> Iterator[tuple[Posted, Line, Applies | None]]:
        """The line that each verdict adds, if any, and a test for the lines about the same row."""

    def record(self, posted: Sequence[Posted]) -> dict[str, list[str]]:
        """The `ids` that are now stored, and why each photo that cannot be read was `refused`.

        Whatever else would refuse one of them is found before any is written.
        """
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
