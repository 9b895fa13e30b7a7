"""The kinds of model and the decoders, by name. Their code is imported only when it is used."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pkgutil import resolve_name
from typing import Any, NamedTuple


class DecoderEntry(NamedTuple):
    path: str
    needs_grid: bool  # repeated from the class, so that building the graph needs no TensorFlow


DECODERS = {
    "show_and_tell": DecoderEntry("trainer.decoders.show_and_tell:ShowAndTell", False),
    "attention": DecoderEntry("trainer.decoders.attention:ShowAttendAndTell", True),
    "transformer": DecoderEntry("trainer.decoders.transformer:Transformer", True),
}


@dataclass(frozen=True)
class ModelEntry:
    path: str  # "module:name" of its CaptionModel
    locate: str  # "module:name" of the function that finds its Backbone, without TensorFlow
    # It captions before any training, and zeroing its fitted weights gives that model back.
    pretrained: bool = False
    # By section of the config; for `train.phases`, by kind of phase.
    defaults: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    space: Mapping[str, Any] = field(default_factory=dict)  # `tune.space`, where that is empty


AUTO, SCRATCH, PRETRAINED = "auto", "scratch", "smolvlm-256m"

_ADAPTERS = {"weight_decay": 0.01, "average_decay": 0.0, "clip_norm": 1.0}
_LIKELIHOOD = {**_ADAPTERS, "batch_size": 8, "label_smoothing": 0.0}

MODELS = {
    SCRATCH: ModelEntry(
        "trainer.decoders.adapter:DecoderModel",
        "trainer.backbone:of_encoder",
        space={
            "decoder": {"dropout": [0.1, 0.2, 0.3, 0.4, 0.5], "feature_dropout": [0.2, 0.4, 0.6]},
            "train": {
                "learning_rate": {"min": 0.0005, "max": 0.004, "log": True},
                "weight_decay": {"min": 0.05, "max": 0.8, "log": True},
                "label_smoothing": [0.0, 0.1, 0.2],
            },
        },
    ),
    PRETRAINED: ModelEntry(
        "trainer.pretrained.smolvlm:SmolVlm",
        "trainer.pretrained.files:locate",
        pretrained=True,
        defaults={
            "vocabulary": {"min_count": 1},
            "train": {
                **_LIKELIHOOD,
                "epochs": 3,
                "learning_rate": 0.0006,
                "warmup": 0.1,
                "validate_every": 3,
                "validation_photos": 200,
                "warm_start_steps": 30,
            },
            "cross_entropy": _LIKELIHOOD,
            "self_critical": {**_ADAPTERS, "batch_size": 4},
            "search": {"word_bonus": 1.0},
        },
        space={
            "model": {"rank": [4, 8, 16], "dropout": [0.0, 0.05, 0.1]},
            "train": {"learning_rate": {"min": 0.0002, "max": 0.002, "log": True}},
        },
    ),
}


def model_class(name: str) -> Any:
    """The subclass of CaptionModel."""
    return resolve_name(MODELS[name].path)
