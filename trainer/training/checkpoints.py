"""This module stores a training phase's checkpoint and, once the phase ends, its result."""

import hashlib
import json
import shutil
from collections.abc import Mapping, Set
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy

from captions import progress
from captions.errors import InputError, ShowtellError
from captions.storage import atomic
from trainer.model.interface import Arrays
from trainer.settings import DecoderSettings
from trainer.stored import migration

FORMAT_VERSION = 2

Groups = dict[str, Arrays]


@dataclass
class History:
    """The record of training so far, which each phase takes over from the phase before it."""

    curve: list[dict[str, Any]] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    seconds: float = 0.0
    steps: int = 0
    best: float | None = None  # the validation score of the best weights so far
    best_on: str = ""  # a digest of the photos that `best` was measured on
    warm_started_from: str | None = None
    inherited_hashes: list[str] = field(default_factory=list)
    new_hashes: list[str] = field(default_factory=list)  # new or changed since the warm start
    learnt_cold: int = 0  # how many photos the last cold-started ancestor was trained on
    ancestors: list[str] = field(default_factory=list)  # ids of its warm-start ancestors
    paused_at: dict[str, float] = field(default_factory=dict)  # tuning: scores by share of phase 1

    def note(self, sentence: str) -> None:
        progress.say(sentence)
        if sentence not in self.notes:
            self.notes.append(sentence)


@dataclass
class Position:
    step: int = 0
    stale: int = 0  # validations since the last best
    sums: dict[str, float] = field(default_factory=dict)  # since the last validation


@dataclass(frozen=True)
class Checkpoint:
    history: History
    position: Position
    groups: Groups


@dataclass(frozen=True)
class Result:
    history: History
    weights: Arrays
    tuned_encoder: Path | None


class PhaseFolder:
    def __init__(self, path: Path, decoder: DecoderSettings) -> None:
        self.path, self._decoder = path, decoder
        self._checkpoint = path / "checkpoint.safetensors"
        self._result = path / "result"

    @property
    def finished(self) -> bool:
        return self._result.is_dir()

    def save(self, checkpoint: Checkpoint) -> None:
        arrays = {
            f"{group}/{name}": array
            for group, members in checkpoint.groups.items()
            for name, array in members.items()
        }
        with atomic.staged(self._checkpoint) as stage:
            write_arrays(
                stage,
                arrays,
                history=asdict(checkpoint.history),
                position=asdict(checkpoint.position),
            )

    def load(self) -> Checkpoint | None:
        if not self._checkpoint.exists():
            return None
        arrays, about = read_arrays(self._checkpoint)
        groups: dict[str, dict[str, np.ndarray]] = {}
        for key, array in arrays.items():
            group, _, name = key.partition("/")
            groups.setdefault(group, {})[name] = array
        return Checkpoint(
            History(**migration.history(about["history"])),
            Position(**about["position"]),
            {group: migration.weights(members, self._decoder) for group, members in groups.items()},
        )

    def finish(self, history: History, weights: Arrays, encoder: Arrays | Path | None) -> None:
        with atomic.staged(self._result) as stage:
            stage.mkdir()
            about = {"history": asdict(history), "has_encoder": encoder is not None}
            write_arrays(stage / "decoder.safetensors", weights, **about)
            if isinstance(encoder, Path):
                shutil.copyfile(encoder, stage / "encoder.safetensors")
            elif encoder is not None:
                write_arrays(stage / "encoder.safetensors", encoder)
        self.tidy()

    def result(self) -> Result:
        if not self.finished:
            raise ShowtellError(
                f"Training has not finished: {self.path} holds no result. Repeat your `showtell "
                "run` to finish it."
            )
        weights, about = read_arrays(self._result / "decoder.safetensors")
        encoder = self._result / "encoder.safetensors"
        if is_tuned := about.get("has_encoder", encoder.exists()):
            read_arrays(encoder)
        history = History(**migration.history(about["history"]))
        weights = migration.weights(weights, self._decoder)
        return Result(history, weights, encoder if is_tuned else None)

    def latest(self) -> Result | Checkpoint | None:
        return self.result() if self.finished else self.load()

    def discard_if_unusable(self, withdrawn: Set[str]) -> None:
        """Delete this phase's checkpoints if damaged, or warm-started from a rolled-back model."""
        try:
            work = self.latest()
        except InputError:
            raise
        except ShowtellError as error:
            progress.warn(f"{error} This phase of training starts again.")
            atomic.remove(self.path if self.finished else self._checkpoint)
            return
        if work and not withdrawn.isdisjoint(work.history.ancestors):
            progress.say(
                f"The training in {self.path} was warm-started from a model that was later rolled "
                "back, so the training starts again."
            )
            atomic.remove(self.path)

    def tidy(self) -> None:
        atomic.tidy(self.path)
        if self.finished:
            atomic.remove(self._checkpoint)


def write_arrays(path: Path, arrays: Arrays, **about: Any) -> None:
    about = {"format_version": FORMAT_VERSION, **about}
    # safetensors writes an array's memory as it is, so make it contiguous.
    arrays = {name: np.asarray(array, order="C") for name, array in arrays.items()}
    metadata = {"about": json.dumps({**about, "checksum": _checksum(arrays, about)})}
    # Python writes the file, so that a full disk is an OSError like any other.
    path.write_bytes(safetensors.numpy.save(dict(arrays), metadata))


def read_arrays(path: Path) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
    try:
        with safetensors.safe_open(path, "numpy") as file:
            about = json.loads(file.metadata()["about"])
            if about["format_version"] > FORMAT_VERSION:
                raise InputError(
                    f"{path} has format {about['format_version']}, and this showtell reads up to "
                    f"{FORMAT_VERSION}. Upgrade showtell."
                )
            arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        # Release 0.1 wrote no checksum.
        if about.pop("checksum", None) not in (None, _checksum(arrays, about)):
            raise ValueError("its checksum is wrong")
        return arrays, about
    except (safetensors.SafetensorError, OSError, KeyError, TypeError, ValueError) as error:
        raise ShowtellError(f"{path} is damaged or missing ({error}).") from error


def _checksum(arrays: Arrays, about: Mapping[str, Any]) -> str:
    digest = hashlib.sha256(json.dumps(about).encode())
    for name, array in sorted(arrays.items()):
        digest.update(f"{name} {array.dtype} {array.shape}".encode())
        digest.update(array.tobytes())
    return digest.hexdigest()
