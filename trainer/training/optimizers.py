"""Optimizers as TensorFlow's fused kernels.

Adam, the default, is a fifth faster than Keras's under XLA. The others gain under 15%, and
stay because checkpoints hold these kernels' slots. Keras's differ: its momentum includes the rate.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import tensorflow as tf

from trainer.settings import Phase

_BETA1, _BETA2, _EPSILON = 0.9, 0.999, 1e-8


def _adam(
    var: tf.Tensor, grad: tf.Tensor, lr: tf.Tensor, count: tf.Tensor, *slots: tf.Tensor
) -> None:
    tf.raw_ops.ResourceApplyAdam(
        var=var, m=slots[0], v=slots[1], beta1_power=_BETA1**count, beta2_power=_BETA2**count,
        lr=lr, beta1=_BETA1, beta2=_BETA2, epsilon=_EPSILON, grad=grad,
    )  # fmt: skip


def _sgd(var: tf.Tensor, grad: tf.Tensor, lr: tf.Tensor, *_: tf.Tensor) -> None:
    tf.raw_ops.ResourceApplyGradientDescent(var=var, alpha=lr, delta=grad)


def _momentum(
    var: tf.Tensor, grad: tf.Tensor, lr: tf.Tensor, _: tf.Tensor, speed: tf.Tensor
) -> None:
    tf.raw_ops.ResourceApplyMomentum(var=var, accum=speed, lr=lr, grad=grad, momentum=_BETA1)


def _adagrad(
    var: tf.Tensor, grad: tf.Tensor, lr: tf.Tensor, _: tf.Tensor, total: tf.Tensor
) -> None:
    tf.raw_ops.ResourceApplyAdagradV2(var=var, accum=total, lr=lr, epsilon=_EPSILON, grad=grad)


def _rmsprop(
    var: tf.Tensor, grad: tf.Tensor, lr: tf.Tensor, _: tf.Tensor, *slots: tf.Tensor
) -> None:
    tf.raw_ops.ResourceApplyRMSProp(
        var=var,
        ms=slots[0],
        mom=slots[1],
        lr=lr,
        rho=_BETA1,
        momentum=0.0,
        epsilon=1e-10,
        grad=grad,
    )


class _Rule(NamedTuple):
    apply: Callable[..., None]
    slots: int


_RULES = {
    "adam": _Rule(_adam, 2),
    "sgd": _Rule(_sgd, 0),
    "momentum": _Rule(_momentum, 1),
    "adagrad": _Rule(_adagrad, 1),
    "rmsprop": _Rule(_rmsprop, 2),
}


class Optimizer:
    """Updates a group of variables. Each replica updates its own copy with the same gradients."""

    def __init__(
        self, name: str, variables: Mapping[str, tf.Variable], rate: float, weight_decay: float
    ) -> None:
        self.names, self.variables = list(variables), list(variables.values())
        self._rule, self._rate, self._weight_decay = _RULES[name], rate, weight_decay
        self._slots = [
            [
                tf.Variable(tf.zeros(variable.shape), trainable=False)
                for _ in range(self._rule.slots)
            ]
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
        """Make update number `count`, from 1, at this share of the full rate."""
        rate = self._rate * share
        for variable, gradient, slots in zip(self.variables, gradients, self._slots, strict=True):
            handles = [slot.handle for slot in slots]
            self._rule.apply(variable.handle, gradient, rate, tf.cast(count, tf.float32), *handles)

    def decay(self, share: tf.Tensor, steps: int) -> None:
        """Shrink the matrices by so many steps' weight decay, on all replicas at once."""
        factor = (1 - self._rate * share * self._weight_decay) ** steps
        for variable in self.variables:
            if self._weight_decay and variable.shape.rank > 1:
                variable.assign(variable * factor)


def rate_share(phase: Phase, step: int, total_steps: int, steps_per_epoch: int) -> float:
    """The share of the phase's learning rate that its schedule gives to `step`, from 0."""
    rising = min(math.ceil(phase.warmup * total_steps), total_steps - 1)
    if step < rising:
        return (step + 1) / (rising + 1)
    if phase.schedule == "cosine":
        return 0.5 * (1 + math.cos(math.pi * (step - rising) / (total_steps - rising)))
    if phase.schedule == "staircase":
        return 0.5 ** math.floor(step / steps_per_epoch / phase.halve_every)
    return 1.0
