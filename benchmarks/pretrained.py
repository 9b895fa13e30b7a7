"""SmolVLM's encoding, training step and generation, beside transformers with PEFT."""

import json
import subprocess
from pathlib import Path

import numpy as np
import tensorflow as tf

from benchmarks.rates import Row, matmul_limit, row
from benchmarks.torch_baseline import best_rate
from trainer.data.encoding import FrozenEncoder
from trainer.decoding.search import Options, beam_search
from trainer.encoders.settings import EncoderSettings
from trainer.hardware import devices, machine
from trainer.model.family import family
from trainer.model.interface import ModelSpec
from trainer.pretrained import files
from trainer.pretrained.smolvlm import SmolVlm
from trainer.registry import MODELS, PRETRAINED
from trainer.settings import ModelSettings, TrainSettings
from trainer.training.learner import Learner

_TOKENS = 14  # of a caption with its end, as in Flickr8k
_PHOTOS, _TRAINING_BATCH, _GENERATION_BATCH = 4, 8, 16
_BEAMS = (1, 3)
_PHOTO_TOKEN = 49190  # what stands for a photo's token in transformers' prompt


def measure(photos: list[bytes], torch_python: str, scratch: Path) -> list[Row]:
    settings = ModelSettings(name=PRETRAINED)
    spec = ModelSpec(family(settings.name).locate(settings, EncoderSettings(), True), settings)
    sizes, tokenizer = files.sizes_of(spec.backbone), SmolVlm.load_tokenizer(spec)
    prompt = [*tokenizer.before, *[_PHOTO_TOKEN] * sizes.grid_side**2, *tokenizer.after]
    captions = np.random.default_rng(0).integers(300, 9000, (_TRAINING_BATCH, _TOKENS))
    dtypes = list(dict.fromkeys(["float32", devices.precision("auto", SmolVlm.fits_float16)]))
    work = {
        **settings.model_dump(),
        **{key: MODELS[PRETRAINED].arguments[key] for key in ("repository", "revision")},
        "dtypes": dtypes,
        "prompt": [*prompt, tokenizer.start],
        "captions": captions.tolist(),
        "beams": _BEAMS,
        "generation_batch": _GENERATION_BATCH,
        "generated_tokens": _TOKENS,
    }
    scratch.mkdir()
    (scratch / "work.json").write_text(json.dumps(work))
    for number, photo in enumerate(photos[:_PHOTOS]):
        (scratch / f"{number}.jpg").write_bytes(photo)
    script = Path(__file__).with_name("peft_baseline.py")
    command = [torch_python, str(script), str(scratch), str(machine.cores())]
    theirs = json.loads(subprocess.check_output(command))

    language = sizes.language
    gflop = {
        "encode": sizes.encoding_gflop,
        "train": language.training_gflop(len(prompt), _TOKENS),
        **{f"generate_{k}": language.generation_gflop(len(prompt), _TOKENS, k) for k in _BEAMS},
    }
    return [
        row(
            f"smolvlm_{task}_{dtype}",
            "captions/s" if task == "train" else "photos/s",
            rate,
            theirs[dtype][task],
            matmul_limit(dtype) / (gflop[task] * 1e9),
        )
        for dtype in dtypes
        for task, rate in our_rates(spec, photos[:_PHOTOS], captions, dtype).items()
    ]


def our_rates(
    spec: ModelSpec, photos: list[bytes], captions: np.ndarray, dtype: str
) -> dict[str, float]:
    encoder = FrozenEncoder(spec.backbone, exact=dtype == "float32")
    rates = {"encode": best_rate(encoder, photos)}
    stored = dict(zip(("vector", "grid"), encoder(photos[:1]), strict=True))

    def features(count: int) -> dict[str, tf.Tensor]:
        return {name: tf.repeat(values, count, 0) for name, values in stored.items()}

    with devices.strategy().scope():
        model = SmolVlm.build(spec, dtype)
    phase = TrainSettings().with_defaults(family(PRETRAINED).defaults, "train")
    learner = Learner(model, phase, captions.size, [0, 0])
    batch = features(len(captions)) | {
        "tokens": tf.constant(captions[:, None], tf.int32),
        "weight": tf.ones([len(captions), 1]),
    }
    rates["train"] = best_rate(lambda _: learner.learn(batch, 0, 0.01), range(len(captions)))

    given = features(_GENERATION_BATCH)  # the bonus keeps every caption going to the limit

    @tf.function(autograph=False)
    def generate(features: dict[str, tf.Tensor], beams: tf.Tensor) -> tf.Tensor:
        return beam_search(model, features, Options(beams, _TOKENS - 1, 0.0, 10.0)).tokens

    for beams in _BEAMS:
        rates[f"generate_{beams}"] = best_rate(
            lambda _, k=beams: generate(given, tf.constant(k)).numpy(),  # type: ignore[misc]
            range(_GENERATION_BATCH),
        )
    return rates
