"""Refuse a run that cannot work, and say what one will cost, before the expensive imports."""

import time
from pathlib import Path

from captions import progress, synthetic
from captions.errors import InputError
from captions.readers import dataset
from components.beam.storage import files_for
from pipeline.config.settings import Config
from pipeline.home.folder import Home
from trainer import decoders
from trainer.data.features import FeatureStore
from trainer.encoders import ENCODERS, weights

SCENES = 1500


def check(config: Config, home: Home) -> None:
    """Reads the annotations and finds the weights. Writes nothing to the home."""
    if config.data.path is None:
        _protect_real_model(home)
    else:
        photos = dataset.load(config.data, files_for(config.data.path)).photos
    if (schema := config.validation.schema_file) and not Path(schema).is_file():
        raise InputError(f"validation.schema_file is {schema}, and there is no such file.")
    grid = decoders.needs_grid(config.decoder.name)  # also imports a user's own decoder
    if config.beam:
        from pipeline.runners import beam_options

        beam_options.check(config.beam)
    key = weights.feature_key(config.encoder, weights.locate(config.encoder))
    if config.data.path is not None:
        stored = len(FeatureStore(home.features / key, config.encoder.grid_size if grid else None))
        captions = sum(len(photo.captions) for photo in photos if photo.split in (None, "train"))
        _estimate(config, len(photos), stored, captions)


def draw_scenes(config: Config, home: Home) -> None:
    if config.data.path is None:
        progress.say(f"No data was given, so this run learns from {SCENES:,} synthetic scenes.")
        synthetic.write_scenes(home.scenes, SCENES)


def _protect_real_model(home: Home) -> None:
    """On synthetic scenes a toy would beat any real model, and be served in its place."""
    if not home.serving.current():
        return
    from pipeline.home.metadata import Metadata

    if any(r.config["data"]["path"] and r.finished for r in Metadata(home).runs() if home.exists):
        raise InputError(
            f"No data was given, and {home.path} has been used for real data. "
            "Give --data PATH, or another --home for the synthetic scenes."
        )


def _estimate(config: Config, photos: int, stored: int, captions: int) -> None:
    """From this machine's rate of matrix products, of which our steps reach about 70%."""
    new_photos = photos - stored  # too many by the duplicates and the unreadable ones
    if new_photos <= 0:
        return
    per_minute = 0.7 * _flops_per_second() * 60
    encoding = {name: new_photos * s.gflop * 1e9 / per_minute for name, s in ENCODERS.items()}
    width, train = config.decoder.hidden_size, config.train
    # Forward and backward, for 12 tokens a caption: the LSTM, and logits over some 4,000 words.
    per_caption = 3 * 12 * 2 * width * (4 * (width + config.decoder.embedding_size) + 4000)
    epochs = train.epochs + sum(phase.epochs for phase in train.phases)
    training = captions * epochs * per_caption / per_minute
    name = config.encoder.name
    # With next to nothing left to encode, the training is likely to be cached too.
    if encoding[name] + (0 if stored else training) < 1:
        return
    progress.say(
        f"On this CPU, expect roughly {max(1, round(encoding[name]))} min to encode "
        f"{new_photos:,} photos with {name}, and {max(1, round(training))} min to train from "
        "scratch. A GPU needs far less."
    )
    if encoding[name] > 2 * encoding["resnet50"]:
        progress.say(
            f"`--set encoder.name=resnet50` would encode in {max(1, round(encoding['resnet50']))} "
            "min, for weaker captions."
        )


def _flops_per_second() -> float:
    import numpy as np

    matrix, seconds = np.ones((1024, 1024), np.float32), []
    for _ in range(5):
        start = time.perf_counter()
        np.matmul(matrix, matrix)
        seconds.append(time.perf_counter() - start)
    return 2 * 1024**3 / min(seconds)
