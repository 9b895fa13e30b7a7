"""This module runs one training phase: steps, validation, early stopping, checkpoints."""

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import tensorflow as tf

from captions import progress
from trainer.data.inputs import Batch, Batches, Corpus, Source, photo_bytes
from trainer.hardware import devices
from trainer.model.interface import Arrays, CaptionModel, TunableEncoder
from trainer.settings import AnyPhase, FineTunePhase, SelfCriticalPhase
from trainer.stored import migration
from trainer.training.board import Board
from trainer.training.checkpoints import Checkpoint, Groups, PhaseFolder, Position, Result
from trainer.training.job import Diverged, Job
from trainer.training.learner import Learner
from trainer.training.optimizers import rate_share
from trainer.training.self_critical import RewardedSampler
from trainer.training.validation import Scores, Validator

_SAMPLING_STEP, _SAMPLING_MAX = 0.05, 0.25  # scheduled sampling's increase per epoch, and its cap
_LOG_EVERY = 20  # steps
_ENCODE_AT_ONCE = 10  # photos, when validating a tuned encoder


@dataclass(frozen=True)
class TrainingContext:
    job: Job
    model: CaptionModel
    corpus: Corpus
    features: Source
    validator: Validator
    board: Board
    began: float  # by the monotonic clock


class PhaseRun:
    """One training phase in progress. `start` holds the weights that it begins with."""

    def __init__(
        self,
        context: TrainingContext,
        phase: AnyPhase,
        index: int,
        folder: PhaseFolder,
        start: Result,
    ) -> None:
        self._context, self._phase, self._index = context, phase, index
        self._folder, self._start = folder, start
        self._kind = getattr(phase, "kind", "cross_entropy")
        self._name = f"Phase {index + 1} ({self._kind})"
        self._history, self._position = start.history, Position()
        self._best: Groups = {}  # stays empty unless this phase beats those before it
        self._recent: list[Arrays] = []  # the weights at recent validations, for averaging
        self._clock = time.monotonic()

        context.model.set_weights(start.weights)
        seed = [context.job.settings.seed, index]
        source, per_photo, captions_per_row = context.features, None, 1
        self._sampler: RewardedSampler | None = None
        self._encoder: TunableEncoder | None = None
        if isinstance(phase, SelfCriticalPhase):
            per_photo, captions_per_row = 1, phase.samples
            self._sampler = RewardedSampler(context.model, context.corpus, phase, seed)
        elif isinstance(phase, FineTunePhase):
            most = max(map(len, context.corpus.captions))
            per_photo = captions_per_row = min(phase.captions_per_photo, most)
            source, self._encoder = photo_bytes(context.job.photos), self._tunable_encoder(phase)
            self._encode = tf.function(
                self._encoder.__call__, [tf.TensorSpec([None], tf.string)], autograph=False
            )
        self._batches = Batches(context.corpus, source, phase.batch_size, seed, per_photo)
        usual_tokens = self._batches.size * captions_per_row * float(context.corpus.lengths.mean())
        self._learner = Learner(context.model, phase, usual_tokens, seed, self._encoder)
        self._total = min(self._steps_in(phase.epochs), phase.max_steps or 2**62)

    def restore(self, checkpoint: Checkpoint) -> None:
        self._history, self._position = checkpoint.history, checkpoint.position
        groups = dict(checkpoint.groups)
        state, decoder = groups.pop("learner"), self._context.job.spec.decoder
        self._learner.set_state(migration.learner_state(state, self._learner.trained, decoder))
        if self._encoder is not None:
            self._encoder.set_weights(groups.pop("encoder"))
        self._recent = [groups.pop(name) for name in sorted(groups) if name.startswith("recent")]
        self._best = groups
        self._history.note(f"{self._name} resumed at step {self._position.step} of {self._total}.")

    def run(self, share: float = 1.0) -> None:
        """Train the phase. With `share` < 1, pause after that share of its steps."""
        position, interval = self._position, self._steps_in(self._phase.validate_every)
        saved, pause = time.monotonic(), math.ceil(share * self._total)
        for batch in self._batches.dataset(position.step):
            if position.step >= pause:
                scores, _ = self._scored(_mean(self._with_newest()))
                metric = self._context.job.settings.validation_metric
                self._history.paused_at[str(share)] = scores.objective(metric)
                self._save()
                return
            self._learn(batch)
            progress.advance(self._name, position.step, pause)
            if position.step % interval == 0 or position.step == self._total:
                self._validate()
            if position.step == self._total or position.stale == self._phase.patience:
                break
            if time.monotonic() - saved >= self._context.job.settings.checkpoint_seconds:
                self._save()
                saved = time.monotonic()
        self._finish()

    def follow(self) -> None:
        """Train as a worker machine. Only the chief machine validates, saves and stops early."""
        for batch in self._batches.dataset(self._position.step).take(
            self._total - self._position.step
        ):
            self._learn(batch)

    def _steps_in(self, epochs: float) -> int:
        return max(1, round(epochs * self._batches.steps_per_epoch))

    def _learn(self, batch: Batch) -> None:
        phase, position, epoch_steps = self._phase, self._position, self._batches.steps_per_epoch
        share = rate_share(phase, position.step, self._total, epoch_steps)
        figures = {}
        if self._sampler is not None:
            batch, figures["reward"] = self._sampler(batch, position.step)
        sampled = scheduled_sampling_share(phase, epoch=position.step // epoch_steps + 1)
        outcome = self._learner.learn(batch, position.step, share, sampled)
        if position.step % _LOG_EVERY == 0:
            shown = {
                "loss": outcome.cross_entropy / max(outcome.tokens, 1),
                "learning_rate": share * phase.learning_rate,
                "gradient_norm": outcome.gradient_norm,
            }
            self._context.board.scalars(self._history.steps, "train", {**shown, **figures})
        figures.update(loss=outcome.cross_entropy, tokens=outcome.tokens, steps=1)
        position.sums = {
            name: position.sums.get(name, 0) + value for name, value in figures.items()
        }
        position.step += 1
        self._history.steps += 1

    def _with_newest(self) -> list[Arrays]:
        newest = self._learner.weights_to_keep(self._position.step)
        return [*self._recent, newest][-(self._phase.average_checkpoints or 1) :]

    def _scored(self, weights: Arrays) -> tuple[Scores, list[str]]:
        features = self._context.features if self._encoder is None else self._tuned_features
        scores, captions = self._context.validator(weights, features)
        if not math.isfinite(scores.eval_loss):
            raise Diverged(
                f"{self._name} diverged: the loss on the eval photos is not finite at step "
                f"{self._position.step}. Lower its learning_rate."
            )
        return scores, captions

    def _validate(self) -> None:
        context, history, position = self._context, self._history, self._position
        recent = self._with_newest()
        weights, self._recent = _mean(recent), recent if self._phase.average_checkpoints else []
        scores, captions = self._scored(weights)
        objective = scores.objective(context.job.settings.validation_metric)
        if history.best_on != context.validator.digest:  # scores on other photos do not compare
            history.best, history.best_on = None, context.validator.digest
        position.stale = (
            0 if history.best is None or objective > history.best else position.stale + 1
        )
        # Within a phase a tie goes to the later weights: on few photos, scores often stay level.
        if position.stale == 0 or (self._best and objective == history.best):
            history.best, self._best = objective, {"best": weights}
            if self._encoder is not None:
                self._best["best_encoder"] = self._encoder.get_weights()

        sums, position.sums = position.sums, {}
        epoch = position.step / self._batches.steps_per_epoch
        point = {
            "step": history.steps,
            "epoch": round(epoch, 3),
            "phase": self._kind,
            "phase_number": self._index + 1,
            "train_loss": sums["loss"] / max(sums["tokens"], 1),
            **scores._asdict(),
            **({"reward": sums["reward"] / sums["steps"]} if self._sampler else {}),
        }
        history.curve.append(point)
        context.board.scalars(history.steps, "eval", scores._asdict())
        context.board.weights(history.steps, weights)
        context.board.captions(history.steps, context.validator.records, captions)
        progress.say(
            f"{self._name}, epoch {epoch:.3g}: training loss {point['train_loss']:.3f}; eval loss "
            f"{scores.eval_loss:.3f}, BLEU-4 {scores.bleu4:.1f}, CIDEr {scores.cider:.1f}."
        )

    def _save(self) -> None:
        self._count_time()
        groups: dict[str, Arrays] = {"learner": self._learner.get_state(), **self._best}
        groups |= {f"recent{index:02}": weights for index, weights in enumerate(self._recent)}
        if self._encoder is not None:
            groups["encoder"] = self._encoder.get_weights()
        self._folder.save(Checkpoint(self._history, self._position, groups))

    def _finish(self) -> None:
        history, metric = self._history, self._context.job.settings.validation_metric
        if self._position.step < self._total:
            progress.advance(self._name, self._total, self._total)
            history.note(
                f"{self._name} stopped early, at step {self._position.step} of {self._total}: "
                f"{metric} had not improved in {self._phase.patience} validation(s)."
            )
        if not self._best:
            history.note(f"{self._name} did not improve {metric}, so the earlier weights are kept.")
        self._count_time()
        self._folder.finish(
            history,
            self._best.get("best", self._start.weights),
            self._best.get("best_encoder", self._start.tuned_encoder),
        )

    def _count_time(self) -> None:
        before, self._clock = self._clock, time.monotonic()
        self._history.seconds += self._clock - before

    def _tunable_encoder(self, phase: FineTunePhase) -> TunableEncoder:
        job = self._context.job
        with devices.strategy().scope():
            return job.model.tunable_encoder(job.spec.backbone, self._start.tuned_encoder, phase)

    def _tuned_features(self, hashes: Sequence[str]) -> dict[str, np.ndarray]:
        photos = self._context.job.photos.read(hashes)
        starts = range(0, len(photos), _ENCODE_AT_ONCE)
        parts = [self._encode(photos[first : first + _ENCODE_AT_ONCE]) for first in starts]
        vectors, grids = zip(*parts, strict=True)
        # Use float16, as the feature store does, so that the validator needs only one traced graph.
        grid = {} if grids[0] is None else {"grid": np.concatenate(grids).astype(np.float16)}
        return {"vector": np.concatenate(vectors), **grid}


def _mean(checkpoints: Sequence[Arrays]) -> Arrays:
    return {name: np.mean([each[name] for each in checkpoints], 0) for name in checkpoints[0]}


def scheduled_sampling_share(phase: AnyPhase, epoch: int) -> float:
    if isinstance(phase, SelfCriticalPhase) or phase.scheduled_sampling_from is None:
        return 0.0
    epochs = max(0, epoch - phase.scheduled_sampling_from + 1)
    return min(epochs * _SAMPLING_STEP, _SAMPLING_MAX)
