"""Print results and progress to the terminal, and keep the libraries' own output off it."""

import json
import logging
import math
import os
import sys
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, TextIO

import click

from captions import periodic, progress

if TYPE_CHECKING:
    from rich.progress import Progress, Task

JSON = "showtell.json"  # the key in click's context that says whether `--json` was given
SECONDS_BETWEEN_LINES = 20  # between progress lines, when the output is not a terminal
_SECONDS_BETWEEN_TICKS = 0.5
_SCORE_NAMES = {f"bleu{order}": f"BLEU-{order}" for order in (1, 2, 3, 4)}
_SCORE_NAMES |= {"rouge_l": "ROUGE-L", "cider": "CIDEr", "meteor": "METEOR"}

# Replace control characters (but not tab or newline), so a caption cannot send terminal escapes.
_CONTROLS = {code: "\ufffd" for code in (*range(32), *range(127, 160)) if code not in (9, 10)}


def plain(text: object) -> str:
    return str(text).translate(_CONTROLS)


def show(*lines: object) -> None:
    for line in lines:
        print(plain(line), flush=True)


def show_json(value: Any) -> None:
    print(json.dumps(value, indent=1), flush=True)


def wants_json() -> bool:
    return click.get_current_context().meta[JSON]


def answer(value: Any, *lines: object) -> None:
    """Print a command's result: `value` as JSON if `--json` was given, and otherwise `lines`."""
    if wants_json():
        show_json(value)
    else:
        show(*lines)


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> list[str]:
    cells = [[" ".join(str(c).split()).replace("|", r"\|") for c in row] for row in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    cells.insert(1, ["-" * width for width in widths])
    return [f"| {' | '.join(map(str.ljust, row, widths))} |" for row in cells]


def show_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    show(*table(header, rows))


def score_tables(by_split: dict[str, dict[str, Any]]) -> Iterator[str]:
    names = [name for name in _SCORE_NAMES if all(name in each for each in by_split.values())]
    rows = [
        [split, f"{scores['images']:,}", *(f"{scores[name]:.2f}" for name in names)]
        for split, scores in by_split.items()
    ]
    yield from table(["split", "photos", *(_SCORE_NAMES[name] for name in names)], rows)
    if facts := [
        [split, column, *(f"{share:.1%}" for share in shares.values())]
        for split, scores in by_split.items()
        for column, shares in scores.get("facts", {}).items()
    ]:
        yield from ["", *table(["split", "fact", "right", "wrong", "missing"], facts)]


def answer_with_scores(scores: dict[str, Any]) -> None:
    confusions = [
        "{column}: wrote {stated} in place of {true}, in {photos:,} of the photos, such as ".format(
            **each
        )
        + ", ".join(each["examples"])
        for each in scores.get("confusions", [])
    ]
    by_row = {scores["split"]: scores}
    if served := scores.get("served"):
        by_row[f"{served['split']}, served version {served['version']}"] = served
    gains = [
        "Gain in {} over the served model: {:+.1f} (95% interval {:+.1f} to {:+.1f}).".format(
            _SCORE_NAMES[name], each["gain"], *each["interval"]
        )
        for name, each in scores.get("against_served", {}).items()
    ]
    answer(
        scores,
        *score_tables(by_row),
        *gains,
        *confusions,
        f"Metric signature: {scores['signature']}",
    )


class _Display(logging.Handler):
    """A log handler that prints showtell's messages, and draws its progress with rich's bars."""

    def __init__(self, stream: TextIO) -> None:
        super().__init__()
        self._stream = stream
        self._bars: Progress | None = None  # None between bars, so that other output can print
        self._last_line = time.monotonic()

    def emit(self, record: logging.LogRecord) -> None:
        with suppress(OSError):  # a closed pipe must not fail the work
            if hasattr(record, "bar"):
                self._move(*record.bar)
            else:
                prefix = "Warning: " if record.levelno >= logging.WARNING else ""
                self._print(prefix + record.getMessage())

    def tick(self) -> None:
        """Print progress now and then in a log or pipe, so a long step does not look hung."""
        assert self.lock is not None
        with self.lock, suppress(OSError):
            is_due = time.monotonic() - self._last_line > SECONDS_BETWEEN_LINES
            if self._bars and is_due and not self._stream.isatty():
                self._print(_progress_line(self._bars.tasks[-1]))

    def _move(self, label: str, done: int, total: int | None) -> None:
        tasks = self._bars.tasks if self._bars else []
        task = next((each for each in tasks if each.description == label), None)
        has_ended = total is not None and done >= total
        if task is None and not has_ended:
            self._bars = self._bars or _start_bars(self._stream)
            # rich measures speed between calls to `advance`, so call it once at the start.
            self._bars.advance(self._bars.add_task(label, total=total, completed=done - 1))
        elif task and self._bars and has_ended:
            for ended in tasks[tasks.index(task) :]:  # also remove inner bars left by an error
                self._bars.remove_task(ended.id)
            if not self._bars.tasks:
                self.close()
        elif task and self._bars:
            self._bars.update(task.id, completed=max(done, task.completed))

    def _print(self, line: str) -> None:
        self._last_line = time.monotonic()
        if self._bars and self._stream.isatty():
            self._bars.console.out(plain(line), highlight=False)
        else:
            print(plain(line), file=self._stream, flush=True)

    def close(self) -> None:
        if self._bars:
            self._bars.stop()
        self._bars = None


def _start_bars(stream: TextIO) -> "Progress":
    """Start rich's progress bars. Outside a terminal, they only track counts and times."""
    from rich.console import Console
    from rich.progress import BarColumn, Progress, ProgressColumn

    class ProgressText(ProgressColumn):
        def render(self, task: "Task") -> str:
            return _progress_line(task)

    bars = Progress(
        BarColumn(),
        ProgressText(),
        console=Console(file=stream, markup=False),
        disable=not stream.isatty(),
        transient=True,
        refresh_per_second=2,
        speed_estimate_period=math.inf,  # a count may move only once in minutes
        redirect_stdout=False,
        redirect_stderr=False,
        get_time=time.monotonic,
    )
    bars.start()
    return bars


def _progress_line(task: "Task") -> str:
    count = "working" if task.total is None else f"{task.completed:,} of {task.total:,}"
    if task.time_remaining is None:
        return f"{task.description}: {count}, {_duration(task.elapsed or 0)} so far"
    return f"{task.description}: {count}, about {_duration(task.time_remaining)} left"


def _duration(seconds: float) -> str:
    return f"{max(1, round(seconds))} s" if seconds < 100 else f"{round(seconds / 60):,} min"


@contextmanager
def showing_progress() -> Iterator[None]:
    """Show progress on the current standard error, even after `redirect_output` redirects it."""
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
def redirect_output(log: Path | None = None) -> Iterator[None]:
    """Redirect standard output and error to `log`, or discard them if there is no log.

    This replaces the file descriptors, because most library output comes from C++ and workers.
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
