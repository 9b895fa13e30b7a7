"""Keep Prometheus metrics, and log each request as JSON, without photos or access tokens."""

import json
import os
import queue
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime, timezone
from typing import Any

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector
from starlette.types import ASGIApp, Message, Receive, Scope, Send

_SECONDS = (0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 20, 40, 80)
_LINES_WAITING = 10_000


class Monitor:
    def __init__(self) -> None:
        # A thread writes the log, so a stalled reader loses log lines but never blocks a request.
        self._lines: queue.Queue[bytes] = queue.Queue(_LINES_WAITING)
        self._writer = threading.Thread(target=self._write, args=(os.dup(2),), daemon=True)
        self._writer.start()
        self.registry = CollectorRegistry()
        ProcessCollector(registry=self.registry)
        ours: dict[str, Any] = {"namespace": "showtell", "registry": self.registry}
        self._requests = Counter("requests", "Requests answered.", ["route", "status"], **ours)
        self._seconds = Histogram(
            "request_seconds", "Time to answer.", ["route"], buckets=_SECONDS, **ours
        )
        self._batches = Histogram(
            "batch_photos", "Photos that shared a batch.", buckets=(1, 2, 4, 8, 16), **ours
        )
        self._photos = Counter(
            "photos", "Photos, by publish, review or error.", ["decision"], **ours
        )
        self._lost = Counter("log_lines_lost", "Log lines dropped unread.", **ours)
        self.queue_bytes = Gauge("queue_bytes", "Bytes of unanswered requests.", **ours)
        self.queue_photos = Gauge("queue_photos", "Photos waiting for the model.", **ours)
        self.version = Gauge("model_version", "The version being served; 0 while loading.", **ours)
        for decision in ("publish", "review", "error"):
            self._photos.labels(decision)

    def batch(self, rows: Sequence[dict[str, Any]]) -> None:
        self._batches.observe(len(rows))
        for row in rows:
            self._photos.labels(row.get("decision", "error")).inc()

    def observed(self, app: ASGIApp) -> ASGIApp:
        """Wrap an ASGI app to count and log each request, with any fields in `scope["logged"]`."""

        async def answer(scope: Scope, receive: Receive, send: Send) -> None:
            began, status = time.monotonic(), 500

            async def note_status(message: Message) -> None:
                nonlocal status
                status = message.get("status", status)
                await send(message)

            try:
                await app(scope, receive, note_status)
            finally:
                self._report(scope, status, time.monotonic() - began)

        return answer

    def close(self) -> None:
        with suppress(queue.Full):
            self._lines.put_nowait(b"")
        self._writer.join(1)

    def _report(self, scope: Scope, status: int, seconds: float) -> None:
        # Label by the handler's name, because a caller can put anything in the path.
        route = getattr(scope.get("endpoint"), "__name__", "other")
        self._requests.labels(route, status).inc()
        self._seconds.labels(route).observe(seconds)
        entry = {
            "time": datetime.now(timezone.utc).isoformat(timespec="milliseconds"),
            "client": (scope.get("client") or [None])[0],
            "method": scope["method"][:10],
            "route": route,
            "status": status,
            "seconds": round(seconds, 4),
        }
        try:
            self._lines.put_nowait(json.dumps(entry | scope.get("logged", {})).encode() + b"\n")
        except queue.Full:
            self._lost.inc()

    def _write(self, descriptor: int) -> None:
        with open(descriptor, "wb", buffering=0) as stream, suppress(OSError):
            while line := self._lines.get():
                stream.write(line)
