"""The tiny SmolVLM, tuned to write a title from a row's brand and gender."""

import hashlib
import itertools
from dataclasses import replace
from pathlib import Path

from captions.metrics.facts import Facts
from captions.synthetic import draw_scene
from captions.text.tokenizer import tokenize
from tests.trainer.pretrained.tiny import spec_of
from trainer.confidence.claims import Claims
from trainer.data.encoding import FrozenEncoder
from trainer.data.features import FeatureStore
from trainer.data.records import PhotoShards, Record
from trainer.export.saved_model import export
from trainer.model.family import family
from trainer.pretrained.contrastive import text_vectors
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
    backbone = family(spec.backbone.model).with_checker(spec.backbone, spec.settings)
    spec = replace(spec, backbone=backbone, context=list(ROWS[0]))
    photos = [draw_scene(index).jpeg for index in range(_TRAIN + _EVAL)]
    hashes = [hashlib.sha256(photo).hexdigest() for photo in photos]
    records = [
        Record(digest, digest, [title(row)], [tokenize(title(row))], row | {"kind": "shoe"})
        for digest, row in zip(hashes, itertools.cycle(ROWS))
    ]
    store = FeatureStore(folder / "features", spec.backbone.grid_size)
    store.add(hashes, *FrozenEncoder(spec.backbone, True)(photos), exact=True)
    facts = Facts({"brand": [], "kind": []})  # the model is given the first, and predicts the other
    prompts = Claims(records[:_TRAIN], spec.context, facts).prompts
    vectors = text_vectors(Path(backbone.checker.path), list(prompts.values()))
    FeatureStore(store.folder, None).add(list(prompts), vectors, None, exact=True)
    plain = {"weight_decay": 0, "average_decay": 0, "label_smoothing": 0, "precision": "float32"}
    return Job(
        spec=spec,
        facts=facts,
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
