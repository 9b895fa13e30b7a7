"""This module traces each function of an export once, and declares the signatures' inputs.

Tracing a language model's layers again for each signature would be much of an export's time.
"""

import inspect
import threading
from collections.abc import Callable, Mapping
from typing import Any

import tensorflow as tf

from trainer.export.batching import Tensors
from trainer.model.dropout import Dropout
from trainer.model.interface import CaptionModel, Features, Nest
from trainer.request import OPTIONS, Option, input_names, signature_inputs

Specs = dict[str, tf.TensorSpec]


class Traces:
    """A cache of traced functions by name. Each takes and returns a dict of tensors."""

    def __init__(self) -> None:
        self._traces: dict[str, Callable] = {}
        self._tracing = threading.RLock()  # an untuned model is traced by the threads that call it

    def of(self, function: Callable[[Tensors], Tensors], specs: Specs) -> Callable:
        """Return `function` as a concrete function of the named tensors `specs`, traced once."""

        def by_name(**inputs: tf.Tensor) -> Tensors:
            return function(inputs)

        name = by_name.__name__ = function.__name__
        with self._tracing:
            if name not in self._traces:
                named = {key: tf.TensorSpec(s.shape, s.dtype, key) for key, s in specs.items()}
                with tf.init_scope():  # one trace may first be needed inside another
                    traced = tf.function(by_name, autograph=False)
                    self._traces[name] = traced.get_concrete_function(**named)
        return self._traces[name]

    def call(
        self, function: Callable[[Tensors], Tensors], specs: Specs, inputs: Tensors
    ) -> Tensors:
        return self.of(function, specs)(**only(inputs, specs))


class SharedSteps:
    """A model wrapper that traces `prefill` and `step` once, for all searches and samplers."""

    def __init__(self, model: CaptionModel, features: dict[str, tf.TensorSpec]) -> None:
        self._model = model
        self._prefill = _function(
            lambda given, copies: model.prefill(given, copies, Dropout()),
            [features, tf.TensorSpec([], tf.int32)],
        )
        self._step: Callable | None = None

    def __getattr__(self, name: str) -> Any:
        return getattr(self._model, name)

    def prefill(self, features: Features, copies: tf.Tensor, dropout: Dropout) -> tuple[Nest, Nest]:
        started = self._prefill(features, copies)
        if self._step is None:
            specs = tf.nest.map_structure(tf.TensorSpec.from_tensor, started)
            self._step = _function(self._model.step, [tf.TensorSpec([None], tf.int32), *specs])
        return started

    def step(self, tokens: tf.Tensor, memory: Nest, state: Nest) -> tuple[tf.Tensor, Nest]:
        assert self._step
        return self._step(tokens, memory, state)


def signature(
    name: str,
    body: Callable[[Tensors, Tensors], Tensors],
    required: Specs,
    defaults: Mapping[str, Any],
) -> Callable:
    """Build a serving signature that takes the `required` inputs and its decoding options.

    A caller gives each option as a scalar or for each photo. `body` always gets one for each photo.
    """
    names, usual = input_names(name), signature_inputs(name, defaults)

    def call(*values: tf.Tensor) -> Tensors:
        given = dict(zip(required, values, strict=False))
        options = {
            option: _checked(OPTIONS[option], names[option], value, given["image"])
            for option, value in zip(names, values[len(given) :], strict=True)
        }
        return body(given, options)

    # TensorFlow records defaults in the SignatureDef only if they are Python parameter defaults.
    declared: dict[str, Any] = dict.fromkeys(required, inspect.Parameter.empty)
    declared |= {key: tf.constant(value) for key, value in usual.items()}
    kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
    parameters = [inspect.Parameter(key, kind, default=d) for key, d in declared.items()]
    call.__name__ = name
    call.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    specs = [tf.TensorSpec(spec.shape, spec.dtype, key) for key, spec in required.items()]
    return _function(call, specs + [tf.TensorSpec(None, declared[k].dtype, k) for k in usual])


def only(inputs: Tensors, specs: Specs) -> Tensors:
    return {name: inputs[name] for name in specs}


def _checked(option: Option, name: str, value: tf.Tensor, image: tf.Tensor) -> tf.Tensor:
    """Give a decoding option one value per photo, and fail the request if it is out of bounds."""
    size = value
    if option.kind is str:
        size = tf.strings.length(tf.strings.regex_replace(value, "\n", ""))
    is_within = tf.reduce_all((size >= option.low) & (size <= option.high))
    with tf.control_dependencies([tf.Assert(is_within, [f"{name} must be from {option.bounds}"])]):
        return tf.ensure_shape(tf.broadcast_to(value, tf.shape(image)), [None])


def _function(body: Callable, specs: list[Any]) -> Callable:
    return tf.function(body, specs, autograph=False)
