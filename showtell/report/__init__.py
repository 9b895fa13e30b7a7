"""Build a run's report: one HTML file that opens offline. This needs no TensorFlow."""

import re
import shlex
from contextlib import suppress
from functools import partial
from html import escape, unescape
from pathlib import Path

from captions import progress
from captions.errors import InputError
from captions.storage import atomic
from pipeline.home.folder import Home
from pipeline.home.metadata import Metadata
from showtell import pages
from showtell.report import content, outcome
from trainer.confidence.reasons import explain


def last_run(home: Home) -> str:
    ended = [run.id for run in Metadata(home).runs() if run.result]
    if not ended:
        raise InputError(f"No run has ended in {home.path} yet.")
    return ended[-1]


def write(home: Home, run_id: str) -> Path:
    """Write a run's report and return its path. If the run was pruned, keep its existing report."""
    metadata = Metadata(home)
    run, path = metadata.run(run_id), home.report(run_id)
    if run.result is None:
        raise InputError(f"The run {run_id} is still going, or was killed, so it has no report.")
    try:
        details = content.details(run, metadata.steps(run_id)) if run.finished else None
    except (FileNotFoundError, ValueError, InputError):
        if path.exists():
            progress.say(
                f"The artifacts of {run_id} were pruned or damaged, so its report is not rebuilt."
            )
            return _save(path, path.read_text(encoding="utf-8", errors="replace"), home)
        details = None
    runs, intervals = metadata.runs(), details["intervals"] if details else {}
    html = pages.render(
        "report.html",
        run=run,
        result=run.result,
        details=details,
        judged=outcome.summary(home, run, runs, intervals) if run.finished else None,
        explain=partial(explain, home=home.path),
        settings=content.settings(run),
        history=content.history(runs, run),
    )
    return _save(path, html, home)


def _save(path: Path, page: str, home: Home) -> Path:
    """Write the page, updating `--home` in its commands in case the home has been moved."""

    def moved(command: re.Match[str]) -> str:
        with suppress(ValueError, IndexError):  # the command has no --home
            words = shlex.split(unescape(command[0]))
            if (old := words[words.index("--home") + 1]) != str(home.path) and old.startswith("/"):
                inside = re.compile(rf"^{re.escape(old)}(?=/|$)")
                return escape(shlex.join(inside.sub(lambda _: str(home.path), w) for w in words))
        return command[0]

    data = re.sub(r"(?<=<code>)showtell [^<]*", moved, page).encode(errors="backslashreplace")
    atomic.write_if_changed(path, data)
    return path
