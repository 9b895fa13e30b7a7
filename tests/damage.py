"""Damages the files of a home, and checks that the next run heals it."""

import io
import json
import logging
import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from typing import Any

from captions import progress
from captions.evidence import verdicts
from captions.synthetic import draw_scene
from pipeline.home.folder import Home
from pipeline.home.metadata import Metadata
from showtell import cli
from trainer.captioners.served import ServedModel

# What a run's result does not depend on. Any other kind must be noticed, or the check fails.
NEVER_TRUSTED = re.compile(
    r"lock|skipped\.json|metadata\.sqlite\.damaged|runs/.*|(.*/)?tensorboard/.*"
)
# Damaged apart from the rest: what a run falls back on, and what other damage would hide from it.
_LATER_ROUNDS = [
    re.compile(
        r"serving-backup/.*|.*\.copy|metadata\.sqlite\.gz|artifacts/(Trainer|Calibrator|Evaluator)/.*"
    ),
    re.compile(r"features/.*/manifest\.json"),
]
_ONE_RUN_KEPT = ["--set=retention.automatic=true", "--set=retention.runs=1"]


class Broken(Exception):
    """A check found what it looks for."""


def require(condition: object, what: str) -> None:
    if not condition:
        raise Broken(what)


def _truncate(path: Path) -> None:
    os.truncate(path, path.stat().st_size // 2)


def _flip(path: Path) -> None:
    """One bit, as a failing disk would: the size and the time stay."""
    status = path.stat()
    with path.open("r+b") as file:
        if byte := os.pread(file.fileno(), 1, status.st_size // 2):
            os.pwrite(file.fileno(), bytes([byte[0] ^ 1]), status.st_size // 2)
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))


WAYS: dict[str, Callable[[Path], None]] = {
    "delete": Path.unlink,
    "truncate": _truncate,
    "flip": _flip,
}


def kinds(home: Path) -> dict[str, Path]:
    """The newest file of each kind: a path with its numbers and hashes left out."""
    files = [path for path in home.rglob("*") if path.is_file()]
    return {
        re.sub(r"[0-9a-f]{16,}|\d{8}-\d{6}-\w+|tfevents.*|(?<![a-z])\d+", "*", name): path
        for path in sorted(files, key=lambda path: path.stat().st_ctime_ns)
        if not (name := path.relative_to(home).as_posix()).startswith(f"{verdicts.FOLDER}/")
    }


def rounds(names: Iterable[str]) -> list[list[str]]:
    """Kinds that can be damaged together: never a file and its only copy."""
    ordered = sorted(names)
    later = [list(filter(pattern.fullmatch, ordered)) for pattern in _LATER_ROUNDS]
    return [[name for name in ordered if not any(name in group for group in later)], *later]


def spoil(paths: Iterable[Path], way: str) -> None:
    """Hard links are one file, and a second flip would undo the first."""
    paths = list(paths)
    for path in paths if way == "delete" else {p.stat().st_ino: p for p in paths}.values():
        WAYS[way](path)


def _content(path: Path) -> bytes | None:
    return path.read_bytes() if path.exists() else None


@contextmanager
def _listening() -> Iterator[io.StringIO]:
    handler = logging.StreamHandler(io.StringIO())
    progress.logger.addHandler(handler)
    try:
        yield handler.stream
    finally:
        progress.logger.removeHandler(handler)


class Trial:
    def __init__(self, home: Path, arguments: Sequence[str]) -> None:
        self._path, self._arguments = home, [*arguments, *_ONE_RUN_KEPT]
        self._intact = self._run()
        self._captions = self._caption()

    def outputs_one_at_a_time(self) -> Iterator[Path]:
        """In a run, one damaged file hides the rest of its step's and all that comes after it."""
        metadata = Metadata(Home(self._path))
        for step in metadata.steps(metadata.runs()[-1].id).values():
            for output, folder in step.outputs.items():
                for path in [path for path in folder.rglob("*") if path.is_file()]:
                    intact, kept = path.read_bytes(), path.with_name("kept")
                    path.rename(kept)
                    for way in WAYS:
                        path.write_bytes(intact)
                        WAYS[way](path)
                        is_noticed = str(path) in (step.damage(output) or "")
                        require(is_noticed == (_content(path) != intact), f"{way} of {path}")
                    kept.replace(path)
                    yield path

    def heals(self, names: Sequence[str], way: str) -> None:
        found = kinds(self._path)
        paths = {name: found[name] for name in names}
        sizes = {name: path.stat().st_size for name, path in paths.items()}
        spoil(paths.values(), way)
        damaged = {name: _content(path) for name, path in paths.items()}
        if len(names) == 1 and names[0].startswith(("checkpoints/", "predictions/")):
            # These are read only when their steps run.
            spoil([found["artifacts/Trainer/model_run/*/checkpoints.json"]], "delete")
        with _listening() as lines:
            result = self._run()
        for key in ("model_id", "blessed", "scores"):
            require(result[key] == self._intact[key], f"{way} of {names} changed the {key}")
        require(self._caption() == self._captions, f"{way} of {names} changed the captions")
        require(self._invoke("status")["ok"], f"after {way} of {names}, `status` fails")

        said = lines.getvalue()
        if any(name.startswith("artifacts/Trainer/") for name in names):
            require("so Trainer runs again" in said, f"no line tells of {way} of {names}")
        for name, path in paths.items():
            if NEVER_TRUSTED.fullmatch(name) or not sizes[name]:
                continue
            if name.startswith("artifacts/"):
                require(not path.exists(), f"{name} is still in use after {way}")
            else:
                require(_content(path) != damaged[name], f"{name} is not rebuilt after {way}")
                require(way == "delete" or str(path) in said, f"no line tells of {way} of {name}")

    def _invoke(self, *arguments: str) -> dict[str, Any]:
        with redirect_stdout(io.StringIO()) as out:
            cli.invoke([*arguments, "--home", str(self._path), "--json"])
        return json.loads(out.getvalue())

    def _run(self) -> dict[str, Any]:
        result = self._invoke("run", *self._arguments)
        require("error" not in result, f"the run failed: {result.get('error')}")
        return result

    def _caption(self) -> list[str]:
        model = ServedModel(Home(self._path).served_model())
        return [caption.text for caption in model.caption([draw_scene(n).jpeg for n in range(4)])]
