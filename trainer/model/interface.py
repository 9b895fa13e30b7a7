"""`Tokenizer` and `CaptionModel`: all that training, search, sampling and export know of a model.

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
    reserved: Sequence[int] = ()  # others that no caption may hold

    @abstractmethod
    def ids(self, caption: str) -> list[int]:
        """Of any text, as a caption, without `start` and `end`."""

    @abstractmethod
    def spellings(self) -> Sequence[bytes]:
        """By id, the UTF-8 that it adds to a caption, with any space before it."""

    def text(self, ids: tf.Tensor) -> tf.Tensor:
        """Padded ids [..., T] -> valid UTF-8 [...]."""
        joined = tf.strings.reduce_join(tf.gather(tf.constant(self.spellings()), ids), axis=-1)
        # A character may span tokens, and the model may leave one unfinished.
        return tf.strings.strip(tf.strings.unicode_transcode(joined, "UTF-8", "UTF-8", "ignore"))

    def pieces(self, ids: tf.Tensor) -> tf.Tensor:
        """Each id's own text, to label attention maps."""
        return self.text(ids[..., None])

    def context_ids(self, text: str) -> list[int]:
        """Of `captions.text.context.as_text`, if the family `reads_context`."""
        raise NotImplementedError

    def context_ids_in_graph(self, texts: tf.Tensor) -> tf.Tensor:
        """The same for texts [P], padded, in ops that every server has."""
        raise NotImplementedError

    def files(self) -> Mapping[str, Path]:
        """What an exported model keeps of it, by name, beside the words that every model has."""
        return {}

    def is_text(self) -> tf.Tensor:
        """[V]: whether a token may stand inside a caption."""
        return tf.constant(~np.isin(np.arange(self.size), [self.end, *self.reserved]))


class Encoder(Protocol):
    """JPEG or PNG bytes [P] -> vector [P, D], and grid [P, N, C] or None, in float32."""

    side: int  # a photo is first squashed to this square,
    resampling: str  # with "bilinear", "bicubic" or "lanczos3"

    @property
    def vector_size(self) -> int: ...
    @property
    def grid_shape(self) -> tuple[int, int] | None: ...
    @property
    def variables(self) -> Sequence[tf.Variable]: ...
    def __call__(self, photos: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor | None]: ...
    def from_pixels(self, images: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor | None]:
        """The same from those squares [P, side, side, 3], in 0..255."""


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
    """What any model is built from. Each kind reads the parts that it needs."""

    backbone: Backbone
    settings: ModelSettings = field(default_factory=ModelSettings)
    decoder: DecoderSettings = field(default_factory=DecoderSettings)
    words: Sequence[str] = ()  # Transform's, most frequent first
    keep_case: bool = False
    members: Sequence["ModelSpec"] = ()  # all of them, if it is an ensemble
    context: Sequence[str] = ()  # the columns that it reads beside the photo


class Servable(NamedTuple):
    """A model as it is exported. It loads in float32."""

    encoder: Encoder
    model: "CaptionModel"
    tracked: Sequence[Any]  # what the SavedModel must hold
    shared: Mapping[str, Path] = {}  # frozen files to link into it, by their paths there
    use_bfloat16: Callable[[], None] | None = None  # changes the loaded model's weights for that


