"""This module combines models into an ensemble, which averages their next-token probabilities."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, TypeVar

import tensorflow as tf

from trainer.model.backbone import Backbone
from trainer.model.dropout import Dropout
from trainer.model.family import family
from trainer.model.interface import CaptionModel, Encoder, Features, ModelSpec, Nest, Tokenizer

Value = TypeVar("Value")


def joined(parts: Sequence[Mapping[str, Value]]) -> dict[str, Value]:
    """Merge the members' dicts, prefixing each key with `memberN/` except for the first member."""
    return {
        f"member{number}/{name}" if number else name: value
        for number, part in enumerate(parts)
        for name, value in part.items()
    }


def of_member(together: Mapping[str, Value], number: int) -> dict[str, Value]:
    owner = f"member{number}" if number else ""
    named = ((*name.rpartition("/"), value) for name, value in together.items())
    return {name: value for its_owner, _, name, value in named if its_owner == owner}


class Ensemble(CaptionModel):
    """A group of separately trained models that decode as one, with concatenated outputs."""

    def __init__(self, members: Sequence[CaptionModel]) -> None:
        self._members = members
        self.tokenizer, self.precision = members[0].tokenizer, members[0].precision
        self.variables = joined([member.variables for member in members])
        self.has_attention = any(member.has_attention for member in members)

    @classmethod
    def build(cls, spec: ModelSpec, precision: str = "float32", seed: int = 0) -> "Ensemble":
        return cls(
            [
                family(spec.backbone.model).model_class.build(each, precision, seed)
                for each in spec.members
            ]
        )

    @classmethod
    def load_tokenizer(cls, spec: ModelSpec) -> Tokenizer:
        return family(spec.backbone.model).model_class.load_tokenizer(spec)

    @classmethod
    def load_encoder(cls, backbone: Backbone, precision: str = "float32") -> Encoder:
        return family(backbone.model).model_class.load_encoder(backbone, precision)

    @classmethod
    def architecture(cls, spec: ModelSpec) -> dict[str, Any]:
        return joined(
            [family(spec.backbone.model).model_class.architecture(each) for each in spec.members]
        )

    def prefill(
        self, features: Features, copies: int | tf.Tensor, dropout: Dropout
    ) -> tuple[Nest, Nest]:
        starts = [member.prefill(features, copies, dropout) for member in self._members]
        return [memory for memory, _ in starts], [state for _, state in starts]

    def step(self, tokens: tf.Tensor, memory: Nest, state: Nest) -> tuple[tf.Tensor, Nest]:
        each = zip(self._members, memory, state, strict=True)
        steps = [member.step(tokens, *its_own) for member, *its_own in each]
        return tf.concat([outputs for outputs, _ in steps], 1), [state for _, state in steps]

    def sequence(self, features: Features, tokens: tf.Tensor, dropout: Dropout) -> tf.Tensor:
        return tf.concat([each.sequence(features, tokens, dropout) for each in self._members], 2)

    def read(self, features: Features, tokens: tf.Tensor) -> tf.Tensor:
        return tf.concat([member.read(features, tokens) for member in self._members], 2)

    def logits(self, outputs: tf.Tensor) -> tf.Tensor:
        widths = [member.output_size for member in self._members]
        parts = zip(self._members, tf.split(outputs, widths, 1), strict=True)
        log_probs = tf.stack([tf.nn.log_softmax(member.logits(part)) for member, part in parts])
        return tf.reduce_logsumexp(log_probs, 0) - math.log(len(widths))

    def attention(self, features: Features, tokens: tf.Tensor) -> tf.Tensor:
        maps = [each.attention(features, tokens) for each in self._members if each.has_attention]
        return tf.add_n(maps) / len(maps)
