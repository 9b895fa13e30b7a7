"""Training jobs on the synthetic scenes, with the tiny encoder and small decoders."""

import hashlib
from collections import Counter
from dataclasses import replace

from captions.synthetic import draw_scene
from captions.text.tokenizer import tokenize
from trainer.data.encoding import FrozenEncoder
from trainer.data.features import FeatureStore
from trainer.data.records import PhotoShards, Record, write_shard
from trainer.decoders import needs_grid
from trainer.encoders.settings import EncoderSettings
from trainer.model.family import family
from trainer.model.interface import ModelSpec
from trainer.request import Caption
from trainer.settings import DecoderSettings, ModelSettings, TrainSettings
from trainer.training.job import Job
from trainer.training.run import phase_folders

TRAIN, EVAL = range(320), range(320, 370)
SMALL = {"embedding_size": 32, "hidden_size": 48, "attention_size": 32}
PLAIN = {"dropout": 0.1, "feature_dropout": 0, "tie_embeddings": False}
QUICK = {"epochs": 6, "learning_rate": 0.02, "precision": "float32", "validate_every": 3}


def frozen_encoder(settings, grid, exact):
    return FrozenEncoder(family("scratch").locate(ModelSettings(), settings, grid), exact)


def scenes_job(folder):
    records = []
    for scene, index in ((draw_scene(index), index) for index in [*TRAIN, *EVAL]):
        digest = hashlib.sha256(scene.jpeg).hexdigest()
        tokens = [tokenize(caption) for caption in scene.captions]
        records.append(Record(str(index), digest, scene.captions, tokens, image=scene.jpeg))
    write_shard(folder / "photos", records)
    encoder = EncoderSettings(name="tiny")
    store = FeatureStore(folder / "features", encoder.grid_size)
    encoded = frozen_encoder(encoder, grid=True, exact=True)([r.image for r in records])
    store.add([record.hash for record in records], *encoded, exact=True)
    records = [replace(record, image=b"") for record in records]
    counts = Counter(word for r in records[: len(TRAIN)] for tokens in r.tokens for word in tokens)
    return Job(
        train=records[: len(TRAIN)],
        eval=records[len(TRAIN) :],
        spec=ModelSpec(
            family("scratch").locate(ModelSettings(), encoder, grid=False),
            decoder=DecoderSettings(**SMALL, **PLAIN),
            words=[word for word, _ in counts.most_common()],
        ),
        features=store,
        photos=PhotoShards([folder / "photos"]),
        settings=TrainSettings(**QUICK, weight_decay=0, average_decay=0, label_smoothing=0),
        checkpoints=folder / "checkpoints",
        logs=folder / "logs",
    )


def with_spec(job, **changes):
    return replace(job, spec=replace(job.spec, **changes))


def vary(job, folder=None, decoder=None, **settings):
    """The job with other settings and, given a folder, none of its checkpoints."""
    if folder:
        job = replace(job, checkpoints=folder / "checkpoints", logs=folder / "logs")
    decoder = DecoderSettings(**{**job.spec.decoder.model_dump(), **(decoder or {})})
    backbone = family(job.spec.settings.name).locate(
        job.spec.settings, job.spec.backbone.encoder, needs_grid(decoder.name)
    )
    return replace(
        with_spec(job, decoder=decoder, backbone=backbone),
        settings=TrainSettings(**{**job.settings.model_dump(), **settings}),
    )


def result(job, phase=-1):
    return phase_folders(job)[phase].result()


def from_features(model, job):
    """An exported model's captions of the stored features of `eval`."""
    hashes = [record.hash for record in job.eval]
    stored = {"vector": job.features.vectors(hashes), "grid": job.features.grids(hashes)}
    rows = model.measure(stored | {"grid": stored["grid"].astype("float32")}, [{}] * len(hashes))
    return list(map(Caption.from_row, rows))
