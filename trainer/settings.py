"""The `model`, `decoder`, `train` and `search` sections of the config."""

import re
from typing import Annotated, Any, ClassVar, Literal, get_args

from pydantic import Field, JsonValue, field_validator, model_validator

from captions.limits import MAX_CAPTION_TOKENS
from captions.section import Defaults, Section
from trainer.registry import DECODERS, MODELS, SCRATCH
from trainer.request import OPTIONS

MAX_SEED = 2**31 - 1
USUAL_MAX_LENGTH = 20

_Size = Annotated[int, Field(ge=1, le=8192)]
_Share = Annotated[float, Field(ge=0, lt=1)]
_Epochs = Annotated[float, Field(gt=0, le=100_000)]
_Rate = Annotated[float, Field(gt=0, le=1000)]
_BatchSize = Annotated[int, Field(ge=1, le=65_536)]


Projection = Literal["q_proj", "k_proj", "v_proj", "o_proj", "gate_proj", "up_proj", "down_proj"]


def _bounded(name: str, default: float | None) -> Any:
    option = OPTIONS[name]
    return Field(default=default, ge=option.kind(option.low), le=option.kind(option.high))


class ModelSettings(Section):
    """Which model a run trains. Only the pretrained one reads the settings after `name`."""

    NAMES: ClassVar[tuple[str, ...]] = ()  # that are allowed beside those of MODELS

    name: str = SCRATCH
    """`scratch` (an encoder and a decoder), or the pretrained `smolvlm-256m` or `smolvlm-500m`."""
    weights: str | None = Field(default=None, min_length=1)
    """A folder with this model or another of its family; unset, it comes from the hub, once."""
    prompt: str = Field(
        default="Write a one-sentence caption for this photo.", min_length=1, max_length=1000
    )
    """What the model is asked about each photo."""
    checker: bool = True
    """[The Checker](confidence.md#the-checker) uses SigLIP 2, and not the model's own features."""
    rank: int = Field(default=8, ge=1, le=256)
    """Rank of the LoRA adapters."""
    alpha: float = Field(default=16, gt=0, le=1024)
    """An adapter's output is scaled by this over its rank."""
    targets: list[Projection] = Field(default=list(get_args(Projection)), min_length=1)
    """The projections that get an adapter, in every layer of the language model."""
    adapt_prompt: bool = False
    """Adapt the reading of the photo and the prompt too, which takes twice as long to train."""
    dropout: _Share = 0.0
    """Share of the adapters' inputs dropped in training."""

    @field_validator("name")
    @classmethod
    def _is_known(cls, name: str) -> str:
        if name not in (*cls.NAMES, *MODELS):
            raise ValueError(f"must be one of {', '.join((*cls.NAMES, *MODELS))}")
        return name


class DecoderSettings(Section):
    """The network that turns a photo's features into words."""

    name: str = "show_and_tell"
    """`show_and_tell`, `attention`, `transformer` or `module:Class`. Unset, a run chooses."""
    embedding_size: _Size = 512
    """Width of the word embeddings."""
    hidden_size: _Size = 512
    """Width of the LSTM, or of the Transformer."""
    attention_size: _Size = 256
    """Width of the grid's keys and values, for decoders that attend."""
    layers: int = Field(default=2, ge=1, le=48)
    """The Transformer's blocks."""
    heads: int = Field(default=8, ge=1, le=128)
    """The Transformer's attention heads. They must divide `hidden_size` and `attention_size`."""
    dropout: _Share = 0.3
    """Share of the LSTM's inputs and outputs, or of each block's, dropped in training."""
    feature_dropout: _Share = 0.4
    """Share of the photo's vector dropped in training, against memorizing the photos."""
    standardize: bool = True
    """Scale each feature by its mean and deviation over the training photos."""
    tie_embeddings: bool = True
    """Use the word embeddings as the output layer's weights too."""
    init: Literal["scaled", "uniform"] = "scaled"
    """`scaled` fits each layer's width and starts from the word frequencies; `uniform` is ±0.08."""
    options: dict[str, JsonValue] = Field(default_factory=dict)
    """Free-form settings for your own decoder."""

    @field_validator("name")
    @classmethod
    def _is_known_or_importable(cls, name: str) -> str:
        if name not in DECODERS and not re.fullmatch(r"\w+(\.\w+)*:\w+", name):
            raise ValueError(f"must be {', '.join(DECODERS)}, or your own class as module:Class")
        return name

    @model_validator(mode="after")
    def _heads_divide_the_widths(self) -> "DecoderSettings":
        widths = self.hidden_size, self.attention_size
        if self.name == "transformer" and any(width % self.heads for width in widths):
            raise ValueError(f"heads is {self.heads}, and must divide {widths[0]} and {widths[1]}")
        return self

    def for_keys(self) -> dict[str, Any]:
        """What names its checkpoints: not the Transformer's settings, for another decoder."""
        if self.name == "transformer":
            return self.model_dump()
        usual = {"layers", "heads"} - self.model_dump(exclude_defaults=True).keys()
        return self.model_dump(exclude=usual)


