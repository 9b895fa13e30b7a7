"""Queue the server's requests, and caption them in batches on one thread.

A batch is whatever is waiting when the previous one ends, so a single request is never delayed.
"""

import math
import threading
import time
from collections import deque
from concurrent.futures import Future
from dataclasses import dataclass, field

from starlette.exceptions import HTTPException

from captions.photos import thumbnails
from showtell.inference.captioning import BATCH_PHOTOS, Loop
from showtell.inference.items import Item
from showtell.inference.people import VerdictApplier
from showtell.server.monitoring import Monitor
from trainer.captioners.kinds import LazyCaptioner
from trainer.request import SAMPLE, Options, Row

THUMBNAIL, _THUMBNAIL_SIDE = "thumbnail", 480
LONGEST_WAIT = 30  # refuse a request if this many seconds of work are ahead of it
_BATCH_BEAMS = 64  # the most beams in one batch, since each beam has its own cache
_NEWEST_WEIGHT = 0.2  # the newest batch's weight in the moving average of seconds per photo


@dataclass(eq=False)
class Submission:
    model: LazyCaptioner
    options: Options
    photos: list[Item]
    stops_at_error: bool = False
    wants_thumbnails: bool = False  # for a page whose browser cannot show the photo itself
    taken: int = 0
    rows: list[Row] = field(default_factory=list)
    result: "Future[list[Row]]" = field(default_factory=Future)

    @property
    def batch_photos(self) -> int:
        if self.options.signature == SAMPLE:  # an older model's samples depend on its batch
            return 1
        beams = max(self.options.beam_size or 1, self.options.n_best or 1)
        return min(BATCH_PHOTOS, _BATCH_BEAMS // beams)


class Batcher:
    def __init__(self, monitor: Monitor, people: VerdictApplier) -> None:
        self._monitor, self._people = monitor, people
        people.stops_if_full = False  # a run that fills the disk must not take the server down
        self._jobs: deque[Submission] = deque()
        self._changed = threading.Condition()
        self._seconds_each: float | None = None
        self._closed = False
        monitor.queue_photos.set_function(self._waiting)
        self._thread = threading.Thread(target=self._work, daemon=True)
        self._thread.start()

    @property
    def is_alive(self) -> bool:
        return self._thread.is_alive()

    def submit(self, job: Submission) -> "Future[list[Row]]":
        self.require_short_wait()
        job.result.set_running_or_notify_cancel()
        with self._changed:
            self._jobs.append(job)
            self._changed.notify()
        return job.result

    def close(self) -> None:
        with self._changed:
            self._closed = True
            self._changed.notify()
        self._thread.join()

    def _waiting(self) -> int:
        with self._changed:
            return sum(len(job.photos) - job.taken for job in self._jobs)

    def _wait(self) -> float:
        """Estimate a new request's wait in seconds, given that queued requests take turns."""
        return len(self._jobs) * (self._seconds_each or 1.0)

    def require_short_wait(self) -> None:
        if self._wait() > LONGEST_WAIT and len(self._jobs) >= BATCH_PHOTOS:
            raise self.busy()

    def busy(self) -> HTTPException:
        seconds = max(math.ceil(min(self._wait(), LONGEST_WAIT) / 2), 1)
        return HTTPException(
            503, f"The server is busy. Try again in {seconds} s.", {"Retry-After": str(seconds)}
        )

    def _work(self) -> None:
        while batch := self._take():
            self._run(batch)
            del batch  # free the photos, and any replaced model, while the server is idle

    def _take(self) -> list[tuple[Submission, Item]]:
        """Take a photo from each request in turn, to batch those with equal model and options."""
        batch: list[tuple[Submission, Item]] = []
        with self._changed:
            self._changed.wait_for(lambda: self._jobs or self._closed)
            while self._jobs:
                job = self._jobs[0]
                first = batch[0][0] if batch else job
                is_alike = job.model is first.model and job.options == first.options
                if not is_alike or len(batch) == first.batch_photos:
                    break
                self._jobs.popleft()
                batch.append((job, job.photos[job.taken]))
                job.taken += 1
                if job.taken < len(job.photos):
                    self._jobs.append(job)
        return batch

    def _run(self, batch: list[tuple[Submission, Item]]) -> None:
        began, jobs = time.monotonic(), dict.fromkeys(job for job, _ in batch)
        loop, rows = Loop(batch[0][0].model, self._people), []
        try:
            drafts = loop.drafts((item for _, item in batch), batch[0][0].options)
            for (job, _), draft in zip(batch, drafts, strict=True):
                rows.append(loop.final(draft))
                if job.wants_thumbnails and draft.photo:
                    rows[-1][THUMBNAIL] = thumbnails.in_base64(draft.photo, _THUMBNAIL_SIDE)
        except Exception as error:  # fail these requests, and keep the server running
            for job in jobs:
                self._end(job).set_exception(error)
            return
        each = (time.monotonic() - began) / len(batch)
        before = self._seconds_each or each
        self._seconds_each = before + _NEWEST_WEIGHT * (each - before)
        self._monitor.batch(rows)
        for (job, _), row in zip(batch, rows, strict=True):
            job.rows.append(row)
        for job in jobs:
            has_failed = job.stops_at_error and any("error" in row for row in job.rows)
            if has_failed or len(job.rows) == len(job.photos):
                self._end(job).set_result(job.rows)

    def _end(self, job: Submission) -> "Future[list[Row]]":
        if job.taken < len(job.photos):
            with self._changed:
                self._jobs.remove(job)
        return job.result
