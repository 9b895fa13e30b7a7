"""What the command line shows, kept apart from what the libraries print."""

import json
import logging
import os
import sys
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, TextIO

from captions import progress

SECONDS_BETWEEN_LINES = 30  # of progress, when nobody has a terminal to redraw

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


class _Display(logging.Handler):
    """Draws the `showtell` logger's sentences and progress bars."""

    def __init__(self, stream: TextIO) -> None:
        super().__init__()
        self._stream = stream
        self._bars: Any = None
        self._tasks: dict[str, Any] = {}
        self._last_line = time.monotonic()

    def emit(self, record: logging.LogRecord) -> None:
        with suppress(OSError):  # a closed pipe must not fail the work
            if not hasattr(record, "bar"):
                prefix = "Warning: " if record.levelno >= logging.WARNING else ""
                self._print(prefix + record.getMessage())
            elif self._stream.isatty():
                self._draw(*record.bar)
            elif time.monotonic() - self._last_line > SECONDS_BETWEEN_LINES:
                self._print(record.getMessage())

    def _print(self, line: str) -> None:
        self._last_line = time.monotonic()
        if self._bars:
            self._bars.console.out(plain(line), highlight=False)
        else:
            print(plain(line), file=self._stream, flush=True)

    def _draw(self, label: str, done: int, total: int) -> None:
        from rich import console, markup
        from rich.progress import Progress

        if self._bars is None:
            self._bars = Progress(
                console=console.Console(file=self._stream),
                transient=True,
                redirect_stdout=False,
                redirect_stderr=False,
            )
            self._bars.start()
        if label not in self._tasks:
            self._tasks[label] = self._bars.add_task(markup.escape(label))
        self._bars.update(self._tasks[label], completed=done, total=total)
        if done >= total:
            self._bars.remove_task(self._tasks.pop(label))
        if not self._tasks:
            self.close()

    def close(self) -> None:
        if self._bars:
            self._bars.stop()
        self._bars = None


@contextmanager
def showing_progress() -> Iterator[None]:
    """Send progress to standard error as it is now, whatever `noise_to` does to it later."""
    with open(os.dup(2), "w", errors="backslashreplace") as stream:
        display = _Display(stream)
        progress.logger.setLevel(logging.DEBUG)
        progress.logger.propagate = False
        progress.logger.addHandler(display)
        try:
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