class CaptionModel(ABC):
    """Generation is a `prefill` and then a `step` for each token; training is one `sequence`."""

    weights_file: ClassVar[str] = "assets.extra/decoder.safetensors"  # in an exported model
    photos_per_batch: ClassVar[int] = 50  # in validation
    fits_float16: ClassVar[bool] = True

    tokenizer: Tokenizer
    precision: str  # of the matrix products
    variables: Mapping[str, tf.Variable]  # everything that is fitted, and nothing frozen
    output_size: int  # H; only an ensemble asks for it
    has_attention: bool = False

    @classmethod
    @abstractmethod
    def build(cls, spec: ModelSpec, precision: str = "float32", seed: int = 0) -> "CaptionModel":
        """The part that reads features."""

    @classmethod
    @abstractmethod
    def load_tokenizer(cls, spec: ModelSpec) -> Tokenizer: ...

    @classmethod
    @abstractmethod
    def load_encoder(cls, backbone: Backbone, precision: str = "float32") -> Encoder:
        """The part that makes features. It is frozen, so they are stored, and it loads apart."""

    @classmethod
    def tunable_encoder(
        cls, backbone: Backbone, tuned: Path | None, phase: FineTunePhase
    ) -> TunableEncoder:
        """The encoder for this phase, with the weights that earlier ones `tuned`."""
        raise InputError(f"The encoder of {backbone.model} cannot be fine-tuned.")

    @classmethod
    def servable(cls, spec: ModelSpec, weights: Arrays, tuned: Path | None) -> Servable:
        encoder, model = cls.load_encoder(spec.backbone), cls.build(spec)
        model.set_weights(weights)
        return Servable(encoder, model, [*encoder.variables, *model.variables.values()])

    @classmethod
    def architecture(cls, spec: ModelSpec) -> dict[str, Any]:
        """By setting, what two models must share for one's weights to suit the other."""
        return {"model.name": spec.backbone.model, "model.weights": spec.backbone.feature_key}

    @classmethod
    def recipe(cls, spec: ModelSpec) -> list[Any]:
        """All of the spec that bears on training. It names the checkpoints."""
        return [cls.architecture(spec)]

    @abstractmethod
    def prefill(
        self, features: Features, copies: int | tf.Tensor, dropout: Dropout
    ) -> tuple[Nest, Nest]:
        """For `copies` adjacent rows a photo: the memory, which no step changes, and the state.

        An axis of the state along which it grows must have no static size.
        """

    @abstractmethod
    def step(self, tokens: tf.Tensor, memory: Nest, state: Nest) -> tuple[tf.Tensor, Nest]:
        """Read one token [R] of each caption. Gives outputs [R, H] and the next state."""

    @abstractmethod
    def sequence(self, features: Features, tokens: tf.Tensor, dropout: Dropout) -> tf.Tensor:
        """The outputs [R, T, H] that steps would give for tokens [P, K, T]."""

    @abstractmethod
    def logits(self, outputs: tf.Tensor) -> tf.Tensor:
        """[rows, H] -> float32 [rows, V]. Padding never gets this far."""

    def read(self, features: Features, tokens: tf.Tensor) -> tf.Tensor:
        """`sequence` for one caption [P, T] of each photo, in ops that every server has."""
        return self.sequence(features, tokens[:, None], Dropout())

    def reorder(self, state: Nest, rows: tf.Tensor) -> Nest:
        """The state of these rows [R]. Beams never move to another photo."""
        return tf.nest.map_structure(lambda part: tf.gather(part, rows), state)

    def attention(self, features: Features, tokens: tf.Tensor) -> tf.Tensor:
        """If `has_attention`: each grid cell's weight [P, T, N] at each of tokens [P, T]."""
        raise NotImplementedError

    def initialize(self, sample: Callable[[str], np.ndarray], counts: np.ndarray) -> None:  # noqa: B027
        """Fit a new model to a sample of a feature, by name, and to each token's count [V]."""

    def bonus_tokens(self, lengths: Sequence[int]) -> int | None:
        """How many tokens earn the search's bonus, given the training captions' lengths."""
        return None  # all of them

    def carry_over(self, weights: Arrays, words: Sequence[str]) -> str:
        """Take the weights of a model of the same architecture. Returns what was taken."""
        shapes = {name: tuple(variable.shape) for name, variable in self.variables.items()}
        if shapes != {name: array.shape for name, array in weights.items()}:
            raise ShowtellError("Its weights have other shapes.")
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
    """The same tensor, with no more of its shape known to a graph loop than this."""
    return tf.raw_ops.PlaceholderWithDefault(input=tensor, shape=shape)


def repeat_rows(nest: Nest, copies: int | tf.Tensor) -> Nest:
    if isinstance(copies, int) and copies == 1:
        return nest

    def repeat(rows: tf.Tensor) -> tf.Tensor:
        return tf.gather(rows, tf.range(tf.shape(rows)[0] * copies) // copies)

    return tf.nest.map_structure(repeat, nest)
