"""The Trainer and the Tuner share this code, which turns their inputs into training jobs."""

import hashlib
import json
import os
from dataclasses import replace
from pathlib import Path
from typing import Any

from tfx.components.trainer.fn_args_utils import FnArgs
from tfx.dsl.components.base.base_executor import BaseExecutor
from tfx.orchestration.portable.data_types import ExecutionInfo
from tfx.proto import trainer_pb2

from captions import progress
from captions.errors import InputError
from components.artifacts import layout
from components.artifacts.cache_key import digest, file_digest
from components.artifacts.encoded import Encoded
from components.artifacts.serving import Serving
from components.artifacts.types import Artifacts, EncodedExamples, as_examples, folder
from components.base import Component
from components.gate.held_out import HeldOut
from components.transform import read_settings, read_words
from trainer import decoders
from trainer.data.records import Record
from trainer.model.family import family
from trainer.model.interface import ModelSpec
from trainer.settings import DecoderSettings, ModelSettings, TrainSettings
from trainer.stored import migration
from trainer.training import run
from trainer.training.job import Job
from trainer.tuning.settings import TuneSettings

Config = dict[str, Any]


def common_config(
    model: ModelSettings,
    decoder: DecoderSettings,
    train: TrainSettings,
    checkpoints: Path,
    serving: Path | None,
    tensorboard: Path | None,
) -> Config:
    return {
        "model": model.model_dump(exclude={"weights"}),
        "decoder": decoder.model_dump(),
        "train": train.with_defaults(family(model.name).defaults, "train").model_dump(),
        "checkpoints": str(checkpoints),
        "serving": serving and str(serving),
        "tensorboard": tensorboard and str(tensorboard),
    }


class TrainingComponent(Component):
    """The base of the Trainer and the Tuner, which take ImageEncoder's output as `examples`."""

    INPUTS = {"examples": EncodedExamples}

    def __init__(self, config: Config, **arguments: Any) -> None:
        super().__init__(
            train_args=trainer_pb2.TrainArgs(),
            eval_args=trainer_pb2.EvalArgs(),
            custom_config=json.dumps(config, sort_keys=True),
            **arguments,
        )

    @classmethod
    def observe(cls, info: ExecutionInfo) -> dict[str, str]:
        config = json.loads(info.exec_properties["custom_config"])
        names = [config["decoder"]["name"]]
        if "tune" in config:
            names += TuneSettings.model_validate(config["tune"]).decoder_names
        else:
            members = (member["decoder"] for member in config["ensemble"]["members"])
            names += [decoder["name"] for decoder in members if "name" in decoder]
        return {
            "decoder_source": "".join(map(_decoder_digest, names)),
            "withdrawn": digest(sorted(_withdrawn(config))),
        }


def for_stock_executor(
    inputs: Artifacts, properties: Config, context: BaseExecutor.Context | None
) -> tuple[Artifacts, Config]:
    """Convert a step's inputs and properties for TFX's own executor, adding the run's id."""
    examples = as_examples(folder(inputs, "examples"), like=inputs["examples"][0])
    run_id = context and context.pipeline_run_id
    config = json.loads(properties["custom_config"]) | {"run_id": run_id}
    return inputs | {"examples": [examples]}, properties | {"custom_config": json.dumps(config)}


