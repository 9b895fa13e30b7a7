"""Manages a backfill's output folder: its caption files, its pending jobs and a copy of the model.

Each photo is first listed in a job file, which a worker turns into one output file (a "part"). So a
photo appears exactly once, even if a killed backfill's workers are still running.
"""

import itertools
import json
import os
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import filelock

from captions import progress
from captions.errors import InputError, ShowtellError, explaining
from captions.storage import atomic
from captions.storage.files import stem
from captions.text.context import Context
from showtell.inference import captioning
from showtell.inference.people import Subject, VerdictApplier
from trainer.captioners.kinds import LazyCaptioner, open_captioner
from trainer.confidence.reasons import explain
from trainer.request import Row
from trainer.stored import manifest
from trainer.stored.card import ModelCard

FORMAT_VERSION = 2  # in format 1, a job file is a plain list of paths
_ASKED = ("image_id", "file", "context")
_NOT_AN_ANSWER = (*_ASKED, "sha256", "known_as", "stamp", "row", "version")
_PART_BYTES = 100_000  # the approximate size of one part file


class Output:
    """A backfill's output folder. `about` says which model captions it, and for which home."""

    PHOTOS_PER_PART = 256

    def __init__(self, folder: Path) -> None:
        self.folder = folder.absolute()
        # Hidden, so that tools which read the whole folder see only the parts.
        self._own = self.folder / ".backfill"
        self.model, self._jobs = self._own / "model", self._own / "jobs"
        self.about = self._read_about()

    @contextmanager
    def locked(self, model: LazyCaptioner | None, home: Path, use_verdicts: bool) -> Iterator[None]:
        """Lock the output folder. On first use, copy `model` into it so that it cannot change.

        If `home` later withdraws that model's promise, its captions go to review. With
        `use_verdicts`, the home's verdicts also replace the model's captions.
        """
        if not (self.about or self._jobs.is_dir()) and any(
            p != self._own for p in self.folder.rglob("*")
        ):
            raise InputError(
                f"The output folder {self.folder} is not empty, and is not a backfill's. Give a "
                "new folder."
            )
        try:
            self._jobs.mkdir(parents=True, exist_ok=True)
            lock = filelock.FileLock(self._own / "lock").acquire(timeout=0)
        except filelock.Timeout:
            raise InputError(
                f"Another backfill is writing to {self.folder}. Try again when it ends."
            ) from None
        except OSError as error:
            raise InputError(f"Cannot write to {self.folder}: {error.strerror}.") from None
        with lock:
            for folder in (self.folder, self._own, self._jobs):
                atomic.tidy(folder)
            self.about = self._read_about()
            self._pin(model)
            if "model_home" not in self.about:
                homes = {"home": str(home) if use_verdicts else None, "model_home": str(home)}
                self.about = homes | self.about | {"format_version": FORMAT_VERSION}
                atomic.write_json(self._own / "about.json", self.about)
            yield

    def open_model(self) -> LazyCaptioner:
        if "card" not in self.about:
            return open_captioner(self.about.get("name") or self.model)
        from showtell.inference import endpoints

        checker = self.model if self.model.exists() else None
        return endpoints.with_checker(ModelCard.model_validate(self.about["card"]), checker)

    def people(self) -> VerdictApplier:
        home = self.about["home"]
        return VerdictApplier(home or self.about.get("model_home"), use_verdicts=bool(home))

    def assigned(self) -> Iterator[Row]:
        """Yield every photo that is already captioned, or is queued in a job file."""
        for job in self.unfinished():
            yield from self.photos_in(Path(job))
        yield from (row for part in self._parts() for row in _rows(part))

    def assign(self, photos: Iterable[Row]) -> None:
        """Queue these photos for captioning, by listing them in new job files for the workers.

        Each photo is a dict of the fields of its output line that are known before captioning.
        """
        jobs = [int(Path(job).stem) for job in self.unfinished()]
        parts = [int(part.stem.removeprefix("part-")) for part in self._parts()]
        numbers, photos = itertools.count(max([0, *jobs, *parts]) + 1), iter(photos)
        while some := list(itertools.islice(photos, self.PHOTOS_PER_PART)):
            atomic.write_json(self._jobs / f"{next(numbers):07}.json", some)

    def unfinished(self) -> list[str]:
        return sorted(map(str, self._jobs.glob("[0-9]*.json")))

    @staticmethod
    def photos_in(job: Path) -> list[Row]:
        """Return the photos of a job file, or an empty list if a worker has finished that job."""
        try:
            listed = json.loads(job.read_bytes())
        except FileNotFoundError:
            return []
        return [line_for(each, {}) if isinstance(each, str) else each for each in listed]

    def finish(self, job: Path, rows: Iterable[Row]) -> None:
        _write(self.folder / f"part-{job.stem}.jsonl", rows)
        job.unlink(missing_ok=True)
        job.with_suffix(".problem").unlink(missing_ok=True)

    def require_room(self) -> None:
        """Raise an error if the disk is too full to hold one more output file of captions."""
        failure = f"Cannot write to {self.folder}"
        with explaining(failure, ShowtellError), tempfile.TemporaryFile(dir=self._own) as file:
            file.write(os.urandom(_PART_BYTES))

    def note_problem(self, job: Path, sentence: str) -> None:
        with suppress(OSError):  # `problem` finds a full disk by itself
            atomic.write_json(job.with_suffix(".problem"), sentence)

    def noted_problems(self) -> list[Path]:
        return sorted(self._jobs.glob("[0-9]*.problem"))

    def forget_problems(self) -> None:
        for note in self.noted_problems():
            note.unlink()

    def problem(self) -> str:
        """Return a sentence that says why the workers left some photos uncaptioned."""
        try:
            self.require_room()
        except ShowtellError as error:
            return str(error)
        unknown = "Beam's runner stopped without reporting an error."
        return next((json.loads(note.read_bytes()) for note in self.noted_problems()), unknown)

    def forget_outdated(self, stamp_of: Callable[[str], str], failures: bool) -> None:
        """Remove the results of photos whose files have changed, so they are captioned again.

        With `failures`, also remove errors. `stamp_of` gives a file's size and modification time.
        """

        def current(row: Row) -> Row | None:
            if failures and "error" in row:
                return None
            if not (stamp := stamp_of(row["file"])) or stamp == row.get("stamp"):
                return row
            if "sha256" not in row:  # it could not be read, or release 0.2 captioned it
                return None if "stamp" in row else row | {"stamp": stamp}
            file_hash = captioning.file_hash(row["file"])
            return row | {"stamp": stamp} if file_hash == row["sha256"] else None

        for part in self._parts():
            is_pending = (self._jobs / f"{part.stem.removeprefix('part-')}.json").exists()
            rows = [] if is_pending else _rows(part)
            if (now := list(filter(None, map(current, rows)))) != rows:
                _write(part, now)

    def follow_verdicts(self) -> None:
        """Update the captions already written with reviewers' latest verdicts."""
        if not (people := self.people()).has_home:
            return
        card = self.open_model().card
        for part in self._parts():
            rows = _rows(part)
            if (now := [judged(row, people, card) for row in rows]) != rows:
                _write(part, now)
        if reason := people.withdrawal(card):
            why = explain(reason, people.home)
            progress.warn(f"The model's captions in {self.folder} now all need review. {why}")

    def count(self) -> dict[str, int]:
        counts = {"photos": 0, "failed": 0, "review": 0}
        for row in (row for part in self._parts() for row in _rows(part)):
            counts["photos"] += 1
            counts["failed"] += "error" in row
            counts["review"] += row.get("decision") == "review"
        return counts

    def _parts(self) -> list[Path]:
        return sorted(self.folder.glob(f"part-{'[0-9]' * 7}.jsonl"))

    def _pin(self, model: LazyCaptioner | None) -> None:
        """Record and copy a new backfill's model, or check that a resumed one has the same model.

        A remote model keeps the prompt and calibration that the backfill began with.
        """
        if model and "card" in self.about and not self._parts():
            # No part is finished, as after a mistyped model name or URL, so start again.
            for path in (*map(Path, self.unfinished()), self._own / "about.json", self.model):
                atomic.remove(path)
            self.about = {}
        model_id, card = model and model.card.model_id, self.about.get("card")
        if card and (not model or model.card.weights_id == card["weights_id"]):
            progress.say(f"Carrying on with {card['model']} as it was when this backfill began.")
            model = model if model_id == self.about["model_id"] else None
        elif self.about and model_id in (None, self.about["model_id"]):
            progress.say(
                f"Carrying on with this backfill's own copy of version {self.about['version']}."
            )
        elif self.about:
            raise InputError(
                f"The output folder {self.folder} was captioned by another model than "
                f"{model and model.name}{', or with another prompt or URL' if card else ''}. One "
                "`showtell backfill` job has one model: leave out --model to carry on with the "
                "first model, or give a new folder for the output."
            )
        endpoint, folder = (model.card.endpoint, model.folder) if model else (None, None)
        folder = Path(endpoint.checker) if endpoint and endpoint.checker else folder
        if folder and (not self.about or manifest.damage(self.model) or not self.model.exists()):
            atomic.remove(self.model)
            with atomic.staged(self.model) as stage:
                atomic.copy_folder(folder, stage)
                manifest.require_intact(stage)
        if model and not self.about:
            self.about = {"model_id": model_id, "version": model.version}
            if endpoint:
                self.about["card"] = model.card.model_dump(mode="json")
            elif not folder:  # there is nothing to copy, so each worker opens it by its name
                self.about["name"] = model.name

    def _read_about(self) -> dict[str, Any]:
        path = self._own / "about.json"
        if not os.path.exists(path):
            return {}
        try:
            about = json.loads(path.read_bytes())
        except ValueError as error:
            raise InputError(f"{path} cannot be read: {error}. Give a new folder.") from None
        if about["format_version"] > FORMAT_VERSION:
            raise InputError(f"{self.folder} was written by a newer showtell. Upgrade showtell.")
        return about


