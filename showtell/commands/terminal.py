"""What the command line shows, kept apart from what the libraries print."""

import json
import logging
import os
import sys
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TextIO

from captions import periodic, progress

SECONDS_BETWEEN_LINES = 20  # of progress, when nobody has a terminal to redraw
_SECONDS_BETWEEN_TICKS = 0.5

# The C0 and C1 controls but tab and newline: a caption or file name must not steer the terminal.
_CONTROLS = {code: "\ufffd" for code in (*range(32), *range(127, 160)) if code not in (9, 10)}


def plain(text: object) -> str:
    return str(text).translate(_CONTROLS)


def show(*lines: object) -> None:
    for line in lines:
        print(plain(line), flush=True)


def show_json(value: Any) -> None:
    print(json.dumps(value, indent=1), flush=True)


def show_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """A table that is aligned on a screen, and is Markdown when pasted."""
    cells = [[" ".join(str(c).split()).replace("|", r"\|") for c in row] for row in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    cells.insert(1, ["-" * width for width in widths])
    show(*(f"| {' | '.join(map(str.ljust, row, widths))} |" for row in cells))


@dataclass
class _Bar:
    label: str
    began: float
    first: int  # done when it began, as in a resumed phase
    done: int
    total: int | None  # None for work that has no count
    moved: float = 0.0  # when `done` last rose

    def describe(self, now: float) -> str:
        count = "working" if self.total is None else f"{self.done:,} of {self.total:,}"
        if self.total is None or self.done == self.first:
            return f"{count}, {_duration(now - self.began)} so far"
        each = (self.moved - self.began) / (self.done - self.first)
        left = each * (self.total - self.done) - min(now - self.moved, each)
        return f"{count}, about {_duration(left)} left"


def _duration(seconds: float) -> str:
    return f"{max(1, round(seconds))} s" if seconds < 100 else f"{round(seconds / 60):,} min"


class _Display(logging.Handler):
    """Draws the `showtell` logger's sentences and progress bars."""

    def __init__(self, stream: TextIO) -> None:
        super().__init__()
        self._stream = stream
        self._bars: dict[str, _Bar] = {}
        self._drawn: Any = None
        self._tasks: dict[str, Any] = {}
        self._last_line = time.monotonic()

    def emit(self, record: logging.LogRecord) -> None:
        with suppress(OSError):  # a closed pipe must not fail the work
            if hasattr(record, "bar"):
                self._move(*record.bar)
            else:
                prefix = "Warning: " if record.levelno >= logging.WARNING else ""
                self._print(prefix + record.getMessage())

    def tick(self) -> None:
        """Called by a timer, so that a long step never looks like a hang."""
        assert self.lock is not None
        with self.lock, suppress(OSError):
            now = time.monotonic()
            if self._stream.isatty():
                self._draw()
            elif self._bars and now - self._last_line > SECONDS_BETWEEN_LINES:
                bar = next(reversed(self._bars.values()))
                self._print(f"{bar.label}: {bar.describe(now)}")

    def _move(self, label: str, done: int, total: int | None) -> None:
        now, is_new = time.monotonic(), label not in self._bars
        bar = self._bars.setdefault(label, _Bar(label, now, done, done, total))
        if done > bar.done:
            bar.done, bar.moved = done, now
        ended = total is not None and done >= total
        while ended and label in self._bars:  # and any that an error left open inside it
            self._bars.popitem()
        if self._stream.isatty() and (is_new or ended):
            self._draw()

    def _print(self, line: str) -> None:
        self._last_line = time.monotonic()
        if self._drawn:
            self._drawn.console.out(plain(line), highlight=False)
        else:
            print(plain(line), file=self._stream, flush=True)

    def _draw(self) -> None:
        if not self._bars:
            self.close()
            return
        from rich import console, markup
        from rich.progress import BarColumn, Progress

        if self._drawn is None:
            self._drawn = Progress(
                "{task.description}",
                BarColumn(),
                "{task.fields[state]}",
                console=console.Console(file=self._stream),
                transient=True,
                refresh_per_second=2,
                redirect_stdout=False,
                redirect_stderr=False,
            )
            self._drawn.start()
        for label in self._tasks.keys() - self._bars.keys():
            self._drawn.remove_task(self._tasks.pop(label))
        for label, bar in self._bars.items():
            shown = {"completed": bar.done, "state": bar.describe(time.monotonic())}
            if label not in self._tasks:
                self._tasks[label] = self._drawn.add_task(
                    markup.escape(label), total=bar.total, **shown
                )
            self._drawn.update(self._tasks[label], **shown)

    def close(self) -> None:
        if self._drawn:
            self._drawn.stop()
        self._drawn, self._tasks = None, {}


@contextmanager
def showing_progress() -> Iterator[None]:
    """Send progress to standard error as it is now, whatever `noise_to` does to it later."""
    with open(os.dup(2), "w", errors="backslashreplace") as stream:
        display = _Display(stream)
        progress.logger.setLevel(logging.DEBUG)
        progress.logger.propagate = False
        progress.logger.addHandler(display)
        try:
            with periodic.every(_SECONDS_BETWEEN_TICKS, display.tick):
                yield
        finally:
            progress.logger.removeHandler(display)
            progress.logger.propagate = True
            display.close()


@contextmanager
def noise_to(log: Path | None = None) -> Iterator[None]:
    """Send standard output and error to `log`, or to nowhere.

    This swaps the descriptors themselves, since most of the noise comes from C++ and from workers.
    """
    if log:
        log.parent.mkdir(parents=True, exist_ok=True)
    with ExitStack() as stack:
        file = stack.enter_context(open(log or os.devnull, "ab", buffering=0))
        copy = logging.StreamHandler(sys.stderr)
        copy.setLevel(logging.INFO)
        copy.setFormatter(logging.Formatter("%(asctime)s showtell: %(message)s"))
        _flush()
        for descriptor in (1, 2):
            original = os.dup(descriptor)
            stack.callback(os.close, original)
            stack.callback(os.dup2, original, descriptor)
            os.dup2(file.fileno(), descriptor)
        stack.callback(_flush)
        progress.logger.addHandler(copy)
        stack.callback(progress.logger.removeHandler, copy)
        yield


def _flush() -> None:
    for stream in (sys.stdout, sys.stderr):
        with suppress(OSError):
            stream.flush()