class Jobs:
    def __init__(self, args: FnArgs) -> None:
        self._config: Config = args.custom_config
        self.model = ModelSettings.model_validate(self._config["model"])
        self.decoder = DecoderSettings.model_validate(self._config["decoder"])
        self.train = TrainSettings.model_validate(self._config["train"])
        self.encoded = Encoded(Path(args.train_files[0]).parents[1])  # <artifact>/Split-train/*
        if self.model.name != self.encoded.backbone.model:
            raise InputError(
                f"The Trainer's model is {self.model.name}, and the ImageEncoder's is "
                f"{self.encoded.backbone.model}. Give both the same `model`."
            )
        self.family = family(self.model.name)
        self.held_out = HeldOut(self.encoded)
        self.vocabulary = read_settings(args.transform_graph_path)
        self._words = read_words(args.transform_graph_path)
        self.context: list[str] = self.encoded.captions.summary["context"]
        if self.context and not self.family.reads_context:
            raise InputError(
                f"data.context needs a pretrained model, not {self.model.name}. Add --config "
                "pretrained, or set data.context=[]."
            )
        splits = self.held_out.train, self.held_out.eval
        self._contents = [_content_digest(records, self.context) for records in splits]

    def make(
        self, model: ModelSettings, decoder: DecoderSettings, train: TrainSettings, part: str = ""
    ) -> Job:
        """Build a training job. `part`, such as "trial-3", ends the job's name in TensorBoard."""
        config, backbone = self._config, self.family.read_by(decoder, self.encoded.backbone)
        checkpoints = Path(config["checkpoints"]) / self._key(decoder)
        served = Serving(Path(config["serving"])).current() if config["serving"] else None
        job = Job(
            spec=ModelSpec(
                backbone,
                model,
                decoder,
                self._words,
                self.vocabulary.keep_case,
                context=self.context,
            ),
            settings=train,
            train=self.held_out.train,
            eval=self.held_out.selection(self.held_out.fair),
            features=self.encoded.store,
            photos=self.encoded.photos("train", "eval"),
            checkpoints=checkpoints,
            logs=checkpoints,
            warm_start=served.path if served and train.warm_start else None,
            withdrawn=_withdrawn(config),
            name="-".join(filter(None, [config.get("run_id"), part])),
            facts=self.encoded.captions.facts(),
        )
        if train.warm_start == "auto":
            job = run.warm_or_cold(job)
        # Log inside the last phase's checkpoint folder, so that resuming keeps the curves.
        job = replace(job, logs=run.folders(job)[-1] / "tensorboard")
        if job.name and config["tensorboard"]:
            _link(Path(config["tensorboard"]) / job.name, job.logs)
        return job

    def _key(self, decoder: DecoderSettings) -> str:
        """Return the checkpoint folder's name: a hash of the training data, features and code.

        Paths are left out, since TFX changes them on a retry. So is the warm-start model: it
        changes with every push, so including it would retrain the model that was just pushed.
        """
        backbone, hashes = self.encoded.backbone, (record.hash for record in self.held_out.train)
        facts = [
            *self._contents,
            self._words,
            backbone.feature_key,
            backbone.grid_size,
            migration.VERSION_KEYS.get(run.VERSION, run.VERSION),
            _decoder_digest(decoder.name),
        ]
        if backbone.encoder.precision == "float32" and self.encoded.store.has_inexact(hashes):
            facts.append("float32")  # earlier checkpoints may have been trained on 16-bit features
        photos = layout.read(self.encoded.folder / layout.HASHES)
        own_store = self.encoded.store_folder.with_name(backbone.feature_key)
        return digest(*facts, *migration.checkpoint_facts(own_store, photos))


def _link(name: Path, logs: Path) -> None:
    try:
        logs.mkdir(parents=True, exist_ok=True)
        name.parent.mkdir(exist_ok=True)
        name.unlink(missing_ok=True)
        name.symlink_to(os.path.relpath(logs.resolve(), name.parent.resolve()))
    except OSError as error:
        progress.warn(
            f"Cannot link {name} to the training logs: {error.strerror}. TensorBoard's files are "
            f"in {logs}."
        )


def _decoder_digest(name: str) -> str:
    path = decoders.source_file(name)
    return file_digest([path]) if path else ""


def _content_digest(records: list[Record], columns: list[str]) -> str:
    hasher = hashlib.sha256()
    for record in records:
        context = record.context(columns).values()
        hasher.update(json.dumps([record.hash, record.captions, record.tokens, *context]).encode())
    return hasher.hexdigest()


def _withdrawn(config: dict[str, Any]) -> frozenset[str]:
    if not (config["serving"] and config["train"]["warm_start"]):
        return frozenset()
    return Serving(Path(config["serving"])).withdrawn_ancestors()
