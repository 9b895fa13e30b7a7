"""This module defines the `model`, `decoder`, `train` and `search` sections of the config."""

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
    """The model that a run trains. The settings after `name` are for the pretrained models."""

    NAMES: ClassVar[tuple[str, ...]] = ()  # names accepted beside those in MODELS

    name: str = SCRATCH
    """The model: `scratch` (a new decoder), or the pretrained `smolvlm-256m` or `smolvlm-500m`."""
    weights: str | None = Field(default=None, min_length=1)
    """A local folder with the pretrained model's files. If unset, they are downloaded once."""
    prompt: str = Field(
        default="Write a one-sentence caption for this photo.", min_length=1, max_length=1000
    )
    """The instruction that the pretrained model or a remote model is given with each photo."""
    checker: bool = True
    """Whether to score captions' confidence with SigLIP 2, instead of the model's own features."""
    rank: int = Field(default=8, ge=1, le=256)
    """Rank of the LoRA adapters."""
    alpha: float = Field(default=16, gt=0, le=1024)
    """LoRA's alpha: each adapter's output is multiplied by `alpha` / `rank`."""
    targets: list[Projection] = Field(default=list(get_args(Projection)), min_length=1)
    """The projections that get a LoRA adapter, in every layer of the language model."""
    adapt_prompt: bool = False
    """Apply the LoRA adapters to the photo and prompt tokens too. Training takes twice as long."""
    dropout: _Share = 0.0
    """The dropout rate on the LoRA adapters' inputs during training."""

    @field_validator("name")
    @classmethod
    def _is_known(cls, name: str) -> str:
        if name not in (*cls.NAMES, *MODELS):
            raise ValueError(f"must be one of {', '.join((*cls.NAMES, *MODELS))}")
        return name


class DecoderSettings(Section):
    """The network that turns a photo's features into words, for a model trained from scratch."""

    name: str = "show_and_tell"
    """The decoder: `show_and_tell`, `attention`, `transformer`, or your own as `module:Class`."""
    embedding_size: _Size = 512
    """Width of the word embeddings."""
    hidden_size: _Size = 512
    """Width of the LSTM, or of the Transformer."""
    attention_size: _Size = 256
    """Width of the attention keys and values, for the `attention` and `transformer` decoders."""
    layers: int = Field(default=2, ge=1, le=48)
    """The number of blocks in the `transformer` decoder."""
    heads: int = Field(default=8, ge=1, le=128)
    """The `transformer` decoder's attention heads. Must divide the hidden and attention sizes."""
    dropout: _Share = 0.3
    """The dropout rate on the LSTM's inputs and outputs, or inside each Transformer block."""
    feature_dropout: _Share = 0.4
    """The dropout rate on the photo's feature vector, which reduces overfitting."""
    standardize: bool = True
    """Standardize each photo feature by its mean and deviation over the training photos."""
    tie_embeddings: bool = True
    """Use the word embeddings as the output layer's weights too."""
    init: Literal["scaled", "uniform"] = "scaled"
    """Weight initialization: `scaled` by layer width and word counts, or `uniform` in ±0.08."""
    options: dict[str, JsonValue] = Field(default_factory=dict)
    """Free-form settings for your own decoder class, which reads them as `settings.options`."""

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
            raise ValueError(
                f"heads is {self.heads}, but must divide hidden_size ({widths[0]}) and "
                f"attention_size ({widths[1]})"
            )
        return self

    def for_keys(self) -> dict[str, Any]:
        """Return the decoder settings that identify a checkpoint, omitting unused defaults."""
        if self.name == "transformer":
            return self.model_dump()
        usual = {"layers", "heads"} - self.model_dump(exclude_defaults=True).keys()
        return self.model_dump(exclude=usual)


class Phase(Section):
    epochs: _Epochs = 8
    """Passes over the training data; a fraction is allowed."""
    max_steps: int | None = Field(default=None, ge=1)
    """End the phase after this many steps, if its epochs would take more."""
    batch_size: _BatchSize = 64
    """The number of captions in each training step, over all devices together."""
    accumulation_steps: int = Field(default=1, ge=1, le=1024)
    """Split each batch into this many parts and sum their gradients, to use less memory."""
    optimizer: Literal["adam", "sgd", "momentum", "adagrad", "rmsprop"] = "adam"
    """The optimizer that updates the weights."""
    learning_rate: _Rate = 0.002
    """The peak learning rate of this phase's schedule."""
    schedule: Literal["cosine", "constant", "staircase"] = "cosine"
    """The learning rate schedule: `cosine` decays to zero; `staircase` halves it at intervals."""
    warmup: _Share = 0.0
    """The share of the phase's steps over which the learning rate first rises from zero."""
    halve_every: _Epochs = 8
    """The number of epochs between halvings of the learning rate, for the `staircase` schedule."""
    clip_norm: float | None = Field(default=5.0, gt=0)
    """Scale down gradients whose global norm is above this; null turns clipping off."""
    weight_decay: float = Field(default=0.2, ge=0, le=10)
    """Weight decay: each step shrinks the trained matrices by this times the learning rate."""
    average_decay: _Share = 0.997
    """The decay of the weights' moving average, which is validated and exported; 0 turns it off."""
    average_checkpoints: int | None = Field(default=None, ge=2, le=32)
    """Validate and keep the mean of the weights from this many recent validations; null is off."""
    validate_every: _Epochs = 1
    """Epochs between validations. The end of a phase is always validated."""
    patience: int | None = Field(default=None, ge=1)
    """Stop the phase after this many validations in a row without a new best."""


