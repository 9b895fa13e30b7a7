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

COMPARED, SCENES, STEPS = 8, 260, 6  # enough scenes for a confidence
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
    from trainer import devices
    from trainer.decoders.lstm import has_cudnn

    if required:
        devices.require_gpu()
    precisions = dict.fromkeys(["float32", devices.precision("auto")])
    return {
        "devices": devices.describe(),
        **{f"the LSTM uses cuDNN in {each}": has_cudnn(each) for each in precisions},
    }


def _run(settings: Settings, data: Path, home: Path) -> dict[str, Any]:
    from showtell import api

    quick = {"train.max_steps": 40, "search.max_length": 16, "gate.min_bleu4": 0}
    return api.run(data, settings=settings | quick, home=home, push=False)


def _measure(settings: Settings, model: str, repeats: int) -> dict[str, Any]:
    """The same work from the same seeds. Rates are of photos or captions a second."""
    import tensorflow as tf

    from pipeline.config import loading
    from trainer import card, devices
    from trainer.backbone import locate
    from trainer.data.encoding import FrozenEncoder
    from trainer.export.served import ServedModel
    from trainer.interface import ModelSpec
    from trainer.registry import model_class
    from trainer.settings import TrainSettings
    from trainer.training.learner import Learner

    rates: dict[str, float | None] = {}

    def timed(name: str, count: int, work: Callable[[], Any]) -> Any:
        result, began = work(), time.monotonic()
        for _ in range(repeats):
            work()
        rates[name] = repeats * count / (time.monotonic() - began) if repeats else None
        return result

    config = loading.load(None, "unused", settings)
    backbone, found = locate(config.model, config.encoder, grid=True), {}
    photos = [draw_scene(n).jpeg for n in range(COMPARED * (8 if repeats else 1))]
    for name, exact in {"features in 16 bits": False, "features in float32": True}.items():
        encoder = FrozenEncoder(backbone, exact or not repeats)
        vectors, grids = timed(name, len(photos), partial(encoder, photos))
        found[name] = vectors[:COMPARED]

    kind = model_class(backbone.model)
    spec = ModelSpec(backbone, config.model, config.decoder, card.vocabulary(model))
    for name, wanted in {"losses in float32": "float32", "losses in 16 bits": "auto"}.items():
        precision = devices.precision(wanted if repeats else "float32", kind.fits_float16)
        with devices.strategy().scope():
            trained = kind.build(spec, precision)
        ids = [trained.tokenizer.ids(draw_scene(n).captions[0])[:3] for n in range(COMPARED)]
        batch = {
            "tokens": tf.constant([[[*each, trained.tokenizer.end]] for each in ids]),
            "weight": tf.ones([COMPARED, 1]),
            "vector": tf.constant(vectors[:COMPARED]),
            "grid": tf.constant(grids[:COMPARED]),
        }
        phase = TrainSettings(optimizer="sgd", learning_rate=0.05)
        learner = Learner(trained, phase, 4.0 * COMPARED, [0, 0])
        found[name] = np.array([learner.learn(batch, n, 1.0).cross_entropy for n in range(STEPS)])
        timed(name, COMPARED, partial(learner.learn, batch, STEPS, 0.0))

    served = ServedModel(model)
    captions = timed("log_prob of captions", COMPARED, lambda: served.caption(photos[:COMPARED]))
    found["log_prob of captions"] = np.array([each.log_prob for each in captions])
    return {name: (values, rates[name]) for name, values in found.items()}


def _rows(kind: str, settings: Settings, folder: Path) -> Iterator[list[Any]]:
    """The model is trained and exported on the GPU, and must caption alike on the CPU."""
    result = _apart(True, _run, settings, folder / "scenes", folder / kind)
    seconds = (
        f"{name} {step['seconds']:.0f} s"
        for name, step in result["steps"].items()
        if step["seconds"] > 2
    )
    terminal.show(f"A whole run, {kind}: {', '.join(seconds)}.")
    gpu, cpu = (_apart(on, _measure, settings, result["model"], 3 * on) for on in (True, False))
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
    scratch = {"encoder.name": given.encoder, "decoder.name": "attention", "decoder.dropout": 0}
    kinds = {
        "scratch": scratch | {"decoder.feature_dropout": 0, "vocabulary.min_count": 1},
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
