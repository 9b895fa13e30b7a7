"""Trainer: TFX's, with the `run_fn` that hands its artifacts to the trainer package."""

import hashlib
import json
from dataclasses import replace
from pathlib import Path
from typing import Any

from tfx import components, types
from tfx.components.trainer import executor as stock
from tfx.components.trainer.fn_args_utils import FnArgs
from tfx.dsl.components.base import base_component, executor_spec
from tfx.orchestration.portable.data_types import ExecutionInfo
from tfx.proto import trainer_pb2
from tfx.types import standard_artifacts, standard_component_specs
from tfx.types.component_spec import ChannelParameter

from captions import atomic, progress
from captions.errors import InputError
from captions.text.vocabulary import count_words, unknown_rate, unknown_warning
from components.artifacts import layout
from components.artifacts.cache_key import KeyDriver, digest, file_digest
from components.artifacts.encoded import Encoded
from components.artifacts.serving import Serving
from components.artifacts.types import Artifacts, EncodedExamples, as_examples, folder
from components.gate import drift
from components.gate.held_out import HeldOut
from components.transform import read_settings, read_words
from trainer import decoders, devices
from trainer.confidence.settings import ConfidenceSettings
from trainer.data.records import Record
from trainer.export import saved_model
from trainer.interface import ModelSpec
from trainer.registry import MODELS, SCRATCH
from trainer.settings import (
    DecoderSettings,
    ModelSettings,
    SearchSettings,
    TrainSettings,
    with_defaults,
)
from trainer.training import run
from trainer.training.job import Job

# Release 0.1 had a digest of its source where the version is. Its checkpoints are version 1's.
_VERSION_KEYS = {1: "3425ba0e2fe810d0d8cd"}


def _decoder_digest(name: str) -> str:
    path = decoders.source_file(name)
    return file_digest([path]) if path else ""


def _content_digest(records: list[Record]) -> str:
    hasher = hashlib.sha256()
    for record in records:
        hasher.update(json.dumps([record.hash, record.captions, record.tokens]).encode())
    return hasher.hexdigest()


def _make_spec(args: FnArgs, encoded: Encoded) -> ModelSpec:
    config, backbone = args.custom_config, encoded.backbone
    model = ModelSettings.model_validate(config["model"])
    decoder = DecoderSettings.model_validate(config["decoder"])
    if model.kind != backbone.model:
        raise InputError(
            f"The Trainer's model is {model.kind}, and the ImageEncoder's is {backbone.model}. "
            "Give both the same `model`."
        )
    if decoders.needs_grid(decoder.name) and backbone.grid_size is None:
        raise InputError(f"The decoder {decoder.name} reads a grid: give ImageEncoder grid=True.")
    if backbone.model == SCRATCH and not decoders.needs_grid(decoder.name):
        backbone = backbone.model_copy(update={"grid_size": None})
    keep_case = read_settings(args.transform_graph_path).keep_case
    return ModelSpec(backbone, model, decoder, read_words(args.transform_graph_path), keep_case)


def _withdrawn(config: dict[str, Any]) -> frozenset[str]:
    """The models that a warm start must not descend from."""
    if not (config["serving"] and config["train"]["warm_start"]):
        return frozenset()
    return Serving(Path(config["serving"])).withdrawn_ancestors()


def _make_job(args: FnArgs, encoded: Encoded, held_out: HeldOut) -> Job:
    config, spec, backbone = args.custom_config, _make_spec(args, encoded), encoded.backbone
    settings = TrainSettings.model_validate(config["train"])
    train = held_out.train
    # Keyed by content, not by artifact, since TFX gives every retry new folders. The model to
    # start from is left out: it changes with every push, and the result would be trained again.
    facts = [
        _content_digest(train),
        _content_digest(held_out.eval),
        spec.words,
        backbone.feature_key,
        backbone.grid_size,
        _VERSION_KEYS.get(run.VERSION, run.VERSION),
        _decoder_digest(spec.decoder.name),
    ]
    if backbone.encoder.precision == "float32" and encoded.store.has_inexact(r.hash for r in train):
        facts.append("float32")  # earlier checkpoints may have learned from the 16-bit rows
    checkpoints = Path(config["checkpoints"]) / digest(*facts)
    served = Serving(Path(config["serving"])).current() if config["serving"] else None
    job = Job(
        spec=spec,
        settings=settings,
        train=train,
        eval=held_out.choosing,
        features=encoded.store,
        photos=encoded.photos("train", "eval"),
        checkpoints=checkpoints,
        logs=checkpoints,
        warm_start=served.path if served and settings.warm_start else None,
        withdrawn=_withdrawn(config),
    )
    # Inside the last phase's folder, so that each experiment has its own curves in TensorBoard.
    return replace(job, logs=run.folders(job)[-1] / "tensorboard")