class LikelihoodPhase(Phase):
    label_smoothing: _Share = 0.1
    """The share of each target token's probability that is spread over the whole vocabulary."""
    scheduled_sampling_from: int | None = Field(default=None, ge=1)
    """Start scheduled sampling in this epoch: 5% of the input words are the model's own samples,
    and 5% more in each later epoch, up to 25%. null turns it off."""


class CrossEntropyPhase(LikelihoodPhase):
    """A further phase of cross-entropy training, with its own settings."""

    kind: Literal["cross_entropy"]
    """Selects this kind of phase."""
    epochs: _Epochs = 2
    """Passes over the training captions; a fraction is allowed."""
    learning_rate: _Rate = 0.0002
    """The peak learning rate of this phase's schedule."""


class SelfCriticalPhase(Phase):
    """A reinforcement learning phase that rewards sampled captions by their CIDEr-D."""

    kind: Literal["self_critical"]
    """Selects this kind of phase."""
    epochs: _Epochs = 3
    """Passes over the training photos; a fraction is allowed."""
    batch_size: _BatchSize = 32
    """The number of photos in each training step, over all devices together."""
    learning_rate: _Rate = 0.0001
    """The peak learning rate of this phase's schedule."""
    samples: int = Field(default=5, ge=2, le=64)
    """How many captions to sample per photo. Each is compared with the others' mean reward."""
    max_length: int = _bounded("max_length", 20)
    """The maximum number of tokens in a sampled caption."""
    temperature: float = Field(default=0.7, ge=0.1, le=2)
    """The sampling temperature. Below 1, samples stay closer to what beam search would find."""


class FineTunePhase(LikelihoodPhase):
    """A phase that trains the encoder as well as the decoder, reading the photos themselves."""

    kind: Literal["fine_tune"]
    """Selects this kind of phase."""
    epochs: _Epochs = 1
    """Passes over the training photos; a fraction is allowed."""
    batch_size: _BatchSize = 16
    """The number of photos in each training step, over all devices together."""
    learning_rate: _Rate = 0.0001
    """The decoder's peak learning rate in this phase's schedule."""
    captions_per_photo: int = Field(default=5, ge=1, le=64)
    """The most captions of one photo that are trained on in one step."""
    encoder_learning_rate: _Rate = 0.00001
    """The encoder's peak learning rate in this phase's schedule."""
    encoder_weight_decay: float = Field(default=0.0, ge=0, le=10)
    """Weight decay: each step shrinks the encoder's kernels by this times its learning rate."""
    layers: int | None = Field(default=None, ge=1)
    """Fine-tune only this many of the encoder's last blocks; null fine-tunes all of them."""
    train_batch_norm: bool = False
    """Update the encoder's batch norm statistics during training, instead of freezing them."""
    encoder_dropout: _Share = 0.0
    """The dropout rate on the encoder's output during training."""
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
    """The first training phase (cross-entropy on frozen features), and settings for all phases."""

    seed: int = Field(default=0, ge=0, le=MAX_SEED)
    """The random seed for the initial weights, the order of batches, dropout and sampling."""
    precision: Literal["auto", "float32", "bfloat16", "float16"] = "auto"
    """The number type of matrix products in training. `auto` picks the fastest on this hardware."""
    validation_metric: Literal["cider", "bleu4", "loss"] = "cider"
    """The validation metric that chooses the best weights and drives early stopping."""
    validation_photos: int | None = Field(default=1000, ge=1)
    """Validate on at most this many `eval` photos; null uses all of them."""
    checkpoint_seconds: float = Field(default=60, ge=0)
    """Seconds between the checkpoints that a restarted run resumes from."""
    warm_start: bool | Literal["auto"] = False
    """Start from the served model's weights. `auto` does so for a pretrained model, if the only
    change is a small addition of photos."""
    warm_start_epochs: _Epochs = 1
    """Epochs of the first phase after a warm start. Later phases shrink in proportion."""
    warm_start_steps: int = Field(default=100, ge=0, le=10**9)
    """The minimum number of steps in the first phase after a warm start."""
    phases: list[LaterPhase] = Field(default_factory=list, max_length=16)
    """Later phases in order, each with a `kind`: cross_entropy, self_critical or fine_tune."""

    @field_validator("phases")
    @classmethod
    def _fine_tuning_is_last(cls, phases: list[LaterPhase]) -> list[LaterPhase]:
        for earlier, later in zip(phases, phases[1:], strict=False):
            if earlier.kind == "fine_tune" and later.kind != "fine_tune":
                raise ValueError(
                    f"put {later.kind} before fine_tune, because it needs the frozen encoder"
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
    """The exported model's default beam search settings. A request can override them."""

    beam_size: int = _bounded("beam_size", 3)
    """The number of unfinished captions that beam search keeps at each step."""
    max_length: int | None = _bounded("max_length", None)
    """The maximum tokens in a caption. If unset, it is 20, or more if training captions need it."""
    length_penalty: float = _bounded("length_penalty", 0.0)
    """A caption's score is divided by its length to this power."""
    word_bonus: float = _bounded("word_bonus", 0.2)
    """A bonus added to a caption's score for each token, to keep captions from being short."""

    def length_limit(self, tokens: int) -> int:
        """Return `max_length` if it is set, or else a limit that allows `tokens` tokens."""
        return self.max_length or min(max(USUAL_MAX_LENGTH, tokens), MAX_CAPTION_TOKENS)

    def with_room_for(self, tokens: int) -> "SearchSettings":
        return self.model_copy(update={"max_length": self.length_limit(tokens)})


def untuned_search(given: SearchSettings | None = None) -> SearchSettings:
    """Return search settings for an untuned model, whose length limit defaults to 60 tokens."""
    return (given or SearchSettings()).with_room_for(60)
