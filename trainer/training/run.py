"""This module trains a job's phases in order, skipping those that an earlier run finished."""

import hashlib
import json
import math
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from tensorflow.python.framework import ops

from captions import progress
from captions.errors import InputError
from trainer.cluster import supervisor
from trainer.data.inputs import Corpus, stored_features
from trainer.decoding.search import Limits
from trainer.hardware import devices
from trainer.model.family import family
from trainer.settings import AnyPhase, Phase, SearchSettings, TrainSettings
from trainer.stored import migration
from trainer.training.board import Board
from trainer.training.checkpoints import History, PhaseFolder, Result
from trainer.training.job import Job
from trainer.training.phase import PhaseRun, TrainingContext
from trainer.training.validation import Validator
from trainer.training.warm_start import is_a_small_addition, replay_records, warm_start

# Raise this when the same job gives other weights: its checkpoints are then not reused.
# tests/golden notices if you forget.
VERSION = 1

_SAMPLES = {"vector": 10_000, "grid": 256}  # how many photos are used to initialize a model
_WARM_START_RATE = 0.2  # a warm start's learning rate, as a share of the first phase's


def train(job: Job) -> None:
    phases = _usable_folders(job)
    first = _first_unfinished(phases)
    if first == len(phases):
        return
    if first:
        progress.say(f"Reusing the {first} phase(s) of training that an earlier run finished.")
    if supervisor.chief:
        for folder in phases[first:]:
            supervisor.chief.train_phase(job, folder.path)
        return
    with _context(job, writes=True) as context:
        for index in range(first, len(phases)):
            _phase_run(context, phases, index, index == first).run()


def warm_or_cold(job: Job) -> Job:
    """Decide, for `warm_start: auto`, whether the job starts from the served model's weights.

    Training that has begun keeps its choice. Otherwise it does so if only a few photos were added.
    """
    # A warm job keeps the value `auto`, so its checkpoints differ from those of `warm_start: true`.
    cold = replace(job, settings=job.settings.model_copy(update={"warm_start": False}))
    for each in (cold, job):
        if _usable_folders(each)[0].latest():
            return each
    return job if is_a_small_addition(job) else cold


def train_until(job: Job, share: float) -> float:
    """Train a tuning trial for `share` of phase 1 (1 means all phases). Return its eval score."""
    if share == 1:
        train(job)
        history = phase_folders(job)[-1].result().history
    else:
        phases = _usable_folders(job)
        first = phases[0]
        work = first.latest()
        if not (work and (first.finished or str(share) in work.history.paused_at)):
            with _context(job, writes=True) as context:
                _phase_run(context, phases, 0, True).run(share)
            work = first.latest()
        assert work
        history = work.history
    objective = history.paused_at.get(str(share), history.best)  # a phase may end before it pauses
    assert objective is not None
    return objective


def _usable_folders(job: Job) -> list[PhaseFolder]:
    phases = phase_folders(job)
    for folder in phases:
        folder.discard_if_unusable(job.withdrawn)
        folder.tidy()
    return phases


def next_phase(job: Job, is_chief: bool) -> None:
    """Run this machine's part of the next unfinished phase. Only the chief validates and saves."""
    phases = phase_folders(job)
    with _context(job, writes=is_chief) as context:
        run = _phase_run(context, phases, _first_unfinished(phases), True)
        if is_chief:
            run.run()
        else:
            run.follow()


def _first_unfinished(phases: list[PhaseFolder]) -> int:
    return max((index + 1 for index, each in enumerate(phases) if each.finished), default=0)


def _phase_run(
    context: TrainingContext, phases: list[PhaseFolder], index: int, is_first: bool
) -> PhaseRun:
    job, checkpoint = context.job, phases[index].load()
    if index:
        start = phases[index - 1].result()
    elif checkpoint:
        start = Result(checkpoint.history, context.model.get_weights(), None)
    else:
        start = _first_weights(context)
    history = (checkpoint or start).history
    if is_first:
        history.seconds += time.monotonic() - context.began
        history.note(f"Training on {devices.describe()}, in {context.model.precision}.")
    phase: AnyPhase = job.settings.phases[index - 1] if index else job.settings
    if history.new_hashes and not index:
        corpus = Corpus(replay_records(job, history), context.model.tokenizer, job.spec.context)
        context = replace(context, corpus=corpus)
    if history.warm_started_from is not None:
        phase = _after_warm_start(phase, job.settings, len(context.corpus.flat))
    run = PhaseRun(context, phase, index, phases[index], start)
    if checkpoint:
        run.restore(checkpoint)
    return run


