"""A tiny model of SmolVLM's architecture with random weights, in the publisher's files."""

import json

import numpy as np
from safetensors.numpy import save_file
from tokenizers import Tokenizer
from tokenizers.models import BPE
from tokenizers.pre_tokenizers import ByteLevel

from trainer.encoders.settings import EncoderSettings
from trainer.model.family import family
from trainer.model.interface import ModelSpec
from trainer.settings import ModelSettings

WIDTH, HIDDEN, KEYS, VISION, LAYERS, POOLING = 48, 64, 16, 24, 2, 2
MERGES = [("Ġ", "a"), ("r", "e"), ("re", "d"), ("Ġ", "red"), ("e", "r")]
MARKERS = [
    "<|im_start|>",
    "<global-img>",
    "<fake_token_around_image>",
    "<image>",
    "<end_of_utterance>",
]


def write_model(folder):
    tokens = [*sorted(ByteLevel.alphabet()), *map("".join, MERGES)]
    flags = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized"], False)
    byte_level = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True}
    tokenizer = {
        "version": "1.0",
        "added_tokens": [
            {"id": len(tokens) + n, "content": marker, "special": True, **flags}
            for n, marker in enumerate(MARKERS)
        ],
        "pre_tokenizer": {
            "type": "Sequence",
            "pretokenizers": [{"type": "Digits", "individual_digits": True}, byte_level],
        },
        "decoder": byte_level,
        "model": {"type": "BPE", "vocab": {t: n for n, t in enumerate(tokens)}, "merges": MERGES},
    }
    size = len(tokens) + len(MARKERS)
    config = {
        "scale_factor": POOLING,
        "vision_config": {
            "hidden_size": VISION,
            "intermediate_size": HIDDEN,
            "num_hidden_layers": 1,
            "num_attention_heads": 2,
            "patch_size": 8,
            "image_size": 32,
        },
        "text_config": {
            "vocab_size": size,
            "hidden_size": WIDTH,
            "intermediate_size": HIDDEN,
            "num_hidden_layers": LAYERS,
            "num_attention_heads": 6,
            "num_key_value_heads": 2,
        },
    }
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    (folder / "config.json").write_text(json.dumps(config))
    save_file(_weights(size), folder / "model.safetensors")
    write_checker(folder)
    return folder


def write_checker(folder):
    """A tiny SigLIP 2 with random weights, where a run looks for it in `model.weights`."""
    (folder := folder / "checker").mkdir()
    Tokenizer(BPE({t: n for n, t in enumerate(sorted(ByteLevel.alphabet()))}, [])).save(
        str(folder / "tokenizer.json")
    )
    square, mlp = (VISION, VISION), {"mlp.fc1": (HIDDEN, VISION), "mlp.fc2": (VISION, HIDDEN)}
    block = {f"self_attn.{n}_proj": square for n in ("q", "k", "v", "out")} | mlp
    block |= dict.fromkeys(["layer_norm1", "layer_norm2"], (VISION,))
    head = {"attention.out_proj": square, "layernorm": (VISION,), **mlp}
    layers = {
        **{
            f"{t}_model.encoder.layers.0.{k}": v
            for t in ("vision", "text")
            for k, v in block.items()
        },
        **{f"vision_model.head.{name}": shape for name, shape in head.items()},
        "vision_model.embeddings.patch_embedding": (VISION, 3, 4, 4),
        "vision_model.post_layernorm": (VISION,),
        "text_model.final_layer_norm": (VISION,),
        "text_model.head": square,
    }
    shapes = {
        **{f"{name}.weight": shape for name, shape in layers.items()},
        **{f"{name}.bias": shape[:1] for name, shape in layers.items()},
        "vision_model.embeddings.position_embedding.weight": (9, VISION),
        "vision_model.head.probe": (1, 1, VISION),
        "vision_model.head.attention.in_proj_weight": (3 * VISION, VISION),
        "vision_model.head.attention.in_proj_bias": (3 * VISION,),
        "text_model.embeddings.position_embedding.weight": (36, VISION),
        "text_model.embeddings.token_embedding.weight": (256, VISION),
    }
    generator = np.random.RandomState(0)
    arrays = {name: generator.normal(size=shape) / 4 for name, shape in shapes.items()}
    save_file({k: v.astype(np.float32) for k, v in arrays.items()}, folder / "model.safetensors")


def spec_of(folder, **settings):
    model = ModelSettings(name="smolvlm-256m", weights=folder and str(folder), **settings)
    return ModelSpec(
        family(model.name).locate(model, EncoderSettings(), True), model, words=["unused"]
    )


def _weights(size):
    vision = {
        "embeddings.patch_embedding": (VISION, 3, 8, 8),
        "post_layernorm": (VISION,),
        **{f"encoder.layers.0.layer_norm{n}": (VISION,) for n in (1, 2)},
        **{
            f"encoder.layers.0.self_attn.{n}_proj": (VISION, VISION) for n in ("q", "k", "v", "out")
        },
        "encoder.layers.0.mlp.fc1": (HIDDEN, VISION),
        "encoder.layers.0.mlp.fc2": (VISION, HIDDEN),
    }
    layer = {
        **dict.fromkeys(["input_layernorm", "post_attention_layernorm"], (WIDTH,)),
        **dict.fromkeys(["self_attn.q_proj", "self_attn.o_proj"], (WIDTH, WIDTH)),
        **dict.fromkeys(["self_attn.k_proj", "self_attn.v_proj"], (KEYS, WIDTH)),
        **dict.fromkeys(["mlp.gate_proj", "mlp.up_proj"], (HIDDEN, WIDTH)),
        "mlp.down_proj": (WIDTH, HIDDEN),
    }
    shapes = {
        **{f"model.vision_model.{name}": shape for name, shape in vision.items()},
        "model.vision_model.embeddings.position_embedding": (16, VISION),
        "model.connector.modality_projection.proj": (WIDTH, POOLING**2 * VISION),
        "model.text_model.embed_tokens": (size, WIDTH),
        **{f"model.text_model.layers.{n}.{k}": v for n in range(LAYERS) for k, v in layer.items()},
        "model.text_model.norm": (WIDTH,),
        "lm_head": (size, WIDTH),
    }
    generator, weights = np.random.RandomState(0), {}
    for name, shape in shapes.items():
        noise = generator.normal(size=shape)
        is_norm, gain = len(shape) == 1, 7 if "embed_tokens" in name else 2 if "lm_" in name else 1
        weights[f"{name}.weight"] = (
            1 + noise / 5 if is_norm else gain * noise / noise[0].size ** 0.5
        )
    for name, shape in vision.items():
        weights[f"model.vision_model.{name}.bias"] = generator.normal(size=shape[0]) / 10
    return {name: array.astype(np.float32) for name, array in weights.items()}
