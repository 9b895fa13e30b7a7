"""CPU seconds of every command and of the Python API, on a small input and a tenfold one.

The model is the toy that learns synthetic scenes, so the time is showtell's and not a network's.
Each command runs once, in the order in which a team might use them. CPU seconds include start-up
and child processes, and depend little on what else the machine is doing.
"""

import resource
import sys
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from subprocess import PIPE, Popen, run

import requests

from benchmarks import rounds
from benchmarks.programs import SHOWTELL
from captions.synthetic import write_scenes

SIZES = (200, 2000)  # photos to train on, and as many new ones to caption

# Every size trains for the same number of steps, and the gate lets that short training pass.
_TOY = (
    "--data known --config synthetic --set train.epochs=100 --set train.max_steps=200 "
    "--set train.validate_every=100 --set gate.min_bleu4=0"
)


def measure(scratch: Path) -> dict[str, list[float]]:
    """For each command, its CPU seconds at each of SIZES."""
    seconds: dict[str, list[float]] = {}
    for size in SIZES:
        for name, work in _steps(scratch / f"commands-{size}", size):
            before = _used_by_children()
            work()
            seconds.setdefault(name, []).append(_used_by_children() - before)
    return seconds


def _steps(folder: Path, size: int) -> Iterator[tuple[str, Callable[[], object]]]:
    """What lies between two steps prepares the second, and is not timed."""

    def showtell(line: str) -> Callable[[], str]:
        return partial(_call, folder, SHOWTELL, *line.split())

    def python(code: str) -> Callable[[], str]:
        return partial(_call, folder, sys.executable, "-c", f"import showtell; {code}")

    write_scenes(folder / "known", size)
    write_scenes(folder / "new", size, start=size)
    photos = sorted(folder.glob("new/*.jpg"))
    rows = [{"image": f"new/{photo.name}", "title": ""} for photo in photos]
    rounds.write(folder / "new.csv", rows, ["image", "title"])

    yield "--help", showtell("--help")
    yield "check", showtell("check known")
    yield "config", showtell(f"config {_TOY}")
    # The first model publishes nothing, so that every photo needs review after the rollback.
    yield "run, first", showtell(f"run {_TOY} --set confidence.precision=0.999")
    yield "run, new precision", showtell(f"run {_TOY} --set confidence.precision=0.5")
    yield "run, unchanged", showtell(f"run {_TOY}")
    yield "caption FOLDER", showtell("caption new")
    yield "caption FOLDER, remembered", showtell("caption new --output results.json")
    yield "caption TABLE, remembered", showtell("caption new.csv --output captions.xlsx")
    yield "caption --into, remembered", showtell("caption new.csv --into title --output into.csv")
    yield "score", showtell("score results.json --references new")
    yield "evaluate", showtell("evaluate --data known")
    yield "backfill", showtell("backfill new backfilled")
    yield "backfill, unchanged", showtell("backfill new backfilled")
    yield "serve", partial(_serve, folder, photos)
    yield "Python: caption", python("showtell.load_model().caption('new')")
    yield "Python: score", python("showtell.score('results.json', 'new')")
    yield "caption --format xmp, remembered", showtell("caption new --format xmp --all")
    yield "rollback", showtell("rollback")
    yield "review --export", showtell("review new.csv --export queue.csv")
    queue = [row | {"verdict": "right"} for row in rounds.read(folder / "queue.csv")]
    rounds.write(folder / "queue.csv", queue, list(queue[0]))
    yield "review --import", showtell("review --import queue.csv")
    yield "caption FOLDER, with verdicts", showtell("caption new")
    for command in ("status", "history", "compare", "report", "prune"):
        yield command, showtell(command)


def _call(folder: Path, *command: str | Path) -> str:
    done = run(command, cwd=folder, capture_output=True, text=True, check=False)
    if done.returncode:
        raise RuntimeError(f"{command} ended with {done.returncode}: {done.stderr}")
    return done.stdout


def _serve(folder: Path, photos: list[Path]) -> None:
    """Start the server, send it one photo after another, and stop it."""
    command = [str(SHOWTELL), "serve", "--port=0"]
    with (
        (folder / "serve.log").open("w") as log,
        Popen(command, cwd=folder, stdout=PIPE, stderr=log, text=True) as server,
    ):
        try:
            assert server.stdout
            url = next(line for line in server.stdout if line.startswith("Serving")).split()[4]
            with requests.Session() as session:
                session.trust_env = False  # no proxy
                for photo in photos:
                    session.post(f"{url}/caption", photo.read_bytes()).raise_for_status()
        finally:
            server.terminate()


def _used_by_children() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime
