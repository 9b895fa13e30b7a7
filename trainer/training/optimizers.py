"""This module implements the optimizers by calling TensorFlow's fused kernels directly.

Keras's optimizers are as fast only under XLA: without it, an Adam step for Show and Tell takes 17.5
CPU ms, not 7.9. Under XLA they fail inside a MirroredStrategy, and the first update of 420 adapter
matrices takes 33 CPU seconds, not 3. benchmarks/keras_parts.py compares them.
"""

import math
from collections.abc import Mapping, Sequence

import tensorflow as tf

from trainer.settings import Phase

_BETA1, _BETA2, _EPSILON = 0.9, 0.999, 1e-8
_SLOTS = {"adam": 2, "sgd": 0, "momentum": 1, "adagrad": 1, "rmsprop": 2}


def _update(
    name: str, slots: list[tf.Tensor], count: tf.Tensor, lr: tf.Tensor, **given: tf.Tensor
) -> None:
    """Update one variable with the optimizer `name`. `count` is the step number, from 1."""
    ops = tf.raw_ops
    match name:
        case "adam":
            betas = {"beta1": _BETA1, "beta2": _BETA2}
            powers = {f"{key}_power": beta**count for key, beta in betas.items()}
            ops.ResourceApplyAdam(
                m=slots[0], v=slots[1], lr=lr, epsilon=_EPSILON, **betas, **powers, **given
            )
        case "sgd":
            ops.ResourceApplyGradientDescent(var=given["var"], alpha=lr, delta=given["grad"])
        case "momentum":
            ops.ResourceApplyMomentum(accum=slots[0], lr=lr, momentum=_BETA1, **given)
        case "adagrad":
            ops.ResourceApplyAdagradV2(accum=slots[0], lr=lr, epsilon=_EPSILON, **given)
        case "rmsprop":
            ops.ResourceApplyRMSProp(
                ms=slots[0], mom=slots[1], lr=lr, rho=_BETA1, momentum=0.0, epsilon=1e-10, **given
            )


class Optimizer:
    """An optimizer for a group of variables. Every replica applies the same gradients."""

    def __init__(
        self, name: str, variables: Mapping[str, tf.Variable], rate: float, weight_decay: float
    ) -> None:
        self.names, self.variables = list(variables), list(variables.values())
        self._name, self._rate, self._weight_decay = name, rate, weight_decay
        self._slots = [
            [tf.Variable(tf.zeros(variable.shape), trainable=False) for _ in range(_SLOTS[name])]
            for variable in self.variables
        ]

    @property
    def slots(self) -> dict[str, tf.Variable]:
        return {
            f"slot{number}.{name}": slot
            for name, slots in zip(self.names, self._slots, strict=True)
            for number, slot in enumerate(slots)
        }

    def apply(self, gradients: Sequence[tf.Tensor], share: tf.Tensor, count: tf.Tensor) -> None:
        """Apply update number `count` (from 1), at `share` of the peak learning rate."""
        rate, count = self._rate * share, tf.cast(count, tf.float32)
        for variable, gradient, slots in zip(self.variables, gradients, self._slots, strict=True):
            handles = [slot.handle for slot in slots]
            _update(self._name, handles, count, rate, var=variable.handle, grad=gradient)

    def decay(self, share: tf.Tensor, steps: int) -> None:
        """Apply `steps` steps' worth of weight decay to the matrices, on all replicas at once."""
        factor = (1 - self._rate * share * self._weight_decay) ** steps
        for variable in self.variables:
            if self._weight_decay and variable.shape.rank > 1:
                variable.assign(variable * factor)


def rate_share(phase: Phase, step: int, total_steps: int, steps_per_epoch: int) -> float:
    """Return the scheduled learning rate at `step` (from 0), as a share of the peak rate."""
    rising = min(math.ceil(phase.warmup * total_steps), total_steps - 1)
    if step < rising:
        return (step + 1) / (rising + 1)
    if phase.schedule == "cosine":
        return 0.5 * (1 + math.cos(math.pi * (step - rising) / (total_steps - rising)))
    if phase.schedule == "staircase":
        return 0.5 ** math.floor(step / steps_per_epoch / phase.halve_every)
    return 1.0