class Phase(Section):
    """What every phase of training has."""

    epochs: _Epochs = 8
    """Passes over the training data; a fraction is allowed."""
    max_steps: int | None = Field(default=None, ge=1)
    """End the phase after this many steps, if its epochs would take more."""
    batch_size: _BatchSize = 64
    """Captions per step, over all devices together."""
    accumulation_steps: int = Field(default=1, ge=1, le=1024)
    """Pass each batch in this many parts and add up their gradients, to need less memory."""
    optimizer: Literal["adam", "sgd", "momentum", "adagrad", "rmsprop"] = "adam"
    """How gradients become updates."""
    learning_rate: _Rate = 0.002
    """The rate at the start of the schedule."""
    schedule: Literal["cosine", "constant", "staircase"] = "cosine"
    """`cosine` falls to zero at the phase's end; `staircase` halves every `halve_every` epochs."""
    warmup: _Share = 0.0
    """Share of the phase's steps over which the rate first rises from zero."""
    halve_every: _Epochs = 8
    """Epochs between halvings, for the staircase schedule."""
    clip_norm: float | None = Field(default=5.0, gt=0)
    """Scale down gradients whose global norm is above this; null turns clipping off."""
    weight_decay: float = Field(default=0.2, ge=0, le=10)
    """Each step shrinks the trained matrices by this times the learning rate."""
    average_decay: _Share = 0.997
    """Validate and keep a moving average of the trained weights, with this decay; 0 is off."""
    average_checkpoints: int | None = Field(default=None, ge=2, le=32)
    """Validate and keep the mean of the weights at the last so many validations; null is off."""
    validate_every: _Epochs = 1
    """Epochs between validations. The end of a phase is always validated."""
    patience: int | None = Field(default=None, ge=1)
    """Stop the phase after this many validations in a row without a new best."""


class LikelihoodPhase(Phase):
    """A phase that raises the likelihood of the training captions."""

    label_smoothing: _Share = 0.1
    """Share of each target's probability that is spread over the whole vocabulary."""
    scheduled_sampling_from: int | None = Field(default=None, ge=1)
    """From this epoch of the phase on, feed it its own words: 5% more each epoch, up to 25%."""


class CrossEntropyPhase(LikelihoodPhase):
    """More training like the first phase's, with other settings."""

    kind: Literal["cross_entropy"]
    """Selects this kind of phase."""
    epochs: _Epochs = 2
    """Passes over the training captions; a fraction is allowed."""
    learning_rate: _Rate = 0.0002
    """The rate at the start of the schedule."""


class SelfCriticalPhase(Phase):
    """Sample captions, and make those with the better CIDEr-D more likely."""

    kind: Literal["self_critical"]
    """Selects this kind of phase."""
    epochs: _Epochs = 3
    """Passes over the training photos; a fraction is allowed."""
    batch_size: _BatchSize = 32
    """Photos per step, over all devices together."""
    learning_rate: _Rate = 0.0001
    """The rate at the start of the schedule."""
    samples: int = Field(default=5, ge=2, le=64)
    """Captions sampled per photo. Each one's baseline is the mean reward of the others."""
    max_length: int = _bounded("max_length", 20)
    """Most tokens in a sampled caption."""
    temperature: float = Field(default=0.7, ge=0.1, le=2)
    """Below 1, the samples stay closer to the captions that search will find."""