def _warn_of_unknown_words(spec: ModelSpec, records: list[Record]) -> None:
    counts = count_words((text for record in records for text in record.captions), spec.keep_case)
    warning = unknown_warning(len(spec.words), unknown_rate(counts, spec.words))
    if warning and not MODELS[spec.backbone.model].pretrained:
        progress.warn(warning)


def run_fn(args: FnArgs) -> None:
    encoded = Encoded(Path(args.train_files[0]).parents[1])  # <artifact>/Split-train/*
    held_out = HeldOut(encoded.captions)
    job = _make_job(args, encoded, held_out)
    _warn_of_unknown_words(job.spec, held_out.fair)
    run.train(job)
    devices.release_memory()
    spec, search = job.spec, SearchSettings.model_validate(args.custom_config["search"])
    confidence = ConfidenceSettings.model_validate(args.custom_config["confidence"])
    about: dict[str, Any] = {
        "settings": {
            "confidence": confidence.model_dump(),
            "model": spec.settings.model_dump(exclude={"weights"}) | {"name": spec.settings.kind},
            "encoder": spec.backbone.encoder.model_dump(exclude={"weights"}),
            "decoder": spec.decoder.model_dump(),
            "train": job.settings.model_dump(),
            "vocabulary": read_settings(args.transform_graph_path).model_dump(),
        },
        "data": {
            "fingerprint": encoded.captions.summary["fingerprint"],
            **drift.profile(encoded.captions, spec.words, spec.keep_case),
        },
    }
    model = Path(args.serving_model_dir)
    saved_model.export(
        job,
        search,
        model,
        about,
        encoded.captions.photo_ids(),
        confidence,
        held_out.fair,
        held_out.trained,
    )
    used = [str(path) for path in run.folders(job)]
    atomic.write_json(Path(args.model_run_dir) / layout.CHECKPOINTS, used)


class Executor(stock.GenericExecutor):
    def Do(self, inputs: Artifacts, outputs: Artifacts, properties: dict[str, Any]) -> None:
        examples = as_examples(folder(inputs, "examples"), like=inputs["examples"][0])
        try:
            super().Do({**inputs, "examples": [examples]}, outputs, properties)
        finally:
            devices.release_memory()


class Driver(KeyDriver):
    VERSION = f"1, training {run.VERSION}, export {saved_model.VERSION}"

    def observe(self, info: ExecutionInfo) -> dict[str, str]:
        config = json.loads(info.exec_properties["custom_config"])
        return {
            "decoder_source": _decoder_digest(config["decoder"]["name"]),
            "withdrawn": digest(sorted(_withdrawn(config))),
        }


class Spec(standard_component_specs.TrainerSpec):
    INPUTS = {
        **standard_component_specs.TrainerSpec.INPUTS,
        "examples": ChannelParameter(type=EncodedExamples),
    }


class Trainer(components.Trainer):
    """Trains under `checkpoints`, where a retry resumes, and exports a SavedModel.

    `serving` is where a warm start looks for its model. `model` must be the ImageEncoder's.
    """

    SPEC_CLASS = Spec
    EXECUTOR_SPEC = executor_spec.ExecutorClassSpec(Executor)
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
        model: ModelSettings | None = None,
        confidence: ConfidenceSettings | None = None,
    ) -> None:
        model = model or ModelSettings()
        config = {
            "model": model.model_dump(exclude={"weights"}),
            "decoder": decoder.model_dump(),
            "train": with_defaults(train, model.kind, "train").model_dump(),
            "search": with_defaults(search, model.kind, "search").as_given(),
            "confidence": (confidence or ConfidenceSettings()).model_dump(),
            "checkpoints": str(checkpoints),
            "serving": serving and str(serving),
        }
        # Through the class: TFX reloads this module to find run_fn, which makes another Spec.
        spec = self.SPEC_CLASS(
            examples=encoded,
            transform_graph=transform_graph,
            train_args=trainer_pb2.TrainArgs(),
            eval_args=trainer_pb2.EvalArgs(),
            run_fn=f"{__name__}.run_fn",
            custom_config=json.dumps(config, sort_keys=True),
            model=types.Channel(type=standard_artifacts.Model),
            model_run=types.Channel(type=standard_artifacts.ModelRun),
        )
        # The stock constructor would build the stock spec, which takes any Examples.
        base_component.BaseComponent.__init__(self, spec)
