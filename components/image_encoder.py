"""ImageEncoder: run the frozen encoder once per photo, ever."""

import shutil
import threading
import uuid
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from apache_beam.ml.inference.base import KeyedModelHandler, ModelHandler, RunInference
from tfx import types
from tfx.dsl.components.base import base_beam_component, executor_spec
from tfx.orchestration.portable.data_types import ExecutionInfo
from tfx.types import artifact_utils, standard_artifacts
from tfx.types.component_spec import ChannelParameter, ExecutionParameter

from captions import atomic, progress
from components.artifacts import layout
from components.artifacts.cache_key import KeyDriver
from components.artifacts.types import Artifacts, declare_splits, folder
from components.beam.jobs import JobExecutor
from trainer import devices
from trainer.data.features import FeatureStore
from trainer.data.records import read_records, shards_in
from trainer.encoders import weights as encoder_weights
from trainer.encoders.frozen import FrozenEncoder
from trainer.encoders.settings import EncoderSettings

# One job is one chunk of the feature store, and the most that a kill can lose.
PHOTOS_PER_JOB = 256


@dataclass
class Job:
    """Photos to encode. Scored photos need `exact`: the served model's float32 arithmetic."""

    exact: bool
    wanted: dict[Path, set[str]] = field(default_factory=dict)  # shard -> content hashes

    def __len__(self) -> int:
        return sum(map(len, self.wanted.values()))

    def read(self) -> dict[str, bytes]:
        return {
            record.hash: record.image
            for shard, hashes in self.wanted.items()
            for record in read_records([shard])
            if record.hash in hashes
        }


class Worker:
    """What a Beam worker loads once: the encoder, at each precision that it meets."""

    def __init__(
        self, settings: EncoderSettings, weights: encoder_weights.Weights, store: FeatureStore
    ) -> None:
        self._settings, self._weights, self._store = settings, weights, store
        self._encoders: dict[bool, FrozenEncoder] = {}
        self._loading = threading.Lock()  # a worker's threads share this

    def encode(self, job: Job) -> int:
        with self._loading:
            if job.exact not in self._encoders:
                grid = self._store.grid_size is not None
                self._encoders[job.exact] = FrozenEncoder(
                    self._settings, self._weights, grid, job.exact
                )
        encoder, photos = self._encoders[job.exact], job.read()
        vectors, grids = encoder(list(photos.values()))
        self._store.add(list(photos), vectors, grids, encoder.exact)
        return len(photos)


class Handler(ModelHandler[Job, int, Worker]):
    def __init__(
        self,
        settings: EncoderSettings,
        weights: encoder_weights.Weights,
        store: Path,
        grid_size: int | None,
    ) -> None:
        super().__init__()
        self._settings, self._weights = settings.model_dump_json(), weights
        self._store, self._grid_size = store, grid_size

    def load_model(self) -> Worker:
        devices.configure()
        settings = EncoderSettings.model_validate_json(self._settings)
        return Worker(settings, self._weights, FeatureStore(self._store, self._grid_size))

    def run_inference(
        self, batch: Sequence[Job], model: Worker, inference_args: Any = None
    ) -> Iterable[int]:
        return [model.encode(job) for job in batch]

    def batch_elements_kwargs(self) -> dict[str, int]:
        return {"max_batch_size": 1}  # a job is already a batch


def plan_jobs(wanted: Iterable[tuple[Path, str]], exact: bool) -> Iterator[Job]:
    """Full jobs, even when the new photos are scattered over many shards."""
    job = Job(exact)
    for shard, photo in wanted:
        job.wanted.setdefault(shard, set()).add(photo)
        if len(job) == PHOTOS_PER_JOB:
            yield job
            job = Job(exact)
    if job.wanted:
        yield job


def _places(examples: Path, captions: Path, splits: Iterable[str]) -> dict[str, Path]:
    """The photo shard that holds each hash, learnt from its twin without photos."""
    return {
        record.hash: layout.split(examples, split) / shard.name
        for split in splits
        for shard in shards_in(layout.split(captions, split))
        for record in read_records([shard])
    }


def _locate(properties: dict[str, Any]) -> tuple[EncoderSettings, encoder_weights.Weights, Path]:
    settings = EncoderSettings.model_validate_json(properties["encoder"])
    weights = encoder_weights.locate(settings)
    key = encoder_weights.feature_key(settings, weights)
    return settings, weights, Path(properties["features"]) / key


