"""This module writes training's settings, metrics, weights and sample captions to TensorBoard."""

import json
import math
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

import tensorflow as tf
from tensorboard.plugins.hparams import api as hparams

from trainer.data.records import Record
from trainer.model.family import family
from trainer.model.interface import Arrays
from trainer.training.job import Job

_SAMPLE_CAPTIONS = 8
_HISTOGRAMS = 32  # at most about this many weights get a histogram
_HISTOGRAM_VALUES = 20_000  # a histogram of millions would take longer than validation does


class Board:
    def __init__(self, folder: Path | None) -> None:
        self._writer = (
            tf.summary.create_file_writer(str(folder))
            if folder
            else tf.summary.create_noop_writer()
        )

    def settings(self, job: Job) -> None:
        spec = job.spec
        sections = {"encoder": spec.backbone.encoder, "decoder": spec.decoder}
        if "model" in family(spec.backbone.model).sections:
            sections = {"model": spec.settings}
        values = {
            f"{name}.{key}": value if isinstance(value, int | float | str) else json.dumps(value)
            for name, section in {**sections, "train": job.settings}.items()
            for key, value in section.model_dump(mode="json").items()
        }
        with self._writer.as_default():
            hparams.hparams(values, trial_id=job.name or None)

    def scalars(self, step: int, group: str, values: Mapping[str, float]) -> None:
        with self._writer.as_default(step):
            for name, value in values.items():
                tf.summary.scalar(f"{group}/{name}", value)

    def weights(self, step: int, weights: Arrays) -> None:
        with self._writer.as_default(step):
            for name, values in list(weights.items())[:: math.ceil(len(weights) / _HISTOGRAMS)]:
                stride = values.size // _HISTOGRAM_VALUES | 1
                tf.summary.histogram(
                    f"weights/{name} {list(values.shape)}", values.ravel()[::stride]
                )

    def captions(self, step: int, records: Sequence[Record], captions: Sequence[str]) -> None:
        rows = [
            [_plain(text) for text in (record.id, caption, record.captions[0])]
            for record, caption in zip(records[:_SAMPLE_CAPTIONS], captions, strict=False)
        ]
        with self._writer.as_default(step):
            tf.summary.text("captions", [["**photo**", "**model**", "**reference**"], *rows])
        self._writer.flush()

    def close(self) -> None:
        self._writer.close()


def _plain(text: str) -> str:
    return re.sub(r"[<>&*_`\[\]\\#|\n]", lambda match: f"&#{ord(match[0])};", text)
