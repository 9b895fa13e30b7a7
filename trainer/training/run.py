"""Training: each phase in turn, skipping those that an earlier run finished."""

import hashlib
import json
import time
from contextlib import closing
from pathlib import Path

import numpy as np

from captions import progress
from captions.errors import InputError
from trainer import decoders, devices, hardware
from trainer.decoders.adapter import Captioner
from trainer.decoders.base import Spec
from trainer.decoders.words import Vocabulary
from trainer.settings import AnyPhase, TrainSettings
from trainer.training.board import Board
from trainer.training.checkpoints import History, PhaseFolder, Result
from trainer.training.inputs import Corpus, stored_features
from trainer.training.job import Job
from trainer.training.phase import PhaseRun, Workshop
from trainer.training.validation import Validator
from trainer.training.warm_start import warm_start

# Photos whose features give the means and deviations.
_VECTOR_SAMPLE, _GRID_SAMPLE = 10_000, 256


def train(job: Job) -> None:
    """Leave the finished weights in the last of `folders(job)`."""
    phases = [PhaseFolder(path) for path in folders(job)]
    for folder in phases:
        folder.tidy()
    first = max((index + 1 for index, each in enumerate(phases) if each.finished), default=0)
    if first == len(phases):
        return
    if first:
        progress.say(f"Reusing the {first} phase(s) of training that an earlier run finished.")
    began = time.monotonic()
    shop = _workshop(job)
    with closing(shop.board):
        for index, folder in enumerate(phases[first:], first):
            checkpoint = folder.load()
            if index:
                start = phases[index - 1].result()
            elif checkpoint:
                start = Result(checkpoint.history, shop.model.get_weights(), None)
            else:
                start = _first_weights(shop)
            history = (checkpoint or start).history
            if index == first:
                history.seconds += time.monotonic() - began
                history.note(f"Training on {devices.describe()}, in {shop.model.spec.precision}.")
            phase = _phase(job.settings, index, warm=history.warm_started_from is not None)
            run = PhaseRun(shop, phase, index, folder, start)
            if checkpoint:
                run.restore(checkpoint)
            run.run()


def folders(job: Job) -> list[Path]:
    """One for each phase, named after every setting that bears on it, earlier phases' included."""
    source = decoders.source_file(job.decoder.name)
    facts = [
        job.feature_key,
        job.encoder.grid_size if decoders.needs_grid(job.decoder.name) else None,
        job.words,
        job.decoder.model_dump(),
        source and hashlib.sha256(source.read_bytes()).hexdigest(),
    ]
    first = job.settings.model_dump(exclude={"phases", "checkpoint_seconds"})
    paths = []
    for number, phase in enumerate([first, *(p.model_dump() for p in job.settings.phases)], 1):
        facts.append(phase)
        # 8 and 8.0 epochs are one setting.
        plain = json.loads(json.dumps(facts), parse_int=float)
        key = hashlib.sha256(json.dumps(plain, sort_keys=True).encode()).hexdigest()
        paths.append(job.checkpoints / f"phase{number}-{key[:16]}")
    return paths


def _workshop(job: Job) -> Workshop:
    if not job.words:
        raise InputError(
            "The vocabulary has no words. Lower vocabulary.min_count, or add captions."
        )
    if not job.train or not job.eval:
        raise InputError("Training needs at least one photo in each of `train` and `eval`.")
    strategy = hardware.strategy()
    vocabulary = Vocabulary(job.words)
    features = stored_features(job.features, decoders.needs_grid(job.decoder.name))
    example = features([job.train[0].hash])
    spec = Spec(
        job.decoder,
        len(vocabulary),
        vector_size=example["vector"].shape[-1],
        grid_channels=example["grid"].shape[-1] if "grid" in example else None,
        precision=hardware.precision(job.settings.precision),
    )
    validator = Validator(spec, job.eval, vocabulary, job.settings.validation_photos)
    with strategy.scope():
        model = Captioner(spec, job.settings.seed)
    return Workshop(job, model, Corpus(job.train, vocabulary), features, validator, Board(job.logs))


def _first_weights(shop: Workshop) -> Result:
    job, model, history = shop.job, shop.model, History()
    hashes = sorted(shop.corpus.hashes)
    grids: np.ndarray | None = None
    if model.spec.grid_channels:
        grids = job.features.grids(hashes[:_GRID_SAMPLE])
    vectors = job.features.vectors(hashes[:_VECTOR_SAMPLE])
    model.initialize(vectors, grids, shop.corpus.token_counts())
    if job.settings.warm_start:
        warm_start(job, model, history)
    return Result(history, model.get_weights(), None)


def _phase(settings: TrainSettings, index: int, warm: bool) -> AnyPhase:
    """A phase's settings, made shorter after a warm start."""
    phase: AnyPhase = settings.phases[index - 1] if index else settings
    if not warm:
        return phase
    share = min(1.0, settings.warm_start_epochs / settings.epochs)
    rate = phase.learning_rate * (1.0 if index else settings.warm_start_rate)
    return phase.model_copy(update={"epochs": phase.epochs * share, "learning_rate": rate})
