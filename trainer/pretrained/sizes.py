"""This module reads the dimensions of a SmolVLM (Idefics3) model from its config.json."""

import json
from dataclasses import dataclass
from pathlib import Path

from captions.errors import InputError
from trainer.encoders import TowerSizes


@dataclass(frozen=True)
class LanguageSizes:
    vocabulary: int
    width: int
    hidden: int
    layers: int
    heads: int
    key_heads: int
    head_width: int
    epsilon: float
    rotary_base: float

    @property
    def projections(self) -> dict[str, tuple[int, int]]:
        queries, keys = self.heads * self.head_width, self.key_heads * self.head_width
        return {
            "q_proj": (self.width, queries),
            "k_proj": (self.width, keys),
            "v_proj": (self.width, keys),
            "o_proj": (queries, self.width),
            "gate_proj": (self.width, self.hidden),
            "up_proj": (self.width, self.hidden),
            "down_proj": (self.hidden, self.width),
        }

    @property
    def layer_weights(self) -> int:
        """Return the number of weights in all layers, which is also the multiply-adds per token."""
        return self.layers * sum(inputs * outputs for inputs, outputs in self.projections.values())

    def training_gflop(self, prompt: int, tokens: float) -> float:
        """Estimate the GFLOP to train on one caption. The prompt needs no backward pass."""
        return self._forward_gflop(prompt + 2 * tokens, 2 * tokens)

    def generation_gflop(self, prompt: int, tokens: float, beams: int) -> float:
        return self._forward_gflop(prompt + beams * tokens, beams * tokens)

    def _forward_gflop(self, read: float, scored: float) -> float:
        return 2 * (read * self.layer_weights + scored * self.width * self.vocabulary) / 1e9


@dataclass(frozen=True)
class Sizes:
    vision: TowerSizes
    pooling: int  # each square of this many patches a side becomes one photo token
    language: LanguageSizes

    @property
    def grid_side(self) -> int:
        return self.vision.side // self.pooling

    @property
    def encoding_gflop(self) -> float:
        connector = self.vision.side**2 * self.vision.width * self.language.width
        return 2 * (self.vision.multiply_adds + connector) / 1e9


def read_sizes(path: Path) -> Sizes:
    """Read the model's sizes from config.json, using `transformers`' defaults for missing keys."""
    try:
        config = json.loads(path.read_bytes())
        vision, text = config["vision_config"], config["text_config"]
        if text.get("model_type", "llama") != "llama" or text.get("rope_scaling"):
            raise ValueError("its language model is not a plain Llama")
        heads, width = text.get("num_attention_heads", 32), text["hidden_size"]
        patch = vision["patch_size"]
        return Sizes(
            TowerSizes(
                width=vision.get("hidden_size", 1152),
                hidden=vision.get("intermediate_size", 3072),
                blocks=vision.get("num_hidden_layers", 12),
                heads=vision.get("num_attention_heads", 16),
                patch=patch,
                pixels=vision["image_size"],
                epsilon=vision.get("layer_norm_eps", 1e-6),
            ),
            config.get("scale_factor", 2),
            LanguageSizes(
                vocabulary=text["vocab_size"],
                width=width,
                hidden=text["intermediate_size"],
                layers=text["num_hidden_layers"],
                heads=heads,
                key_heads=text.get("num_key_value_heads") or heads,
                head_width=text.get("head_dim") or width // heads,
                epsilon=text.get("rms_norm_eps", 1e-6),
                rotary_base=text.get("rope_parameters", text).get("rope_theta", 10_000),
            ),
        )
    except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
        cause = f"it has no {error}" if isinstance(error, KeyError) else error
        raise InputError(f"{path} is not the config of a SmolVLM model: {cause}.") from None
