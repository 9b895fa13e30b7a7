"""These functions estimate a run's time and disk space, without loading TensorFlow or weights.

The choice of model, `check`, the advice and the run itself all use these estimates.
"""

import math
from contextlib import suppress
from typing import Any, NamedTuple

from captions import progress
from captions.errors import ShowtellError
from pipeline.config.settings import Config
from pipeline.home.folder import Home
from trainer.encoders import ENCODERS
from trainer.hardware import machine
from trainer.model.family import DataSize, Workload
from trainer.registry import PRETRAINED
from trainer.settings import FineTunePhase, SelfCriticalPhase, TrainSettings

# These rates were measured on the two cores of docs/performance.md, which support bfloat16.
_REDUCED_RATE, _EXACT_RATE = 700, 400  # GFLOP/s of encoding, in 16 bits and in float32
_TUNING_RATE = 190  # GFLOP/s of fine-tuning an encoder
_FIXED_SECONDS = 120  # for imports, the small steps, tracing and the export
_USUAL_WORDS = 11  # the mean length of the captions that were timed
SHORTEST_SECONDS = 30  # anything shorter is mostly start-up, so its time gives no useful rate


class Parts(NamedTuple):
    """A run's duration, divided into encoding the photos, training and evaluating."""

    encode: float
    train: float
    evaluate: float  # includes the export and the small steps


_WITHOUT_BFLOAT16 = Parts(3.0, 1.6, 1.6)  # how many times slower each part is without bfloat16


def seconds_on_two_cores(config: Config, data: DataSize) -> Parts:
    rate = _REDUCED_RATE if config.encoder.precision == "auto" else _EXACT_RATE
    work = config.family.workload(config.model, config.encoder, config.decoder)
    encode = work.encode_gflop * data.photos / rate
    recipes = config.ensemble.recipes(config.decoder, config.train)
    train = sum(_training_seconds(work, settings, data) for _, settings in recipes)
    # The gate captions eval again for an untuned model, and with shuffled photos if it has context.
    captioned = data.test + data.eval * (1 + config.family.has_untuned + bool(config.data.context))
    length = max(1, data.words / _USUAL_WORDS)
    return Parts(encode, length * train, _FIXED_SECONDS + length * captioned * work.write_seconds)


def _training_seconds(work: Workload, train: TrainSettings, data: DataSize) -> float:
    seconds, validated = 0.0, min(data.eval, train.validation_photos or data.eval)
    for phase in (train, *train.phases):
        # A training step costs about three times as much as a forward pass.
        if isinstance(phase, SelfCriticalPhase):
            examples, each = data.train, 3 * phase.samples * work.learn_seconds
        elif isinstance(phase, FineTunePhase):
            examples, each = data.train, 3 * work.encode_gflop / _TUNING_RATE
        else:
            examples, each = data.captions, work.learn_seconds
        most = (phase.max_steps or math.inf) * phase.batch_size / max(examples, 1)
        epochs = min(phase.epochs, most)
        seconds += epochs * examples * each
        seconds += math.ceil(epochs / phase.validate_every) * validated * work.write_seconds
    return seconds


def untuned_seconds(data: DataSize) -> float:
    config = Config().filled({"model": {"checker": False}}).for_model(PRETRAINED)
    work = config.family.workload(config.model, config.encoder, config.decoder)
    return data.photos * (work.encode_gflop / _REDUCED_RATE + work.write_seconds)


def stored_bytes(config: Config, data: DataSize) -> float:
    work = config.family.workload(config.model, config.encoder, config.decoder)
    return work.model_bytes + work.photo_bytes * data.photos


def announce(config: Config, data: DataSize, home: Home, stored: int, tuning: bool = False) -> None:
    """Print how long a run should take. `stored` is the number of photos already encoded."""
    new = data.photos - stored  # an overestimate: it includes duplicates and unreadable photos
    encode, train, evaluate = seconds_on_two_cores(config, data)
    encode *= new / max(data.photos, 1)
    # If almost nothing is left to encode, the training is probably cached too.
    if encode + (0 if stored else train) < 60:
        return
    if tuning:
        train, evaluate = train * config.tune.trainings, _FIXED_SECONDS
    minutes = minutes_here(config, Parts(encode, train, evaluate), home)
    may_be_warm = config.train.warm_start and home.serving.current()
    progress.say(
        f"If this CPU is otherwise idle, expect about {sum(minutes):,} min: "
        f"{minutes.encode:,} to encode {new:,} photos, "
        f"{minutes.train:,} to train{' (less after a warm start)' if may_be_warm else ''}, "
        f"and {minutes.evaluate:,} for the other steps."
    )
    ours, quicker = ENCODERS[config.encoder.name].gflop, ENCODERS["resnet50"].gflop
    if "encoder" in config.family.sections and ours > 2 * quicker:
        progress.say(
            "`--set encoder.name=resnet50` would encode the photos in "
            f"{max(1, round(minutes.encode * quicker / ours)):,} min, but gives worse captions."
        )


def minutes_here(config: Config, expected: Parts, home: Home) -> Parts:
    """Convert `expected` seconds on a two-core reference CPU to whole minutes on this machine.

    The speeds measured in the home's earlier runs of the same model are used, if there are any.
    """
    slower = Parts(1, 1, 1) if machine.has_fast_bfloat16() else _WITHOUT_BFLOAT16
    pace = {part: times * 2 / machine.cores() for part, times in slower._asdict().items()}
    if home.runs.exists():
        from pipeline.home.metadata import Metadata  # slow to import, and a new home needs none

        with suppress(ShowtellError):  # for example, MySQL's password is not set
            for run in Metadata(home).runs():
                if run.finished and run.result and run.resolved and _is_alike(run.config, config):
                    pace |= _ratios(Parts(**run.resolved["expected"]), run.result, run.config)
    parts = expected._asdict().items()
    return Parts(*(max(1, round(seconds * pace[part] / 60)) for part, seconds in parts))


def _is_alike(earlier: dict[str, Any], config: Config) -> bool:
    names = earlier["model"]["name"], earlier["encoder"]["name"]
    return names == (config.model.name, config.encoder.name)


def _ratios(expected: Parts, result: dict[str, Any], config: dict[str, Any]) -> dict[str, float]:
    steps = {name: step["seconds"] for name, step in result["steps"].items()}
    new_share = result["data"]["newly_encoded"] / DataSize.of(result["data"]["splits"]).photos
    encoding, training = steps["ImageEncoder"], result["training_seconds"]
    times = {"encode": (encoding, expected.encode * new_share)}
    if not (config["train"]["warm_start"] and result["served_scores"]):  # a warm start is shorter
        times["train"] = training, expected.train
    if steps["Trainer"] >= training:  # otherwise the Trainer's output came from the cache
        times["evaluate"] = sum(steps.values()) - encoding - training, expected.evaluate
    return {part: took / due for part, (took, due) in times.items() if due >= SHORTEST_SECONDS}
