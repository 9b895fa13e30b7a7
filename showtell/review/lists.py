"""Keep the review page's lists in order, updating only the photos whose verdicts change.

The queue has the least confident captions first, mixed with two random samples: photos held out for
evaluation, and spot checks of published captions. Only those samples may evaluate a model, because
the rest are a biased selection.
"""

import hashlib
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from operator import attrgetter
from typing import Literal, get_args

from captions.evidence.promise import eval_needed
from captions.evidence.verdicts import Line, Verdicts, words
from captions.metrics.facts import states
from showtell.review.captioner import Drafter, ListedPhoto
from showtell.review.judging import View
from trainer.confidence.reasons import NEEDS_SPOT_CHECKS, REASONS

FEW_SPOT_CHECKS = 10  # spot checks per review, once the promise has had all that it needs
_SPOT_CHECK_EVERY = 5
_TARGET_HELD_OUT = eval_needed(0.9, wrong=2)
_MOST_HELD_OUT, _LEAST_HELD_OUT = 0.3, 0.1  # the same range as `data.eval_share`


def held_out(verdicts: Verdicts, photos: int, draws_more: bool) -> Callable[[str], bool]:
    """Return a function that says, from a photo's hash, whether it is reserved for evaluation.

    Reviewers caption such photos without seeing the model's caption. More are reserved only if
    `draws_more`, at a rate that depends on `photos`, the number under review.
    """
    current = verdicts.current()
    known = {key: False for key, line in verdicts.latest().items() if line.verdict != "skip"}
    known |= {key: verdict.held_out for key, verdict in current.items()}
    share = _TARGET_HELD_OUT / max(photos, len(current), 1)
    share = min(max(share, _LEAST_HELD_OUT), _MOST_HELD_OUT) if draws_more else 0
    return lambda file_hash: known.get(file_hash, int(file_hash[:12], 16) < share * 16**12)


class Lists:
    """The review page's lists of photos. Call `update` before reading any of them.

    Rows that share a photo are listed once, as long as one verdict would apply to them all.
    """

    def __init__(self, captioner: Drafter, verdicts: Verdicts, checks_to_draw: int) -> None:
        self._captioner, self._verdicts, self._to_draw = captioner, verdicts, checks_to_draw
        self._held_before = sum(verdict.held_out for verdict in verdicts.current().values())
        self._changes = verdicts.follow()
        self._sharing: dict[str, list[ListedPhoto]] = {}  # by the file's hash
        self._judged: set[ListedPhoto] = set()  # photos that were judged before this review began
        self._queue: list[ListedPhoto] = []
        self._members: dict[View, dict[ListedPhoto, None]] = {name: {} for name in get_args(View)}
        self.spot_checks: set[ListedPhoto] = set()
        self.publishable: set[ListedPhoto] = set()  # waiting photos that are marked `publish`
        self.reasons: list[str] = []

    def of(self, view: View) -> list[ListedPhoto]:
        """Return the photos of one list: in queue order, or newest first if they have verdicts."""
        members = self._members[view]
        return list(members if view in ("waiting", "all") else reversed(members))

    def counts(self) -> dict[View, int]:
        return {name: len(members) for name, members in self._members.items()}

    def repeats(self) -> int:
        """Return how many rows or files are hidden because another entry shows the same photo."""
        return len(self._queue) - len(self._members["all"])

    def update(self) -> None:
        captioner, members = self._captioner, self._members
        latest, changed = self._verdicts.latest(), next(self._changes)
        # While a large set is being captioned, sort again only after it has grown by 2%.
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
            self._arrange()
            self.reasons = sorted({photo.row.get("reason") or "" for photo in self._queue} - {""})
        if is_stale:
            members["all"] = {photo: None for photo in self._queue if photo.represents}
            waiting = members["waiting"] = {p: None for p in members["all"] if not p.view}
            self.publishable = {photo for photo in waiting if photo.row["decision"] == "publish"}

    def _arrange(self) -> None:
        """Sort the review queue by confidence, and mix in the randomly sampled photos."""
        blank, doubtful, sure, done = (list[ListedPhoto]() for _ in range(4))
        same_draft: dict[Hashable, list[ListedPhoto]] = defaultdict(list)
        for file_hash, rows in self._sharing.items():
            for row in rows:
                kind = file_hash, row in self._judged, *row.item.context.values()
                same_draft[kind].append(row)
        following = {rows[0]: rows for rows in same_draft.values()}
        for photo in following:
            if photo in self._judged:
                done.append(photo)
            elif photo.is_held_out:
                blank.append(photo)
            else:
                is_sure = photo.row.get("reason") in (None, REASONS[NEEDS_SPOT_CHECKS])
                (sure if is_sure else doubtful).append(photo)
        # Draw by the end of each file's hash, salted so that each model gets a different sample.
        salt = int(hashlib.sha256(self._captioner.model_id.encode()).hexdigest()[:12], 16)
        one_each = {photo.file_hash: photo for photo in reversed(sure)}  # one check per photo
        drawn = sorted(one_each, key=lambda file_hash: int(file_hash[-12:], 16) ^ salt)
        checks = [one_each[file_hash] for file_hash in drawn[: self._to_draw]]
        self.spot_checks = set(checks)

        by_certainty = attrgetter("certainty")
        queue = sorted(doubtful, key=by_certainty)
        for number, photo in enumerate(checks, 1):
            queue.insert(number * _SPOT_CHECK_EVERY - 1, photo)
        queue += sorted((p for p in sure if p not in self.spot_checks), key=by_certainty)

        mixed, taken = [], 0
        blank.sort(key=attrgetter("file_hash"))
        for number, photo in enumerate(blank, self._held_before):
            between = 2 if number < _TARGET_HELD_OUT else 9
            mixed += [*queue[taken : taken + between], photo]
            taken += between
        self._queue = [row for photo in mixed + queue[taken:] + done for row in following[photo]]

    def _place(self, rows: Sequence[ListedPhoto]) -> bool:
        """List a photo's rows by their verdicts. Return whether the queue needs rebuilding."""
        members, lines = self._members, self._verdicts.lines(rows[0].file_hash)
        # A caption that states a value, such as a brand, does not apply to rows with another one.
        stated = {
            name
            for line in lines
            for name in rows[0].subject.row
            if line.gives_caption and states(line.caption or "", (line.context or {}).get(name, ""))
        }
        first: dict[Hashable, ListedPhoto] = {}
        is_stale = False
        for photo in rows:
            own = [line for line in reversed(lines) if photo.applies(line)]
            last = max(own, key=lambda line: line.gives_caption, default=None)
            if photo.view:
                members[photo.view].pop(photo, None)
            photo.last, photo.view, photo.represents = last, _view_of(photo, last), []
            photo.judged_text = (last.caption or "").casefold() if last else ""
            values = map(photo.item.labels.get, stated)
            kind = (*photo.item.context.values(), last and last.id, *values)
            first.setdefault(kind, photo).represents.append(photo)
            is_stale |= bool(photo.represents) != (photo in members["all"])
            if photo.represents and photo.view:
                members[photo.view][photo] = None
                members["waiting"].pop(photo, None)
                self.publishable.discard(photo)
            elif photo.represents:
                is_stale |= photo not in members["waiting"]
        return is_stale


def _view_of(
    photo: ListedPhoto, line: Line | None
) -> Literal["skipped", "reviewed", "wrong"] | None:
    if not line or line.verdict == "right":
        return None
    if line.verdict == "wrong":
        return "wrong" if words(photo.row["caption"]) == words(line.caption or "") else None
    return "reviewed" if line.gives_caption else "skipped"
