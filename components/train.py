"""Trainer: TFX's, with the `run_fn` that hands its artifacts to the trainer package."""

import hashlib
import json
from dataclasses import replace
from pathlib import Path
from typing import Any

from tfx import components, types
from tfx.components.trainer.fn_args_utils import FnArgs
from tfx.orchestration.portable.data_types import ExecutionInfo

from captions import atomic
from components.artifacts import layout
from components.artifacts.cache_key import KeyDriver, digest, file_digest, source_digest
from components.artifacts.encoded import Encoded
from components.artifacts.serving import Serving
from components.gate import drift
from components.transform import read_settings, read_words
from trainer import decoders
from trainer.data.records import Record
from trainer.export import saved_model as export
from trainer.settings import DecoderSettings, SearchSettings, TrainSettings
from trainer.training import run as training
from trainer.training.job import Job

_SOURCES = ("trainer/**/*.py", "captions/metrics/*.py")


def _decoder_digest(name: str) -> str:
    path = decoders.source_file(name)
    return file_digest([path]) if path else ""


def _content_digest(records: list[Record]) -> str:
    hasher = hashlib.sha256()
    for record in records:
        hasher.update(json.dumps([record.hash, record.captions, record.tokens]).encode())
    return hasher.hexdigest()


def _make_job(args: FnArgs, encoded: Encoded) -> Job:
    config = args.custom_config
    decoder = DecoderSettings.model_validate(config["decoder"])
    settings = TrainSettings.model_validate(config["train"])
    train, held_out = encoded.records("train"), encoded.records("eval")
    words = read_words(args.transform_graph_path)
    # Keyed by content, not by artifact, since TFX gives every retry new folders. The model to
    # start from is left out: it changes with every push, and the result would be trained again.
    key = digest(
        _content_digest(train),
        _content_digest(held_out),
        words,
        encoded.store_folder.name,
        encoded.grid_size,
        source_digest(*_SOURCES),
        _decoder_digest(decoder.name),
    )
    checkpoints = Path(config["checkpoints"]) / key
    served = Serving(Path(config["serving"])).current() if config["serving"] else None
    job = Job(
        train=train,
        eval=held_out,
        words=words,
        features=encoded.store,
        feature_key=encoded.store_folder.name,
        photos=encoded.photos("train", "eval"),
        encoder=encoded.encoder,
        weights=encoded.weights,
        decoder=decoder,
        settings=settings,
        checkpoints=checkpoints,
        logs=checkpoints,
        warm_start=served.path if served and settings.warm_start else None,
    )
    # Inside the last phase's folder, so that each experiment has its own curves in TensorBoard.
    return replace(job, logs=training.folders(job)[-1] / "tensorboard")


def run_fn(args: FnArgs) -> None:
    encoded = Encoded(Path(args.train_files[0]).parents[1])  # <artifact>/Split-train/*
    job = _make_job(args, encoded)
    training.train(job)
    search = SearchSettings.model_validate(args.custom_config["search"])
    about: dict[str, Any] = {
        "settings": {
            "encoder": encoded.encoder.model_dump(exclude={"weights"}),
            "decoder": job.decoder.model_dump(),
            "train": job.settings.model_dump(),
            "search": search.model_dump(),
            "vocabulary": read_settings(args.transform_graph_path),
        },
        "data": {
            "fingerprint": encoded.summary["fingerprint"],
            **drift.profile(encoded.summary, encoded.word_counts(), job.words),
        },
    }
    export.export(job, search, Path(args.serving_model_dir), about)
    used = [str(path) for path in training.folders(job)]
    atomic.write_json(Path(args.model_run_dir) / layout.CHECKPOINTS, used)


class Driver(KeyDriver):
    SOURCES = (*_SOURCES, "components/train.py")

    def observe(self, info: ExecutionInfo) -> dict[str, str]:
        config = json.loads(info.exec_properties["custom_config"])
        return {"decoder_source": _decoder_digest(config["decoder"]["name"])}


class Trainer(components.Trainer):
    """Trains under `checkpoints`, where a retry resumes, and exports a SavedModel.

    `serving` is where a warm start looks for its model.
    """

    DRIVER_CLASS = Driver

    def __init__(
        self,
        encoded: types.BaseChannel,
        transform_graph: types.BaseChannel,
        decoder: DecoderSettings,
        train: TrainSettings,
        search: SearchSettings,
        checkpoints: Path,
        serving: Path | None = None,
    ) -> None:
        super().__init__(
            examples=encoded,
            transform_graph=transform_graph,
            run_fn=f"{__name__}.run_fn",
            custom_config={
                "decoder": decoder.model_dump(),
                "train": train.model_dump(),
                "search": search.model_dump(),
                "checkpoints": str(checkpoints),
                "serving": serving and str(serving),
            },
        )
