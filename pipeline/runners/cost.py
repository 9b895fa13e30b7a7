"""What a run will take in time and memory, from the data's size and this machine's speed."""

import math
from collections.abc import Sequence
from statistics import fmean
from typing import NamedTuple

from captions import progress
from captions.records import Photo
from captions.settings import DataSettings
from captions.text.tokenizer import tokenize
from pipeline.config.settings import Config
from trainer import machine
from trainer.backbone import Backbone
from trainer.encoders import ENCODERS
from trainer.pretrained import files
from trainer.registry import PRETRAINED
from trainer.settings import Phase, SelfCriticalPhase

_PROMPT_TEXT = 18  # tokens, beside the photo's own
_SUBWORDS_PER_WORD = 1.25
# Beside its matrix products, each kind of work spends this share of what they would take in
# float32 on everything else. Fitted on the machine of docs/performance.md.
_OTHER_WORK = {"encode": 0.15, "train": 0.75, "generate": 0.6}
# Imports, the small steps, tracing and export, in GFLOP of float32 products.
_FIXED_GFLOP = {True: 48_000, False: 13_000}  # by whether the model is pretrained


class DataSize(NamedTuple):
    train: int = 0  # photos
    eval: int = 0
    test: int = 0
    captions: int = 0  # for training
    words: float = 10.0  # in a caption, on average
    longest: int = 10


def size_of(photos: Sequence[Photo], data: DataSettings) -> DataSize:
    """No photo is opened, so where the hash decides the split, these are its expected shares."""
    counts, captions = dict.fromkeys(("train", "eval", "test"), 0.0), 0.0
    for photo in photos:
        if photo.split or "train" not in photo.choices:
            names = [photo.split] if photo.split else photo.choices
            shares = dict.fromkeys(names, 1 / len(names))
        else:
            shares = {"eval": data.eval_share, "test": data.test_share * ("test" in photo.choices)}
            shares["train"] = 1 - sum(shares.values())
        for name, share in shares.items():
            counts[name] += share
        captions += shares.get("train", 0) * len(photo.captions)
    sample = photos[:: len(photos) // 2000 + 1]
    lengths = [len(tokenize(caption)) for photo in sample for caption in photo.captions] or [1]
    train, held_out, test = map(round, counts.values())
    return DataSize(train, held_out, test, round(captions), fmean(lengths), max(lengths))


def memory_shortage(config: Config, backbone: Backbone, data: DataSize) -> str | None:
    """Why this machine cannot hold a pretrained model's run, if it cannot."""
    if backbone.model != PRETRAINED:
        return None
    sizes = files.sizes_of(backbone)
    language, prompt = sizes.language, sizes.grid_side**2 + _PROMPT_TEXT
    weights = 4 * (language.layer_weights + 2 * language.width * language.vocabulary)

    def activations(phase: Phase) -> float:
        written = _SUBWORDS_PER_WORD * data.longest
        if isinstance(phase, SelfCriticalPhase):
            written = phase.samples * phase.max_length
        kept = language.layers * (8 * language.width + 5 * language.hidden)  # for each token
        rows = math.ceil(min(phase.batch_size, data.captions) / phase.accumulation_steps)
        return 4 * rows * ((prompt + written) * kept + 3 * written * language.vocabulary)

    largest = max(map(activations, [config.train, *config.train.phases]))
    needed, free = 2.5e9 + 3 * weights + largest, machine.free_memory()
    if needed <= free:
        return None
    advice = " Raise train.accumulation_steps." if needed - largest < free else ""
    return (
        f"Training {backbone.name} needs about {needed / 1e9:.1f} GB of memory, and "
        f"{free / 1e9:.1f} GB is free.{advice}"
    )


def announce(
    config: Config, backbone: Backbone, data: DataSize, stored: int, trainings: float = 1
) -> None:
    """Say how long the run should take. `stored` photos have their features already."""
    photos = data.train + data.eval + data.test
    new = photos - stored  # too many by the duplicates and the unreadable ones
    if new <= 0 or (rates := _rates(config, backbone)) is None:
        return
    exact = rates["exact"]

    def minutes(work: str, gflop: float, rate: float) -> float:
        return gflop * (1 / rate + _OTHER_WORK[work] / exact) / 60

    def encoding(gflop: float) -> float:
        training = minutes("encode", data.train * gflop, rates["encode"])
        return new / photos * (training + minutes("encode", (photos - data.train) * gflop, exact))

    trained, validated, judged = _model_gflop(config, backbone, data)
    training = minutes("train", trained, rates["train"])
    training += minutes("generate", validated, rates["train"])
    training *= trainings
    rest = (
        minutes("generate", judged, exact) + _FIXED_GFLOP[backbone.model == PRETRAINED] / exact / 60
    )
    encoded = encoding(backbone.gflop)
    # With next to nothing left to encode, the training is likely to be cached too.
    if encoded + (0 if stored else training) < 1:
        return
    progress.say(
        f"On this CPU, expect about {_whole(encoded + training + rest)} min: {_whole(encoded)} to "
        f"encode {new:,} photos with {backbone.name}, and {_whole(training)} to train."
    )
    quicker = encoding(ENCODERS["resnet50"].gflop)
    if backbone.model != PRETRAINED and encoded > 2 * quicker:
        progress.say(
            f"`--set encoder.name=resnet50` would encode in {_whole(quicker)} min, "
            "for weaker captions."
        )


def _model_gflop(config: Config, backbone: Backbone, data: DataSize) -> tuple[float, float, float]:
    """Of training, of its validations, and of the Evaluator."""
    train, phases = config.train, [config.train, *config.train.phases]
    if backbone.model == PRETRAINED:
        sizes = files.sizes_of(backbone)
        prompt, tokens = sizes.grid_side**2 + _PROMPT_TEXT, _SUBWORDS_PER_WORD * data.words + 1
        learn = sizes.language.training_gflop(prompt, tokens)
        write = sizes.language.generation_gflop(prompt, 1.5 * tokens, config.search.beam_size)
        judged = 2 * data.eval + data.test  # a baseline too
    else:
        width = config.decoder.hidden_size
        # The LSTM, and logits over some 4,000 words.
        forward = (
            (data.words + 1) * 2e-9 * width * (4 * (width + config.decoder.embedding_size) + 4000)
        )
        learn, write, judged = 3 * forward, config.search.beam_size * forward, data.eval + data.test
    epochs = [
        min(each.epochs, (each.max_steps or math.inf) * each.batch_size / max(data.captions, 1))
        for each in phases
    ]
    rounds = sum(math.ceil(n / each.validate_every) for n, each in zip(epochs, phases, strict=True))
    validated = rounds * min(data.eval, train.validation_photos or data.eval)
    return sum(epochs) * data.captions * learn, validated * (write + learn / 2), judged * write


def _rates(config: Config, backbone: Backbone) -> dict[str, float] | None:
    """GFLOP/s of matrix products in each work's precision. None on a GPU, where they say little."""
    from trainer import devices  # the run is about to import TensorFlow anyway

    if devices.configure():
        return None
    reduced = config.encoder.precision == "auto" and "bfloat16" in backbone.reduced_precisions
    precisions = {
        "exact": "float32",
        "encode": devices.precision("auto" if reduced else "float32"),
        "train": devices.precision(config.train.precision),
    }
    measured = {dtype: devices.matmul_rate(dtype) / 1e9 for dtype in set(precisions.values())}
    return {work: measured[dtype] for work, dtype in precisions.items()}


def _whole(minutes: float) -> str:
    return f"{max(1, round(minutes)):,}"
