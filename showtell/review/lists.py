"""The page's lists. A verdict moves one photo, so it costs little however many there are."""

from collections.abc import Hashable, Sequence
from typing import Literal, get_args

from captions.evidence.verdicts import Line, Verdicts, words
from captions.metrics.facts import states
from showtell.review import order
from showtell.review.captioner import Captioner, Photo

View = Literal["waiting", "skipped", "reviewed", "wrong", "all"]


class Lists:
    """Call `update` before reading any.

    Rows that share a photo are listed once, as long as one verdict would reach them all.
    """

    def __init__(self, captioner: Captioner, verdicts: Verdicts, checks_to_draw: int) -> None:
        self._captioner, self._verdicts, self._to_draw = captioner, verdicts, checks_to_draw
        self._held_before = sum(verdict.held_out for verdict in verdicts.standing().values())
        self._changes = verdicts.follow()
        self._sharing: dict[str, list[Photo]] = {}  # by the file's hash
        self._judged: set[Photo] = set()  # before this review began
        self._queue: list[Photo] = []
        self._members: dict[View, dict[Photo, None]] = {name: {} for name in get_args(View)}
        self.spot_checks: set[Photo] = set()
        self.publishable: set[Photo] = set()  # of those that wait
        self.reasons: list[str] = []

    def of(self, view: View) -> list[Photo]:
        """In the queue's order, or else with the latest verdict first."""
        members = self._members[view]
        return list(members if view in ("waiting", "all") else reversed(members))

    def counts(self) -> dict[View, int]:
        return {name: len(members) for name, members in self._members.items()}

    def repeats(self) -> int:
        """How many rows or files are listed under another."""
        return len(self._queue) - len(self._members["all"])

    def update(self) -> None:
        captioner, members = self._captioner, self._members
        latest, changed = self._verdicts.latest(), next(self._changes)
        # While a large set is captioned, it is ordered only when it has grown by a fiftieth.
        is_done = len(captioner.results) == len(captioner.items)
        is_stale = len(captioner.photos) > len(self._queue) * (1 if is_done else 1.02)
        new = list(captioner.photos.copy().values())[len(self._queue) :] if is_stale else []
        for photo in new:
            self._sharing.setdefault(photo.file_hash, []).append(photo)
        if new:
            changed = [*{photo.file_hash for photo in new}, *changed, *latest]
        for rows in filter(None, map(self._sharing.get, changed)):
            is_stale |= self._place(rows)
        if new:
            self._judged |= {photo for photo in new if photo.view in ("reviewed", "wrong")}
            self._queue, self.spot_checks = order.arrange(
                self._sharing.values(),
                self._judged,
                self._held_before,
                captioner.model_id,
                self._to_draw,
            )
            self.reasons = sorted({photo.row.get("reason") or "" for photo in self._queue} - {""})
        if is_stale:
            members["all"] = {photo: None for photo in self._queue if photo.stands_for}
            waiting = members["waiting"] = {p: None for p in members["all"] if not p.view}
            self.publishable = {photo for photo in waiting if photo.row["decision"] == "publish"}

    def _place(self, rows: Sequence[Photo]) -> bool:
        """Put the rows of one photo in their lists. Returns whether the queue must be rebuilt."""
        members, lines = self._members, self._verdicts.lines(rows[0].file_hash)
        # A caption that states a value, such as a brand, does not reach rows with another value.
        stated = {
            name
            for line in lines
            for name in rows[0].subject.row
            if line.gives_caption and states(line.caption or "", (line.context or {}).get(name, ""))
        }
        first: dict[Hashable, Photo] = {}
        is_stale = False
        for photo in rows:
            own = [line for line in reversed(lines) if photo.applies(line)]
            last = max(own, key=lambda line: line.gives_caption, default=None)
            if photo.view:
                members[photo.view].pop(photo, None)
            photo.last, photo.view, photo.stands_for = last, view_of(photo, last), []
            photo.judged_text = (last.caption or "").casefold() if last else ""
            values = map(photo.item.labels.get, stated)
            kind = (*photo.item.context.values(), last and last.id, *values)
            first.setdefault(kind, photo).stands_for.append(photo)
            is_stale |= bool(photo.stands_for) != (photo in members["all"])
            if photo.stands_for and photo.view:
                members[photo.view][photo] = None
                members["waiting"].pop(photo, None)
                self.publishable.discard(photo)
            elif photo.stands_for:
                is_stale |= photo not in members["waiting"]
        return is_stale


def view_of(photo: Photo, line: Line | None) -> Literal["skipped", "reviewed", "wrong"] | None:
    """None if it waits: what was judged may be another model's caption."""
    if not line or line.verdict == "right":
        return None
    if line.verdict == "wrong":
        return "wrong" if words(photo.row["caption"]) == words(line.caption or "") else None
    return "reviewed" if line.gives_caption else "skipped"
