"""Which photos the page shows next, and what a person's choice becomes."""

import heapq
import threading
from typing import Any, Literal

from captions.errors import InputError
from captions.verdicts import Line, Verdicts, words
from showtell.review.captioner import Captioner, Photo, printable

View = Literal["waiting", "skipped", "reviewed"]

SHOWN = 6  # the photo under review, and those that come next
PROBLEMS_SHOWN = 100


class Worklist:
    def __init__(self, captioner: Captioner, verdicts: Verdicts) -> None:
        self._captioner, self._verdicts = captioner, verdicts
        self._lock = threading.Lock()
        verdicts.latest()  # reports damaged lines before anyone opens the page

    def find(self, file_hash: str) -> Photo:
        if photo := self._captioner.photos.get(file_hash):
            return photo
        raise InputError("That photo is not among those under review, or is not captioned yet.")

    def state(self, view: View, start: int, first: str | None) -> dict[str, Any]:
        """Counts, and a few photos of a view. The photo `first` leads, whatever its view."""
        captioner = self._captioner
        done = captioner.done  # before the photos, which then hold all that it counts
        photos, unreadable = captioner.photos.copy(), captioner.unreadable.copy()
        with self._lock:
            latest = self._verdicts.latest()
            waiting = [photo for key, photo in photos.items() if key not in latest]
            views: dict[View, list[Photo]] = {"waiting": waiting, "skipped": [], "reviewed": []}
            for key in reversed(latest):
                if key in photos:
                    views["reviewed" if latest[key].gives_caption else "skipped"].append(
                        photos[key]
                    )
            listed = views[view]
            start = max(0, min(start, len(listed) - 1))
            if view == "waiting":
                listed = heapq.nsmallest(start + SHOWN, listed, key=lambda photo: photo.certainty)
            shown = listed[start : start + SHOWN]
            if first in photos:
                shown = [photos[first], *(p for p in shown if p.file_hash != first)][:SHOWN]
            described = [self._described(photo) for photo in shown]
            problems = list(map(printable, self._verdicts.damaged))
        problems += [f"{printable(path)}: {why}" for path, why in unreadable.items()]
        return {
            "files": captioner.total,
            "captioned": done,
            "copies": max(0, done - len(unreadable) - len(photos)),
            "counts": {name: len(members) for name, members in views.items()},
            "publishable": sum(photo.certainty[0] for photo in waiting),
            "problems": {"count": len(problems), "first": problems[:PROBLEMS_SHOWN]},
            "start": start,
            "photos": described,
        }

    def record(self, line: Line, seen: str | None) -> None:
        data = None
        if line.gives_caption:
            photo, caption = self.find(line.file_hash), " ".join((line.caption or "").split())
            data, changes = photo.read(), {"name": photo.name, "caption": caption}
            # Typing out one of the model's other captions does not make it a person's.
            for row in (photo.row, *(photo.alternatives or ())):
                if line.verdict == "edit" and words(row["caption"]) == words(caption):
                    changes |= {"model_caption": row["caption"], "confidence": row["confidence"]}
            line = line.model_copy(update=changes)
        with self._lock:
            self._verdicts.add(line, data, seen)

    def _described(self, photo: Photo) -> dict[str, Any]:
        verdict = self._verdicts.of(photo.file_hash)
        return {
            **photo.row,
            "file_hash": photo.file_hash,
            "name": photo.name,
            "path": printable(photo.path),
            "model_id": self._captioner.model_id,
            "alternatives": photo.alternatives,
            "verdict": verdict and {k: v for k, v in vars(verdict).items() if k != "path"},
        }
