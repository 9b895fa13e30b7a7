"""Limit the memory that unanswered requests hold. Only the event loop may use this module."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

SLOW_UPLOAD = 2  # seconds after which an upload may be dropped to make room for another
_OVERHEAD_BYTES = 50_000  # of a request and its connection


@dataclass(eq=False)
class Reservation:
    uploading_since: float | None = None
    size: int = 0


class Memory:
    """Limits the memory of open requests, counting bytes received and not the declared size."""

    def __init__(self, most_bytes: int, busy: Callable[[], Exception]) -> None:
        self._most_bytes, self._busy = most_bytes, busy
        self._claims: dict[Reservation, None] = {}  # oldest first
        self.used = 0

    @contextmanager
    def claim(self) -> Iterator[Reservation]:
        claim = Reservation()
        self._claims[claim] = None
        try:
            self.grow(claim, 0, _OVERHEAD_BYTES)
            yield claim
        finally:
            self._release(claim)

    def grow(self, claim: Reservation, expected: int, arrived: int) -> None:
        """Reserve memory for `arrived` bytes of a request. Raise if `expected` more won't fit."""
        if claim not in self._claims:  # it was dropped as a slow upload
            raise self._busy()
        lacking = self.used + arrived + expected - self._most_bytes
        if lacking > 0:
            began = time.monotonic() - SLOW_UPLOAD
            others = [each for each in self._claims if each is not claim]
            slow = [c for c in others if c.uploading_since and c.uploading_since <= began]
            # A request is always admitted if no others would remain.
            if lacking > sum(each.size for each in slow) and len(slow) < len(others):
                raise self._busy()
            for other in slow:
                if self.used + arrived > self._most_bytes:
                    self._release(other)
        claim.size += arrived
        self.used += arrived

    def _release(self, claim: Reservation) -> None:
        self._claims.pop(claim, None)
        self.used, claim.size = self.used - claim.size, 0
