"""This module performs one training step, on one device or several."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from trainer.data.inputs import Batch, signature_of
from trainer.hardware import devices
from trainer.model.dropout import Dropout, fold
from trainer.model.interface import Arrays, CaptionModel, TunableEncoder
from trainer.settings import AnyPhase, FineTunePhase, SelfCriticalPhase
from trainer.training.job import Diverged
from trainer.training.loss import Loss, caption_loss
from trainer.training.optimizers import Optimizer

_DROPOUT, _SCHEDULED_SAMPLING, _AUGMENTATION = range(3)  # streams of a step's seed
# Weight decay and averaging cost more than the optimizer, so they run once in this many steps.
_DECAY_EVERY = 8
_FIRST_LOSS_SCALE, _DOUBLE_SCALE_EVERY = 2.0**15, 2000


class Outcome(NamedTuple):
    cross_entropy: float  # summed over the tokens
    tokens: float
    gradient_norm: float  # before clipping


class Learner:
    """The training step of one phase, with its optimizers and its moving average of the weights.

    The loss is divided by `usual_tokens`, an average batch's token count. Batches are grouped by
    length, so dividing by their own counts would favour short captions and teach stopping early.
    """

    def __init__(
        self,
        model: CaptionModel,
        phase: AnyPhase,
        usual_tokens: float,
        seed: Sequence[int],
        encoder: TunableEncoder | None = None,
    ) -> None:
        self._model, self._phase, self._encoder = model, phase, encoder
        self._usual_tokens, self._seed = usual_tokens, tf.constant(seed, tf.int64)
        self._strategy = devices.strategy()
        groups = [(model.trainable, phase.learning_rate, phase.weight_decay)]
        if encoder is not None and isinstance(phase, FineTunePhase):
            tuned = {f"encoder.{name}": each for name, each in encoder.trainable.items()}
            groups.append((tuned, phase.encoder_learning_rate, phase.encoder_weight_decay))
        with self._strategy.scope():
            self._optimizers = [Optimizer(phase.optimizer, *group) for group in groups]
        averaged = model.variables if phase.average_decay else {}
        self._averages = {name: tf.Variable(each.numpy()) for name, each in averaged.items()}
        # Small gradients would underflow in float16; bfloat16 has the range of float32.
        self._scales_loss = model.precision == "float16"
        self._loss_scale = tf.Variable(_FIRST_LOSS_SCALE if self._scales_loss else 1.0)
        self._update: tf.types.experimental.ConcreteFunction | None = None
        self._traced_decay = tf.function(self._decay_and_average, autograph=False)

    def learn(
        self, batch: Batch, step: int, rate_share: float, sampled_share: float = 0.0
    ) -> Outcome:
        """Train on one batch, at `rate_share` times the peak learning rate.

        `sampled_share` is the share of input tokens that scheduled sampling replaces.
        """
        numbers = tf.constant(step, tf.int64), tf.constant([rate_share, sampled_share], tf.float32)
        if self._update is None:
            self._update = tf.function(
                self._on_all_replicas, autograph=False
            ).get_concrete_function(signature_of(batch), *numbers)
        objective, *outcome = self._update(batch, *numbers).numpy().tolist()
        norm = outcome[-1]
        overflowed = self._scales_loss and not math.isfinite(norm) and self._loss_scale > 1
        if not math.isfinite(objective) or not (overflowed or math.isfinite(norm)):
            raise Diverged(
                f"Training diverged: at step {step + 1} of the phase the loss or its gradient is "
                f"not finite (loss {objective:g}, norm {norm:g}). Lower the phase's "
                "learning_rate, or set train.precision to float32."
            )
        if overflowed:
            self._loss_scale.assign(self._loss_scale / 2)
        elif self._scales_loss and (step + 1) % _DOUBLE_SCALE_EVERY == 0:
            self._loss_scale.assign(self._loss_scale * 2)
        if (step + 1) % _DECAY_EVERY == 0:
            # Use a lower decay early on, so that the average soon forgets the initial weights.
            decay = min(self._phase.average_decay, (step + 1) / (step + 10))
            self._traced_decay(tf.constant(rate_share), tf.constant(1 - decay**_DECAY_EVERY))
        return Outcome(*outcome)

    def weights_to_keep(self, steps_done: int) -> dict[str, np.ndarray]:
        if self._averages and steps_done >= _DECAY_EVERY:
            return {name: average.numpy() for name, average in self._averages.items()}
        return self._model.get_weights()

    @property
    def trained(self) -> list[str]:
        return [name for optimizer in self._optimizers for name in optimizer.names]

    def get_state(self) -> dict[str, np.ndarray]:
        return {name: np.asarray(variable.numpy()) for name, variable in self._state().items()}

    def set_state(self, arrays: Arrays) -> None:
        for name, variable in self._state().items():
            variable.assign(arrays[name])

    def _state(self) -> dict[str, tf.Variable]:
        return {
            **self._model.variables,
            **{name: slot for each in self._optimizers for name, slot in each.slots.items()},
            **{f"average.{name}": average for name, average in self._averages.items()},
            "loss_scale": self._loss_scale,
        }

    def _decay_and_average(self, rate_share: tf.Tensor, pull: tf.Tensor) -> None:
        for optimizer in self._optimizers:
            optimizer.decay(rate_share, _DECAY_EVERY)
        for name, average in self._averages.items():
            average.assign_add(pull * (self._model.variables[name] - average))

    def _on_all_replicas(self, batch: Batch, step: tf.Tensor, shares: tf.Tensor) -> tf.Tensor:
        parts = self._strategy.experimental_distribute_values_from_function(
            lambda replica: _part_of(
                batch, replica.replica_id_in_sync_group, replica.num_replicas_in_sync
            )
        )
        results = self._strategy.run(
            self._on_replica, (parts, step, shares, self._loss_scale.value())
        )
        return self._strategy.experimental_local_results(results)[0]

    def _on_replica(
        self, batch: Batch, step: tf.Tensor, shares: tf.Tensor, loss_scale: tf.Tensor
    ) -> tf.Tensor:
        replica = tf.distribute.get_replica_context()
        seed = fold(fold(self._seed, step), replica.replica_id_in_sync_group)
        terms = self._accumulated(batch, seed, shares[1], loss_scale)

        # Clip after summing over replicas, so that the result does not depend on how many there
        # are.
        *gradients, sums = replica.all_reduce("sum", terms)
        norm = tf.linalg.global_norm(gradients) / loss_scale
        clip = self._phase.clip_norm
        factor = (clip / tf.maximum(norm, clip) if clip else 1.0) / loss_scale

        def update() -> None:
            clipped = (gradient * factor for gradient in gradients)
            for optimizer in self._optimizers:
                optimizer.apply([next(clipped) for _ in optimizer.variables], shares[0], step + 1)

        if self._scales_loss:  # even a gradient of zero would move the weights, by momentum
            tf.cond(tf.math.is_finite(norm), update, lambda: None)
        else:
            update()
        return tf.concat([sums, [norm]], axis=0)

    def _accumulated(
        self, batch: Batch, seed: tf.Tensor, sampled_share: tf.Tensor, loss_scale: tf.Tensor
    ) -> list[tf.Tensor]:
        """Return the weights' gradients and the loss terms, summed over the accumulation steps."""
        variables = [each for optimizer in self._optimizers for each in optimizer.variables]
        parts = self._phase.accumulation_steps

        def terms(part: Batch, seed: tf.Tensor) -> list[tf.Tensor]:
            with tf.GradientTape() as tape:
                loss = self._loss(part, seed, sampled_share)
                scaled = loss.objective * (loss_scale / self._usual_tokens)
            found = tape.gradient(scaled, variables, unconnected_gradients="zero")
            return [*map(tf.convert_to_tensor, found), tf.stack(list(loss))]

        def add(index: tf.Tensor, totals: list[tf.Tensor]) -> tuple:
            new = terms(_part_of(batch, index, parts), fold(seed, index))
            pairs = zip(totals, new, strict=True)
            return index + 1, [tf.ensure_shape(total + term, total.shape) for total, term in pairs]

        if parts == 1:
            return terms(batch, seed)
        zeros = [*(tf.zeros(each.shape) for each in variables), tf.zeros(len(Loss._fields))]
        # One part at a time, or they would all be in memory at once.
        return tf.while_loop(lambda i, _: i < parts, add, (0, zeros), parallel_iterations=1)[1]

    def _loss(self, batch: Batch, seed: tf.Tensor, sampled_share: tf.Tensor) -> Loss:
        if self._encoder is not None:
            vector, grid = self._encoder(batch["image"], True, fold(seed, _AUGMENTATION))
            batch = {**batch, "vector": vector, "grid": grid}
        phase = self._phase
        if isinstance(phase, SelfCriticalPhase):  # samples are drawn and scored without dropout
            return caption_loss(self._model, batch, Dropout(), sampled_in=phase)
        dropout = Dropout(fold(seed, _DROPOUT))
        mixing = (
            (sampled_share, fold(seed, _SCHEDULED_SAMPLING))
            if phase.scheduled_sampling_from
            else None
        )
        return caption_loss(self._model, batch, dropout, phase.label_smoothing, mixing)


def _part_of(batch: Batch, index: int | tf.Tensor, parts: int) -> Batch:
    """Split a batch into `parts` equal slices, padding if needed, and return slice `index`."""
    if parts == 1:
        return batch
    size = tf.shape(batch["weight"])[0]
    rows = index + parts * tf.range((size + parts - 1) // parts)
    part = {name: tf.gather(values, rows % size) for name, values in batch.items()}
    return {**part, "weight": part["weight"] * tf.cast(rows < size, tf.float32)[:, None]}
