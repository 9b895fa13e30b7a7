"""Override a model's captions and publish decisions with what reviewers have decided."""

from collections.abc import Container, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from captions import progress
from captions.errors import DiskFull
from captions.evidence import authorship
from captions.evidence.decisions import as_kept
from captions.evidence.verdicts import Verdicts
from captions.metrics.facts import words
from captions.photos.identity import content_hash
from captions.photos.pictures import Pictures
from captions.records import MODEL, PERSON
from captions.text.context import Context
from pipeline.home.folder import Home
from pipeline.home.promises import Promises
from trainer.captioners.kinds import is_named
from trainer.confidence.reasons import OTHER_DECODING, REASONS
from trainer.request import Caption, Row
from trainer.stored.card import ModelCard

JUDGED_WRONG = "marked wrong"


class Subject(NamedTuple):
    """A photo and its table row, which together identify what a reviewer judged."""

    file_hash: str
    context: Context
    """The row's values in the columns that the model reads."""
    row: Context = {}
    """The row's values in all columns."""

    @classmethod
    def of(cls, file_hash: str, cells: Context, context: Context) -> "Subject":
        row = {name: as_kept(text) for name, text in {**cells, **context}.items()}
        return cls(file_hash, context, row)


class VerdictApplier:
    """Applies reviewers' latest verdicts to captions. Without a home, it changes nothing."""

    def __init__(
        self,
        home: str | Path | None = None,
        use_verdicts: bool = True,
        judged: Container[str] | None = None,
    ) -> None:
        """Open the reviewers' verdicts in `home`.

        With `use_verdicts=False`, they only decide whether the model may publish at all. `judged`
        holds the hashes of photos with verdicts, if the caller already has them.
        """
        place = None if home is None else Home(home)
        verdicts = Verdicts(place.reviews) if place else None
        self.home = place.path if place else None
        self.store_folder = place.predictions if place and place.exists else None
        """The folder in which the home caches its models' captions, or None without a home."""
        self.pictures, self._all_verdicts, self._judged = Pictures(self.home), verdicts, judged
        self._verdicts = verdicts if use_verdicts else None
        self._promises = None if home is None else Promises(home, verdicts)
        self.stops_if_full = True
        """Whether a full disk raises DiskFull. If not, captions go unrecorded, with a warning."""
        self._has_warned = False

    @property
    def has_home(self) -> bool:
        return self.home is not None and self.home.is_dir()

    def identify(self, photo: bytes) -> str:
        if not self.has_home:
            return content_hash(photo)
        known = self._judged or ()
        if self._judged is None and self._all_verdicts:
            known = self._all_verdicts.latest()
        with self._recording():
            return self.pictures.identify(photo, known)
        return Pictures(self.home, may_write=False).identify(photo, known)

    def has_judged(self, file_hash: str) -> bool:
        """Return whether a reviewer ever judged this photo. False if verdicts are turned off."""
        return bool(self._verdicts and self._verdicts.knows(file_hash))

    def is_marked_wrong(self, subject: Subject, caption: str) -> bool:
        verdicts = self._verdicts
        return bool(
            verdicts and verdicts.is_right(subject.file_hash, caption, subject.context) is False
        )

    def approved_caption(self, subject: Subject) -> Row | None:
        """Return the newest caption that a reviewer approved, unless it was later marked wrong."""
        wrong = set()
        lines = self._verdicts.lines(subject.file_hash, subject.context) if self._verdicts else []
        for line in reversed(lines):
            if line.verdict == "wrong":
                wrong.add(words(line.caption or ""))
            elif line.gives_caption and line.caption and line.fits(subject.context, subject.row):
                row = Caption(line.caption, 0.0, None, "publish", None).row() | {"source": "person"}
                return None if words(line.caption) in wrong else row
        return None

    def record(self, file_hash: str, row: Row, cells: Context | None = None) -> None:
        """Record that a model wrote the captions in `row`, so they are not taken for a person's.

        A caption that the user's own table row (`cells`) already holds is recorded as a person's.
        """
        written = [each["caption"] for each in row.get("captions", [row]) if "caption" in each]
        ours = cells and MODEL in (cells.get("source"), cells.get("showtell_source"))
        known = set(map(words, cells.values())) if cells and not ours else set()
        theirs = [(file_hash, caption) for caption in written if words(caption) in known]
        with self._recording():
            authorship.record(self.home, theirs, PERSON)
            authorship.record(self.home, [(file_hash, caption) for caption in written])

    @contextmanager
    def _recording(self) -> Iterator[None]:
        try:
            yield
        except DiskFull as error:
            if self.stops_if_full:
                raise
            if not self._has_warned:
                progress.warn(
                    f"Captions cannot be recorded, because {error.strerror}. Until there is space, "
                    "keep new captions out of your data: a run would take them for a person's."
                )
            self._has_warned = True

    def withdrawal(self, card: ModelCard | None) -> str | None:
        return self._promises.withdrawal(card) if self._promises and card else None

    def answer(self, row: Row, subject: Subject, card: ModelCard | None = None) -> Row:
        """Return a model's result `row`, with reviewers' corrections and rejections applied."""
        theirs, found = self.approved_caption(subject), []
        if "error" in row:
            return theirs or row
        objection = REASONS[OTHER_DECODING] if theirs else self.withdrawal(card)
        for each in row.get("captions", [row]):
            if self.is_marked_wrong(subject, each["caption"]):
                each = each | {"decision": "review", "reason": JUDGED_WRONG}
            elif objection and each["decision"] == "publish":
                each = each | {"decision": "review", "reason": objection}
            found.append(each | {"source": "model"})
        if theirs:
            others = (each for each in found if each["caption"] != theirs["caption"])
            found = [theirs, *others][: len(found)]
        return found[0] | ({"captions": found} if "captions" in row else {})


NOBODY = VerdictApplier()


def people_for(model: str | Path | None, home: str | Path) -> VerdictApplier:
    """Return an object that applies reviewers' verdicts to the served model's captions.

    For a named `model`, the verdicts only decide whether it may publish at all.
    """
    if model is None:
        return VerdictApplier(home)
    return VerdictApplier(home_of(model, home).path, use_verdicts=False)


def home_of(model: str | Path, home: str | Path) -> Home:
    above = () if is_named(model) else Path(model).absolute().parents
    return next((each for each in map(Home, above) if each.exists), Home(home))