def line_for(path: str, context: Context) -> Row:
    """Return the first fields of the output line for a photo that is not from a table."""
    return {"image_id": stem(path), "file": path} | ({"context": context} if context else {})


def key_of(row: Row) -> str:
    """Return a key for an output line, from its photo and the column values given to the model."""
    return json.dumps([row.get(name) for name in _ASKED], sort_keys=True)


def judged(row: Row, people: VerdictApplier, card: ModelCard) -> Row:
    """Apply reviewers' verdicts to an output line, keeping a changed result under `model`."""
    if "error" in row:
        return row
    line = {name: row[name] for name in _NOT_AN_ANSWER if name in row}
    if "sha256" not in line and people.has_home:  # from an earlier release
        line["sha256"] = captioning.file_hash(line["file"])
    said = row.get("model") or {k: v for k, v in row.items() if k not in (*line, "source")}
    known_as = line.get("known_as") or line.get("sha256", "")  # the hash that verdicts use
    now = people.answer(said, Subject(known_as, line.get("context", {}), line.get("row", {})), card)
    return line | now | ({} if now == said | {"source": "model"} else {"model": said})


def _rows(part: Path) -> list[Row]:
    try:
        return [json.loads(line) for line in part.read_bytes().splitlines()]
    except ValueError as error:
        raise ShowtellError(
            f"{part} is damaged ({error}). Delete it and run again, to caption its photos again."
        ) from None


def _write(part: Path, rows: Iterable[Row]) -> None:
    atomic.write_bytes(part, "".join(json.dumps(row) + "\n" for row in rows).encode())
