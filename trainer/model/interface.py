"""This module defines `Tokenizer` and `CaptionModel`, which training, search and export work with.

In the shapes, P counts photos, K the captions of each, R = P * K rows, T tokens, and V the
tokenizer's size.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, Protocol

import numpy as np
import tensorflow as tf

from captions.errors import InputError, ShowtellError
from trainer.model.backbone import Backbone
from trainer.model.dropout import Dropout
from trainer.settings import DecoderSettings, FineTunePhase, ModelSettings

Arrays = Mapping[str, np.ndarray]
# "vector" [P, D] and, if the model reads them, "grid" [P, N, C] and the ids of "context" [P, X]
Features = Mapping[str, tf.Tensor]
Nest = Any  # tuples, lists and dicts of tensors


class Tokenizer(ABC):
    size: int
    start: int  # what a model reads before a caption's first token
    end: int  # ends a caption, and pads it
    reserved: Sequence[int] = ()  # other ids that must not appear in a caption

    @abstractmethod
    def ids(self, caption: str) -> list[int]:
        """Tokenize a caption, without adding the `start` and `end` tokens."""

    @abstractmethod
    def spellings(self) -> Sequence[bytes]:
        """Return each token's UTF-8 bytes, including any leading space, indexed by token id."""

    def text(self, ids: tf.Tensor) -> tf.Tensor:
        """Decode padded token ids to valid UTF-8 strings, joining them along the last axis."""
        joined = tf.strings.reduce_join(tf.gather(tf.constant(self.spellings()), ids), axis=-1)
        # A character may span tokens, and the model may leave one unfinished.
        return tf.strings.strip(tf.strings.unicode_transcode(joined, "UTF-8", "UTF-8", "ignore"))

    def pieces(self, ids: tf.Tensor) -> tf.Tensor:
        return self.text(ids[..., None])

    def context_ids(self, text: str) -> list[int]:
        """Tokenize the text of a photo's table cells, for a model whose prompt includes them."""
        raise NotImplementedError

    def context_ids_in_graph(self, texts: tf.Tensor) -> tf.Tensor:
        """Tokenize the text of each photo's table cells to padded ids, in TensorFlow ops."""
        raise NotImplementedError

    def files(self) -> Mapping[str, Path]:
        return {}

    def is_text(self) -> tf.Tensor:
        """Return a mask over the vocabulary of the tokens that may appear inside a caption."""
        return tf.constant(~np.isin(np.arange(self.size), [self.end, *self.reserved]))


class Encoder(Protocol):
    """A network that encodes each photo's bytes as a vector and, optionally, a spatial grid."""

    side: int  # a photo is first resized to a square with this side,
    resampling: str  # with "bilinear", "bicubic" or "lanczos3"

    @property
    def vector_size(self) -> int: ...
    @property
    def grid_shape(self) -> tuple[int, int] | None: ...
    @property
    def variables(self) -> Sequence[tf.Variable]: ...
    def __call__(self, photos: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor | None]: ...
    def from_pixels(self, images: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor | None]:
        """Encode photos that are already decoded to pixels [photos, side, side, 3] in 0..255."""


class TunableEncoder(Protocol):
    @property
    def trainable(self) -> Mapping[str, tf.Variable]: ...
    def __call__(
        self, photos: tf.Tensor, training: bool = False, seed: tf.Tensor | None = None
    ) -> tuple[tf.Tensor, tf.Tensor | None]: ...
    def get_weights(self) -> Arrays: ...
    def set_weights(self, arrays: Arrays) -> None: ...


@dataclass(frozen=True)
class ModelSpec:
    backbone: Backbone
    settings: ModelSettings = field(default_factory=ModelSettings)
    decoder: DecoderSettings = field(default_factory=DecoderSettings)
    words: Sequence[str] = ()  # the vocabulary from Transform, most frequent first
    keep_case: bool = False
    members: Sequence["ModelSpec"] = ()  # the spec of every member, if this is an ensemble
    context: Sequence[str] = ()  # the columns that it reads beside the photo


class Servable(NamedTuple):
    """A trained encoder and model, ready to be exported in float32, with the files they need."""

    encoder: Encoder
    model: "CaptionModel"
    tracked: Sequence[Any]  # the variables and assets that the SavedModel must hold
    shared: Mapping[str, Path] = {}  # frozen files to link into it, by their paths there
    use_bfloat16: Callable[[], None] | None = None  # converts the loaded weights to bfloat16