class Executor(JobExecutor):
    def Do(self, inputs: Artifacts, outputs: Artifacts, properties: dict[str, Any]) -> None:
        settings, weights, store_folder = _locate(properties)
        grid_size = settings.grid_size if properties["grid"] else None
        store = FeatureStore(store_folder, grid_size)
        examples, captions = folder(inputs, "examples"), folder(inputs, "captions")
        scored = _places(examples, captions, ["eval", "test"])
        trained = _places(examples, captions, ["train"])
        trained = {photo: shard for photo, shard in trained.items() if photo not in scored}
        jobs: list[Job] = []
        for places, exact in ((trained, False), (scored, True)):
            missing = set(store.missing(list(places), exact))
            jobs += plan_jobs(((s, p) for p, s in places.items() if p in missing), exact)

        new, total = sum(map(len, jobs)), len(trained) + len(scored)
        progress.say(
            f"Encoding {new:,} of {total:,} photos with {settings.name} on {devices.describe()}."
        )
        if jobs:
            reachable = self._within_reach(weights, store_folder)
            handler = Handler(settings, reachable, store_folder, grid_size)
            self.run_jobs("Encoding photos", jobs, RunInference(KeyedModelHandler(handler)))

        encoded = folder(outputs, "encoded")
        splits = artifact_utils.decode_split_names(inputs["captions"][0].split_names)
        for split in splits:
            shutil.copytree(layout.split(captions, split), layout.split(encoded, split))
        declare_splits(outputs, "encoded", splits)
        atomic.write_json(encoded / layout.HASHES, [*trained, *scored])
        sources = {
            "encoder": settings.model_dump(),
            "weights": asdict(weights),
            "store": str(store_folder),
            "grid_size": grid_size,
            "examples": str(examples),
            "captions": str(captions),
            "newly_encoded": new,
        }
        atomic.write_json(encoded / layout.SOURCES, sources)

    def _within_reach(
        self, weights: encoder_weights.Weights, store_folder: Path
    ) -> encoder_weights.Weights:
        """Workers on other machines see the home, but not this one's download cache."""
        if weights.path is None or type(self._make_beam_pipeline().runner).__name__ in (
            "FnApiRunner",
            "SwitchingDirectRunner",
        ):
            return weights
        copy = store_folder / "weights" / Path(weights.path).name
        if not copy.exists():
            with atomic.staged(copy) as stage:
                shutil.copyfile(weights.path, stage)
        return encoder_weights.Weights(str(copy), weights.digest)


class Driver(KeyDriver):
    SOURCES = ("components/image_encoder.py", "trainer/encoders/*.py", "trainer/data/features.py")

    def observe(self, info: ExecutionInfo) -> dict[str, str]:
        _, weights, store_folder = _locate(info.exec_properties)
        # A store that someone deleted gets a new id, so no cached output points at it.
        marker = store_folder / "store-id.json"
        if not marker.exists():
            atomic.write_json(marker, uuid.uuid4().hex)
        return {"store": f"{store_folder.name} {layout.read(marker)} {weights.path}"}


class Spec(types.ComponentSpec):
    PARAMETERS = {
        "encoder": ExecutionParameter(type=str),
        "grid": ExecutionParameter(type=int),
        "features": ExecutionParameter(type=str),
    }
    INPUTS = {
        "examples": ChannelParameter(type=standard_artifacts.Examples),
        "captions": ChannelParameter(type=standard_artifacts.Examples),
    }
    OUTPUTS = {"encoded": ChannelParameter(type=standard_artifacts.Examples)}


class ImageEncoder(base_beam_component.BaseBeamComponent):
    """Fills the store under `features`. Its output `encoded` points there, and at the photos."""

    SPEC_CLASS = Spec
    EXECUTOR_SPEC = executor_spec.BeamExecutorSpec(Executor)
    DRIVER_CLASS = Driver

    def __init__(
        self,
        examples: types.BaseChannel,
        captions: types.BaseChannel,
        settings: EncoderSettings,
        features: Path,
        grid: bool = False,
    ) -> None:
        super().__init__(
            Spec(
                examples=examples,
                captions=captions,
                encoder=settings.model_dump_json(),
                grid=int(grid),
                features=str(features),
                encoded=types.Channel(type=standard_artifacts.Examples),
            )
        )
