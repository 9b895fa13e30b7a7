"""What a run will take in time and memory, from the data's size and this machine's speed."""

import math

from captions import progress
from pipeline.config.settings import Config
from trainer.encoders import ENCODERS
from trainer.hardware import machine
from trainer.model.backbone import Backbone
from trainer.model.family import DataSize

# Beside its matrix products, each kind of work spends this share of what they would take in
# float32 on everything else. Fitted on the machine of docs/performance.md.
_OTHER_WORK = {"encode": 0.15, "train": 0.75, "generate": 0.6}


def memory_shortage(config: Config, backbone: Backbone, data: DataSize) -> str | None:
    """Why this machine cannot hold the run, if it cannot."""
    (needed, largest), free = (
        config.family.memory(backbone, config.model, config.train, data),
        machine.free_memory(),
    )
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

    trained, validated, judged, fixed = _model_gflop(config, backbone, data)
    training = minutes("train", trained, rates["train"])
    training += minutes("generate", validated, rates["train"])
    training *= trainings
    rest = minutes("generate", judged, exact) + fixed / exact / 60
    encoded = encoding(backbone.gflop)
    # With next to nothing left to encode, the training is likely to be cached too.
    if encoded + (0 if stored else training) < 1:
        return
    progress.say(
        f"On this CPU, expect about {_whole(encoded + training + rest)} min: {_whole(encoded)} to "
        f"encode {new:,} photos with {backbone.name}, and {_whole(training)} to train."
    )
    quicker = encoding(ENCODERS["resnet50"].gflop)
    if "encoder" in config.family.sections and encoded > 2 * quicker:
        progress.say(
            f"`--set encoder.name=resnet50` would encode in {_whole(quicker)} min, "
            "for weaker captions."
        )


def _model_gflop(config: Config, backbone: Backbone, data: DataSize) -> tuple[float, ...]:
    """Of training, of its validations, of the Evaluator, and of the rest."""
    train, phases = config.train, [config.train, *config.train.phases]
    learn, write, fixed = config.family.gflop(
        backbone, config.model, config.decoder, config.search.beam_size, data
    )
    judged = data.eval * (1 + config.family.has_untuned + bool(config.data.context)) + data.test
    epochs = [
        min(each.epochs, (each.max_steps or math.inf) * each.batch_size / max(data.captions, 1))
        for each in phases
    ]
    rounds = sum(math.ceil(n / each.validate_every) for n, each in zip(epochs, phases, strict=True))
    validated = rounds * min(data.eval, train.validation_photos or data.eval)
    return (
        sum(epochs) * data.captions * learn,
        validated * (write + learn / 2),
        judged * write,
        fixed,
    )


def _rates(config: Config, backbone: Backbone) -> dict[str, float] | None:
    """GFLOP/s of matrix products in each work's precision. None on a GPU, where they say little."""
    from trainer.hardware import devices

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
