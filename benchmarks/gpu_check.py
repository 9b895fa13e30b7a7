"""Everything that only a GPU can show, for both kinds of model: rates, and agreement with the CPU.

python -m benchmarks.gpu_check [--encoder siglip] [--weights FOLDER] [--without-gpu]

It exits with 1 if anything disagrees. --without-gpu compares the CPU with itself, to try the check.
"""

import argparse
import multiprocessing
import os
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from captions.errors import ShowtellError
from captions.synthetic import draw_scene, write_scenes
from showtell.commands import terminal

COMPARED, SCENES, STEPS, LENGTH = 8, 260, 6, 6  # enough scenes for a confidence
Settings = dict[str, Any]


def _apart(on_gpu: bool, function: Callable, *arguments: Any) -> Any:
    """In a new process, since TensorFlow chooses its devices once."""
    before = dict(os.environ)
    os.environ.update({} if on_gpu else {"CUDA_VISIBLE_DEVICES": "-1"})
    try:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            return process.submit(function, *arguments).result()
    finally:
        os.environ.clear()
        os.environ.update(before)


def _devices(required: bool) -> dict[str, Any]:
    from trainer.decoders.lstm import has_cudnn
    from trainer.hardware import devices

    if required:
        devices.require_gpu()
    precisions = dict.fromkeys(["float32", devices.precision("auto")])
    return {
        "devices": devices.describe(),
        **{f"the LSTM uses cuDNN in {each}": has_cudnn(each) for each in precisions},
    }


def _run(settings: Settings, data: Path, home: Path) -> dict[str, Any]:
    from showtell import api

    later = ["self_critical", "fine_tune"] if "decoder.name" in settings else ["self_critical"]
    quick: Settings = {"train.max_steps": 40, "search.max_length": 16, "gate.min_bleu4": 0}
    quick["train.phases"] = [{"kind": kind, "max_steps": 3, "batch_size": 4} for kind in later]
    return api.run(data, settings=settings | quick, home=home, push=False)


def _measure(settings: Settings, model: str, repeats: int, samples: Any = None) -> tuple:
    """The same work from the same seeds: its values and rates by name, and the samples it drew.

    Rates are of photos or captions a second. A GPU draws other samples from one seed than the CPU
    does, so the CPU is given the GPU's `samples` to score and to learn from.
    """
    import tensorflow as tf

    from pipeline.config import loading
    from trainer.captioners.served import ServedModel
    from trainer.data.encoding import FrozenEncoder
    from trainer.data.inputs import signature_of
    from trainer.decoding.sampling import sample
    from trainer.hardware import devices
    from trainer.model.dropout import Dropout
    from trainer.model.family import family
    from trainer.model.interface import ModelSpec
    from trainer.settings import FineTunePhase, SelfCriticalPhase, TrainSettings
    from trainer.stored import card
    from trainer.training.learner import Learner
    from trainer.training.loss import caption_loss

    rates: dict[str, float | None] = {}

    def timed(name: str, count: int, work: Callable[[], Any]) -> Any:
        result, began = work(), time.monotonic()
        for _ in range(repeats):
            work()
        rates[name] = repeats * count / (time.monotonic() - began) if repeats else None
        return result

    config = loading.load(None, "unused", settings)
    backbone, found = family(config.model.name).locate(config.model, config.encoder, grid=True), {}
    photos = [draw_scene(n).jpeg for n in range(COMPARED * (8 if repeats else 1))]
    for name, exact in {"features in 16 bits": False, "features in float32": True}.items():
        encoder = FrozenEncoder(backbone, exact or not repeats)
        vectors, grids = timed(name, len(photos), partial(encoder, photos))
        found[name] = vectors[:COMPARED]

    kind = family(backbone.model).model_class
    spec = ModelSpec(backbone, config.model, config.decoder, card.vocabulary(model))
    sgd: Settings = {"optimizer": "sgd", "learning_rate": 0.05}

    def build(wanted: str = "float32") -> Any:
        with devices.strategy().scope():
            return kind.build(spec, devices.precision(wanted, kind.fits_float16))

    def train(name: str, trained: Any, phase: Any, batch: Any, encoder: Any = None) -> None:
        learner = Learner(trained, phase, 4.0 * COMPARED, [0, 0], encoder)
        found[name] = np.array([learner.learn(batch, n, 1.0).cross_entropy for n in range(STEPS)])
        timed(name, COMPARED, partial(learner.learn, batch, STEPS, 0.0))

    trained = build()
    ids = [trained.tokenizer.ids(draw_scene(n).captions[0])[:3] for n in range(COMPARED)]
    captions = {
        "tokens": tf.constant([[[*each, trained.tokenizer.end]] for each in ids]),
        "weight": tf.ones([COMPARED, 1]),
    }
    features = {"vector": tf.constant(vectors[:COMPARED]), "grid": tf.constant(grids[:COMPARED])}
    train("losses in float32", trained, TrainSettings(**sgd), captions | features)
    reduced = build("auto" if repeats else "float32")
    train("losses in 16 bits", reduced, TrainSettings(**sgd), captions | features)

    def as_batch(tokens: np.ndarray) -> dict[str, tf.Tensor]:  # [P, 2, T]
        ended = tf.pad(tokens, [[0, 0], [0, 0], [0, 1]], constant_values=trained.tokenizer.end)
        return features | {"tokens": ended, "weight": tf.constant([[0.5, -0.5]] * COMPARED)}

    if samples is None:

        @tf.function(input_signature=[signature_of(features)], autograph=False)
        def draw(features: dict[str, tf.Tensor]) -> Any:
            return sample(trained, features, 2, LENGTH, 0.7, tf.constant([0, 0], tf.int64))

        drawn = timed("log_prob of samples", 2 * COMPARED, partial(draw, features))
        samples, log_prob = drawn.tokens.numpy(), tf.reduce_sum(drawn.log_prob)
    else:
        log_prob = -caption_loss(trained, as_batch(samples), Dropout()).cross_entropy
    found["log_prob of samples"] = np.array([log_prob])
    self_critical = SelfCriticalPhase(kind="self_critical", max_length=LENGTH, **sgd)
    train("self-critical losses", trained, self_critical, as_batch(samples))

    if "decoder.name" in settings:
        phase = FineTunePhase(kind="fine_tune", layers=2, crop=False, colour=False, **sgd)
        with devices.strategy().scope():
            tuned = kind.tunable_encoder(backbone, None, phase)
        with_photos = captions | {"image": tf.constant(photos[:COMPARED])}
        train("fine-tuning's losses", trained, phase, with_photos, tuned)

    served = ServedModel(model)
    best = timed("log_prob of captions", COMPARED, lambda: served.caption(photos[:COMPARED]))
    found["log_prob of captions"] = np.array([each.log_prob for each in best])
    return {name: (values, rates.get(name)) for name, values in found.items()}, samples


