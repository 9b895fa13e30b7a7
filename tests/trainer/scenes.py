"""Training jobs on the synthetic scenes, with the tiny encoder and small decoders."""

import hashlib
from collections import Counter
from dataclasses import replace

from captions.synthetic import draw_scene
from captions.text.tokenizer import tokenize
from trainer.data.features import FeatureStore
from trainer.data.records import PhotoShards, Record, write_shard
from trainer.encoders.frozen import FrozenEncoder
from trainer.encoders.settings import EncoderSettings
from trainer.encoders.weights import feature_key, locate
from trainer.settings import DecoderSettings, TrainSettings
from trainer.training.checkpoints import PhaseFolder
from trainer.training.job import Job
from trainer.training.run import folders

TRAIN, EVAL = range(320), range(320, 370)
SMALL = {"embedding_size": 32, "hidden_size": 48, "attention_size": 32}
PLAIN = {"dropout": 0.1, "feature_dropout": 0, "tie_embeddings": False}
QUICK = {"epochs": 6, "learning_rate": 0.02, "precision": "float32", "validate_every": 3}


def scenes_job(folder):
    records = []
    for scene, index in ((draw_scene(index), index) for index in [*TRAIN, *EVAL]):
        digest = hashlib.sha256(scene.jpeg).hexdigest()
        tokens = [tokenize(caption) for caption in scene.captions]
        records.append(Record(str(index), digest, scene.captions, tokens, image=scene.jpeg))
    write_shard(folder / "photos", records)
    encoder = EncoderSettings(name="tiny")
    weights = locate(encoder)
    store = FeatureStore(folder / "features", encoder.grid_size)
    encoded = FrozenEncoder(encoder, weights, grid=True, exact=True)([r.image for r in records])
    store.add([record.hash for record in records], *encoded, exact=True)
    records = [replace(record, image=b"") for record in records]
    counts = Counter(word for r in records[: len(TRAIN)] for tokens in r.tokens for word in tokens)
    return Job(
        train=records[: len(TRAIN)],
        eval=records[len(TRAIN) :],
        words=[word for word, _ in counts.most_common()],
        features=store,
        feature_key=feature_key(encoder, weights),
        photos=PhotoShards([folder / "photos"]),
        encoder=encoder,
        weights=weights,
        decoder=DecoderSettings(**SMALL, **PLAIN),
        settings=TrainSettings(**QUICK, weight_decay=0, average_decay=0, label_smoothing=0),
        checkpoints=folder / "checkpoints",
        logs=folder / "logs",
    )


def vary(job, folder=None, decoder=None, **settings):
    """The job with other settings and, given a folder, none of its checkpoints."""
    if folder:
        job = replace(job, checkpoints=folder / "checkpoints", logs=folder / "logs")
    return replace(
        job,
        decoder=DecoderSettings(**{**job.decoder.model_dump(), **(decoder or {})}),
        settings=TrainSettings(**{**job.settings.model_dump(), **settings}),
    )


def result(job, phase=-1):
    return PhaseFolder(folders(job)[phase]).result()
