"""The tiny SmolVLM, tuned to write a title from a row's brand and gender."""

import hashlib
import itertools
from dataclasses import replace

from captions.synthetic import draw_scene
from captions.text.tokenizer import tokenize
from tests.trainer.pretrained.tiny import spec_of
from trainer.data.encoding import FrozenEncoder
from trainer.data.features import FeatureStore
from trainer.data.records import PhotoShards, Record
from trainer.export.saved_model import export
from trainer.settings import SearchSettings, TrainSettings
from trainer.training.job import Job
from trainer.training.run import train

ROWS = [
    {"brand": brand, "gender": gender}
    for brand, gender in itertools.product(["Puma", "Nike", "Red Tape"], ["Men", "Women"])
]
_TRAIN, _EVAL = 48, 6


def title(row):
    return f"{row['brand']} {row['gender']} shoe"


def job_for(weights, folder):
    spec = spec_of(weights, prompt="Title", rank=16)
    photos = [draw_scene(index).jpeg for index in range(_TRAIN + _EVAL)]
    hashes = [hashlib.sha256(photo).hexdigest() for photo in photos]
    records = [
        Record(digest, digest, [title(row)], [tokenize(title(row))], row)
        for digest, row in zip(hashes, itertools.cycle(ROWS))
    ]
    store = FeatureStore(folder / "features", spec.backbone.grid_size)
    store.add(hashes, *FrozenEncoder(spec.backbone, True)(photos), exact=True)
    plain = {"weight_decay": 0, "average_decay": 0, "label_smoothing": 0, "precision": "float32"}
    return Job(
        spec=replace(spec, context=list(ROWS[0])),
        settings=TrainSettings(
            epochs=50, validate_every=50, batch_size=8, learning_rate=0.01, clip_norm=1, **plain
        ),
        train=records[:_TRAIN],
        eval=records[_TRAIN:],
        features=store,
        photos=PhotoShards([]),
        checkpoints=folder / "checkpoints",
        logs=folder / "logs",
    )


def write_model(weights, folder):
    train(job := job_for(weights, folder))
    export(job, SearchSettings(word_bonus=0, max_length=24), folder / "model", {})
    return folder / "model"