def _rows(kind: str, settings: Settings, folder: Path) -> Iterator[list[Any]]:
    """The model is trained and exported on the GPU, and must caption alike on the CPU."""
    result = _apart(True, _run, settings, folder / "scenes", folder / kind)
    seconds = (
        f"{name} {step['seconds']:.0f} s"
        for name, step in result["steps"].items()
        if step["seconds"] > 2
    )
    terminal.show(f"A whole run, {kind}: {', '.join(seconds)}.")
    gpu, samples = _apart(True, _measure, settings, result["model"], 3)
    cpu, _ = _apart(False, _measure, settings, result["model"], 0, samples)
    for name, (values, rate) in gpu.items():
        error = float(np.linalg.norm(values - cpu[name][0]) / np.linalg.norm(cpu[name][0]))
        limit = 0.05 if "16 bits" in name else 2e-4 if "features" in name else 5e-3
        yield [
            kind,
            name,
            f"{rate:,.1f}",
            f"{error:.1e}",
            limit,
            "ok" if error <= limit else "DIFFERS",
        ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--encoder", default="siglip")
    parser.add_argument("--weights", help="of the pretrained model; unset, it is downloaded")
    parser.add_argument("--without-gpu", action="store_true")
    given = parser.parse_args()
    try:
        for name, value in _apart(True, _devices, not given.without_gpu).items():
            terminal.show(f"{name}: {value}")
    except ShowtellError as error:
        sys.exit(str(error))
    # Without dropout, whose draws depend on the number of devices.
    scratch = {"model.name": "scratch", "encoder.name": given.encoder, "vocabulary.min_count": 1}
    scratch |= {"decoder.dropout": 0, "decoder.feature_dropout": 0}
    kinds = {
        **{name: scratch | {"decoder.name": name} for name in ("attention", "transformer")},
        "pretrained": {
            "model.name": "smolvlm-256m",
            "model.weights": given.weights,
            "model.dropout": 0,
        },
    }
    with tempfile.TemporaryDirectory() as folder:
        write_scenes(Path(folder, "scenes"), SCENES)
        rows = [row for kind in kinds for row in _rows(kind, kinds[kind], Path(folder))]
    terminal.show_table(
        ["model", "what", "a second", "against the CPU in float32", "limit", ""], rows
    )
    sys.exit(any(row[-1] != "ok" for row in rows))


if __name__ == "__main__":
    main()