class CaptionModel(ABC):
    """A model that writes captions with `prefill` and then `step`, and trains with `sequence`."""

    weights_file: ClassVar[str] = "assets.extra/decoder.safetensors"  # in an exported model
    photos_per_batch: ClassVar[int] = 50  # in validation
    fits_float16: ClassVar[bool] = True

    tokenizer: Tokenizer
    precision: str  # of the matrix products
    variables: Mapping[str, tf.Variable]  # the trained variables, without the frozen ones
    output_size: int  # H; only an ensemble asks for it
    has_attention: bool = False

    @classmethod
    @abstractmethod
    def build(cls, spec: ModelSpec, precision: str = "float32", seed: int = 0) -> "CaptionModel":
        """Build the trainable part of the model, which turns photo features into captions."""

    @classmethod
    @abstractmethod
    def load_tokenizer(cls, spec: ModelSpec) -> Tokenizer: ...

    @classmethod
    @abstractmethod
    def load_encoder(cls, backbone: Backbone, precision: str = "float32") -> Encoder:
        """Load the frozen encoder alone. Its features are stored, so training does not need it."""

    @classmethod
    def tunable_encoder(
        cls, backbone: Backbone, tuned: Path | None, phase: FineTunePhase
    ) -> TunableEncoder:
        """Load the encoder for fine-tuning. `tuned` holds weights from earlier phases, if any."""
        raise InputError(
            f"The encoder of {backbone.model} cannot be fine-tuned. Remove the fine_tune phase "
            "from train.phases."
        )

    @classmethod
    def servable(cls, spec: ModelSpec, weights: Arrays, tuned: Path | None) -> Servable:
        encoder, model = cls.load_encoder(spec.backbone), cls.build(spec)
        model.set_weights(weights)
        return Servable(encoder, model, [*encoder.variables, *model.variables.values()])

    @classmethod
    def architecture(cls, spec: ModelSpec) -> dict[str, Any]:
        """Return the settings that two models must share for one to load the other's weights."""
        return {"model.name": spec.backbone.model, "model.weights": spec.backbone.feature_key}

    @classmethod
    def recipe(cls, spec: ModelSpec) -> list[Any]:
        """Return the model settings that affect training. Checkpoints are reused if they match."""
        return [cls.architecture(spec)]

    @abstractmethod
    def prefill(
        self, features: Features, copies: int | tf.Tensor, dropout: Dropout
    ) -> tuple[Nest, Nest]:
        """Start `copies` captions for each photo. Return what every `step` reads, and the state.

        Any axis of the state that grows with each step must have no static size.
        """

    @abstractmethod
    def step(self, tokens: tf.Tensor, memory: Nest, state: Nest) -> tuple[tf.Tensor, Nest]:
        """Read one token of each caption. Return outputs [captions, width] and the next state."""

    @abstractmethod
    def sequence(self, features: Features, tokens: tf.Tensor, dropout: Dropout) -> tf.Tensor:
        """Return the output at every position of whole captions [photos, captions, tokens]."""

    @abstractmethod
    def logits(self, outputs: tf.Tensor) -> tf.Tensor:
        """Turn the model's outputs [tokens, width] into float32 logits [tokens, vocabulary]."""

    def read(self, features: Features, tokens: tf.Tensor) -> tf.Tensor:
        """Return the output at every position of one caption per photo, with exportable ops."""
        return self.sequence(features, tokens[:, None], Dropout())

    def reorder(self, state: Nest, rows: tf.Tensor) -> Nest:
        """Reorder the state to follow the beams `rows` that beam search kept for each photo."""
        return tf.nest.map_structure(lambda part: tf.gather(part, rows), state)

    def attention(self, features: Features, tokens: tf.Tensor) -> tf.Tensor:
        """Return each token's attention over the photo's grid, as [photos, tokens, cells]."""
        raise NotImplementedError

    def initialize(self, sample: Callable[[str], np.ndarray], counts: np.ndarray) -> None:  # noqa: B027
        """Initialize weights from the training data: a `sample` of features, and token `counts`."""

    def bonus_tokens(self, lengths: Sequence[int]) -> int | None:
        """Return how many tokens earn beam search's length bonus, or None if all of them do."""
        return None  # all of them

    def carry_over(self, weights: Arrays, words: Sequence[str]) -> str:
        """Load an earlier model's weights, and return a phrase that says how much was copied."""
        shapes = {name: tuple(variable.shape) for name, variable in self.variables.items()}
        if shapes != {name: array.shape for name, array in weights.items()}:
            raise ShowtellError("The served model's weights have different shapes from this run's.")
        self.set_weights(weights)
        return "every weight carried over"

    @property
    def trainable(self) -> dict[str, tf.Variable]:
        return {name: each for name, each in self.variables.items() if each.trainable}

    def get_weights(self) -> dict[str, np.ndarray]:
        return {name: variable.numpy() for name, variable in self.variables.items()}

    def set_weights(self, weights: Arrays) -> None:
        for name, variable in self.variables.items():
            variable.assign(weights[name])


def growing(tensor: tf.Tensor, shape: list[int | None]) -> tf.Tensor:
    """Relax a tensor's static shape to `shape`, so that it can grow inside a tf.while_loop."""
    return tf.raw_ops.PlaceholderWithDefault(input=tensor, shape=shape)


def repeat_rows(nest: Nest, copies: int | tf.Tensor) -> Nest:
    if isinstance(copies, int) and copies == 1:
        return nest

    def repeat(rows: tf.Tensor) -> tf.Tensor:
        return tf.gather(rows, tf.range(tf.shape(rows)[0] * copies) // copies)

    return tf.nest.map_structure(repeat, nest)