class FineTunePhase(LikelihoodPhase):
    """Train the encoder too, from the photos."""

    kind: Literal["fine_tune"]
    """Selects this kind of phase."""
    epochs: _Epochs = 1
    """Passes over the training photos; a fraction is allowed."""
    batch_size: _BatchSize = 16
    """Photos per step, over all devices together."""
    learning_rate: _Rate = 0.0001
    """The decoder's rate at the start of the schedule."""
    captions_per_photo: int = Field(default=5, ge=1, le=64)
    """Most captions learned from each encoding of a photo."""
    encoder_learning_rate: _Rate = 0.00001
    """The encoder's rate at the start of the schedule."""
    encoder_weight_decay: float = Field(default=0.0, ge=0, le=10)
    """Each step shrinks the encoder's kernels by this times its learning rate."""
    layers: int | None = Field(default=None, ge=1)
    """Tune only the encoder's last so many blocks; null tunes all."""
    train_batch_norm: bool = False
    """Normalize by each batch's statistics and update the stored ones, instead of freezing them."""
    encoder_dropout: _Share = 0.0
    """Share of the encoder's output dropped in training."""
    crop: bool = True
    """Augment with random crops."""
    colour: bool = True
    """Augment with random brightness, saturation and contrast."""
    flip: bool = False
    """Augment with mirror images, which makes "left" and "right" in captions wrong."""


AnyPhase = LikelihoodPhase | SelfCriticalPhase
LaterPhase = Annotated[
    CrossEntropyPhase | SelfCriticalPhase | FineTunePhase, Field(discriminator="kind")
]


class TrainSettings(LikelihoodPhase):
    """The first phase, which is cross-entropy on frozen features, and what all phases share."""

    seed: int = Field(default=0, ge=0, le=MAX_SEED)
    """Seeds the first weights, the order of the batches, dropout and sampling."""
    precision: Literal["auto", "float32", "bfloat16", "float16"] = "auto"
    """Type of the matrix products in training. `auto` is the fastest that the hardware has."""
    validation_metric: Literal["cider", "bleu4", "loss"] = "cider"
    """Chooses the weights to keep, and drives early stopping."""
    validation_photos: int | None = Field(default=1000, ge=1)
    """Validate on at most this many `eval` photos; null is all of them."""
    checkpoint_seconds: float = Field(default=60, ge=0)
    """Seconds between the checkpoints that a restarted run resumes from."""
    warm_start: bool | Literal["auto"] = False
    """Start from the served model's weights, if they fit. `auto` does after a small addition."""
    warm_start_epochs: _Epochs = 1
    """Epochs of the first phase after a warm start. Later phases shrink in proportion."""
    warm_start_steps: int = Field(default=100, ge=0, le=10**9)
    """The fewest steps of the first phase after a warm start, however few the photos."""
    phases: list[LaterPhase] = Field(default_factory=list, max_length=16)
    """Later phases in order, each with a `kind`: cross_entropy, self_critical or fine_tune."""

    @field_validator("phases")
    @classmethod
    def _fine_tuning_is_last(cls, phases: list[LaterPhase]) -> list[LaterPhase]:
        for earlier, later in zip(phases, phases[1:], strict=False):
            if earlier.kind == "fine_tune" and later.kind != "fine_tune":
                raise ValueError(
                    f"put {later.kind} before fine_tune: it reads the frozen encoder's features"
                )
        return phases

    @model_validator(mode="after")
    def _each_phase_can_win(self) -> "TrainSettings":
        if self.validation_metric == "loss" and any(p.kind == "self_critical" for p in self.phases):
            raise ValueError(
                "a self_critical phase raises the loss, so its weights would never be kept: "
                "set validation_metric to cider or bleu4"
            )
        return self

    def with_defaults(self, defaults: Defaults, name: str) -> "TrainSettings":
        filled = super().with_defaults(defaults, name)
        phases = [each.with_defaults(defaults, each.kind) for each in filled.phases]
        return filled.changed({"phases": phases}, name) if phases else filled


class SearchSettings(Section):
    """Beam search in the exported model. Its other signatures can override these per request."""

    beam_size: int = _bounded("beam_size", 3)
    """Unfinished captions kept at each step."""
    max_length: int | None = _bounded("max_length", None)
    """Most tokens in a caption. Unset, 20, or more if the training captions need it."""
    length_penalty: float = _bounded("length_penalty", 0.0)
    """A caption's score is divided by its length to this power."""
    word_bonus: float = _bounded("word_bonus", 0.2)
    """Added to a caption's log probability for each token, since search favours short captions."""

    def length_limit(self, tokens: int) -> int:
        """`max_length` if the user set it, and otherwise one with room for so many tokens."""
        return self.max_length or min(max(USUAL_MAX_LENGTH, tokens), MAX_CAPTION_TOKENS)

    def with_room_for(self, tokens: int) -> "SearchSettings":
        return self.model_copy(update={"max_length": self.length_limit(tokens)})


def untuned_search(given: SearchSettings | None = None) -> SearchSettings:
    """Without training captions to go by, and without a tuned model's bonus: it would ramble."""
    return (given or SearchSettings()).with_room_for(60)