def folders(job: Job) -> list[Path]:
    """Return each phase's checkpoint folder, named by a hash of the settings up to that phase."""
    facts, paths = job.model.recipe(job.spec), []
    phases: list[Phase] = [job.settings, *job.settings.phases]
    for number, phase in enumerate(phases, 1):
        facts.append(_checkpoint_settings(phase))
        # 8 and 8.0 epochs are one setting.
        plain = json.loads(json.dumps(facts), parse_int=float)
        key = hashlib.sha256(json.dumps(plain, sort_keys=True).encode()).hexdigest()
        paths.append(job.checkpoints / f"phase{number}-{key[:16]}")
    return paths


def phase_folders(job: Job) -> list[PhaseFolder]:
    return [PhaseFolder(path, job.spec.decoder) for path in folders(job)]


def _checkpoint_settings(phase: Phase) -> dict[str, Any]:
    # Leave out accumulation_steps, so that a run that ran out of memory can resume with more.
    unused = {"phases", "checkpoint_seconds", "accumulation_steps"}
    return migration.phase_key(phase.model_dump(exclude=unused))


@contextmanager
def _context(job: Job, writes: bool) -> Iterator[TrainingContext]:
    began = time.monotonic()
    if not job.train or not job.eval:
        raise InputError(
            "Training needs at least one photo in each of `train` and `eval`. Add captioned photos."
        )
    strategy, backbone = devices.strategy(), job.spec.backbone
    precision = devices.precision(job.settings.precision, job.model.fits_float16)
    # Validate with default search settings, so that changing `search` does not change the weights.
    search = SearchSettings().with_defaults(family(backbone.model).defaults, "search")
    apart = job.model.build(job.spec, precision)
    with strategy.scope():
        model = job.model.build(job.spec, precision, job.settings.seed)
    features = stored_features(job.features, with_grids=backbone.grid_size is not None)
    corpus = Corpus(job.train, model.tokenizer, job.spec.context)
    limits = Limits.of(model, [caption[:-1] for caption in corpus.flat])  # without their ends
    most = job.settings.validation_photos
    validator = Validator(apart, job.eval, most, search, limits, job.spec.context)
    with _releasing_gradients(), closing(Board(job.logs if writes else None)) as board:
        board.settings(job)
        yield TrainingContext(job, model, corpus, features, validator, board, began)


@contextmanager
def _releasing_gradients() -> Iterator[None]:
    """On exit, unregister the custom gradients that were traced inside the block, to free memory.

    TensorFlow registers each use of a custom gradient for ever, which keeps its graph alive, and so
    every weight that the graph reads. It has no public way to undo that.
    """
    registry = ops._gradient_registry._registry
    before = set(registry)
    try:
        yield
    finally:
        for name in registry.keys() - before:
            if name.startswith("CustomGradient"):
                del registry[name]


def _first_weights(context: TrainingContext) -> Result:
    job, model, history = context.job, context.model, History()

    def sample(feature: str) -> np.ndarray:
        read = job.features.grids if feature == "grid" else job.features.vectors
        return read(sorted(context.corpus.hashes)[: _SAMPLES[feature]])

    model.initialize(sample, context.corpus.token_counts())
    if job.settings.warm_start:
        warm_start(job, model, history)
    return Result(history, model.get_weights(), None)


def _after_warm_start(phase: AnyPhase, settings: TrainSettings, captions: int) -> AnyPhase:
    """Shorten a phase after a warm start, and lower its learning rate if it is the first phase."""
    share = min(1.0, settings.warm_start_epochs / settings.epochs)
    changes = {"epochs": phase.epochs * share}
    if phase is settings:
        floor = settings.warm_start_steps / math.ceil(captions / settings.batch_size)
        changes = {
            "epochs": max(changes["epochs"], floor),
            "learning_rate": settings.learning_rate * _WARM_START_RATE,
            # An epoch may be a single step, so validate no more often than a cold start would.
            "validate_every": settings.validate_every * max(1.0, floor / settings.epochs),
        }
    return phase.model_copy(update=changes)
