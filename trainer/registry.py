"""This module lists the available models and decoders by name, without importing their code."""

from collections.abc import Mapping
from typing import Any, NamedTuple


class DecoderEntry(NamedTuple):
    path: str
    needs_grid: bool  # repeated from the class, so that building the graph needs no TensorFlow


DECODERS = {
    "show_and_tell": DecoderEntry("trainer.decoders.show_and_tell:ShowAndTell", False),
    "attention": DecoderEntry("trainer.decoders.attention:ShowAttendAndTell", True),
    "transformer": DecoderEntry("trainer.decoders.transformer:Transformer", True),
}


class ModelEntry(NamedTuple):
    family: str  # "module:name" of a subclass of Family
    arguments: Mapping[str, Any] = {}  # passed to the family's constructor after the name


SCRATCH, PRETRAINED, LARGER = "scratch", "smolvlm-256m", "smolvlm-500m"

MODELS = {
    SCRATCH: ModelEntry("trainer.decoders.family:Scratch"),
    PRETRAINED: ModelEntry(
        "trainer.pretrained.family:SmolVlmFamily",
        {
            "repository": "HuggingFaceTB/SmolVLM-256M-Instruct",
            "revision": "d039ab0d4b9311b617e8ffec1d06c8464364aeb3",
            "megabytes": 513,
            "seconds": (0.1, 0.25),
            "sha256": (  # of config.json, tokenizer.json and model.safetensors
                "b70fb4bfde88df9eeebc9d8ff523733b8bf70d6c9b06c610325960e06ae9db52",
                "5ece781dc8d2b2f3e2f289ca0ae50b17cfc27dd27bfe7971bb8241e0b964331a",
                "74dea5904032e5ae99a2e0eef5179e6ac0f1dedc3ab0c7c2a5d4d387c843203e",
            ),
        },
    ),
    LARGER: ModelEntry(
        "trainer.pretrained.family:SmolVlmFamily",
        {
            "repository": "HuggingFaceTB/SmolVLM-500M-Instruct",
            "revision": "753c1752602b5e739af7a7fa6947a635051897a3",
            "megabytes": 1015,
            "seconds": (0.25, 0.55),
            "sha256": (
                "daacbbca6af3c34e50466c72aed2df4553a08084f6a0551d4ae420a241cb66c6",
                "5ece781dc8d2b2f3e2f289ca0ae50b17cfc27dd27bfe7971bb8241e0b964331a",
                "d05b567eeaf534e83d375551f068ed57b5f52d37c657197f644af5ef9db091a2",
            ),
        },
    ),
}
