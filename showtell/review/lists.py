"""The page's lists. A verdict moves one photo, so it costs little however many there are."""

from typing import Literal, get_args

from captions.verdicts import Line, Verdicts, words
from showtell.review import order
from showtell.review.captioner import Captioner, Photo

View = Literal["waiting", "skipped", "reviewed", "wrong", "all"]


class Lists:
    """Call `update` before reading any."""

    def __init__(self, captioner: Captioner, verdicts: Verdicts) -> None:
        self._captioner, self._verdicts = captioner, verdicts
        standing = verdicts.standing()
        self._judged = set(standing)
        self._held_before = sum(verdict.held_out for verdict in standing.values())
        self._changes = verdicts.follow()
        self._members: dict[View, dict[Photo, None]] = {name: {} for name in get_args(View)}
        self.spot_checks: set[str] = set()
        self.publishable: set[Photo] = set()  # of those that wait
        self.reasons: list[str] = []

    def of(self, view: View) -> list[Photo]:
        """In the queue's order, or else with the latest verdict first."""
        members = self._members[view]
        return list(members if view in ("waiting", "all") else reversed(members))

    def counts(self) -> dict[View, int]:
        return {name: len(members) for name, members in self._members.items()}

    def update(self) -> None:
        photos, members = self._captioner.photos, self._members
        latest, changed = self._verdicts.latest(), next(self._changes)
        # While a large set is captioned, it is ordered only when it has grown by a fiftieth.
        is_done = len(self._captioner.results) == len(self._captioner.items)
        if is_stale := len(photos) > len(members["all"]) * (1 if is_done else 1.02):
            queue, self.spot_checks = order.arrange(
                photos.copy().values(), self._judged, self._held_before, self._captioner.model_id
            )
            members["all"] = dict.fromkeys(queue)
            self.reasons = sorted({photo.row.get("reason") or "" for photo in queue} - {""})
            changed = [*changed, *latest]
        for photo in filter(None, map(photos.get, changed)):
            line = latest.get(photo.file_hash)
            photo.judged_text = (line.caption or "").casefold() if line else ""
            if photo.view:
                del members[photo.view][photo]
            photo.view = view_of(photo, line)
            if photo.view:
                members[photo.view][photo] = None
                members["waiting"].pop(photo, None)
                self.publishable.discard(photo)
            else:
                is_stale |= photo not in members["waiting"]
        if is_stale:
            waiting = members["waiting"] = {p: None for p in members["all"] if not p.view}
            self.publishable = {photo for photo in waiting if photo.row["decision"] == "publish"}


def view_of(photo: Photo, line: Line | None) -> Literal["skipped", "reviewed", "wrong"] | None:
    """None if it waits: what was judged may be another model's caption."""
    if not line or line.verdict == "right":
        return None
    if line.verdict == "wrong":
        return "wrong" if words(photo.row["caption"]) == words(line.caption or "") else None
    return "reviewed" if line.gives_caption else "skipped"
