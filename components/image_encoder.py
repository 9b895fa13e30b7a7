"""The ImageEncoder step runs the frozen encoder on each new photo, and stores the features."""

import shutil
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from apache_beam.runners.direct.direct_runner import SwitchingDirectRunner
from apache_beam.runners.portability.fn_api_runner import FnApiRunner
from tfx import types
from tfx.orchestration.portable.data_types import ExecutionInfo
from tfx.types import artifact_utils, standard_artifacts

from captions import progress
from captions.storage import atomic
from components.artifacts import layout
from components.artifacts.encoded import CaptionShards, Encoded
from components.artifacts.types import Artifacts, EncodedExamples, declare_splits, folder, shards
from components.base import BeamComponent
from components.beam import held
from components.beam.jobs import JobExecutor, in_batches
from components.gate.neighbours import copies_in_training
from trainer.confidence.claims import Claims
from trainer.data.encoding import FrozenEncoder
from trainer.data.features import FeatureStore, record_chunks
from trainer.data.records import read_records
from trainer.encoders.settings import EncoderSettings
from trainer.encoders.weights import PREPROCESSING_VERSION
from trainer.hardware import devices
from trainer.model.backbone import Backbone
from trainer.model.family import family
from trainer.pretrained import contrastive
from trainer.settings import ModelSettings
from trainer.stored import manifest

# Each job writes one chunk of the feature store, so a killed run loses only the jobs in progress.
PHOTOS_PER_JOB = 256
_GFLOP_PER_JOB, _GPU_FACTOR = 8000, 8  # slow encoders get smaller jobs, so that progress shows


class PhotoBatch(NamedTuple):
    shards: dict[str, Path]  # the shard that holds each photo, by the photo's content hash

    def read(self) -> dict[str, bytes]:
        records = read_records(dict.fromkeys(self.shards.values()))
        return {record.hash: record.image for record in records if record.hash in self.shards}


def _encode(described: str, folder: Path, job: PhotoBatch) -> None:

    def load() -> tuple[FrozenEncoder, FeatureStore]:
        backbone = Backbone.model_validate_json(described)
        return FrozenEncoder(backbone), FeatureStore(folder, backbone.grid_size)

    (encoder, store), photos = held.model((described, folder), load), job.read()
    store.add(list(photos), *encoder(list(photos.values())), encoder.exact)


def plan_jobs(wanted: dict[str, Path], size: int) -> list[PhotoBatch]:
    return [PhotoBatch(dict(batch)) for batch in in_batches(list(wanted.items()), size)]


def _locate(properties: dict[str, Any]) -> tuple[Backbone, Path]:
    model = ModelSettings.model_validate_json(properties["model"])
    encoder = EncoderSettings.model_validate_json(properties["encoder"])
    backbone = family(model.name).locate(model, encoder, bool(properties["grid"]))
    backbone = family(model.name).with_checker(backbone, model)
    return backbone, Path(properties["features"]) / backbone.store_key


def _encode_prompts(checker: Path, captions: CaptionShards, store_folder: Path) -> list[str]:
    """Store text embeddings of the training captions' words and column values; return keys.

    The Checker, an image-text model, compares these with a photo to verify its caption.
    """
    claims = Claims(captions.records("train"), captions.summary["context"], captions.facts())
    store, prompts = FeatureStore(store_folder, None), claims.prompts
    if missing := store.missing(prompts, exact=True):
        with progress.working(f"Encoding {len(missing):,} text prompts for the Checker"):
            vectors = contrastive.text_vectors(checker, [prompts[each] for each in missing])
        store.add(missing, vectors, None, exact=True)
    return list(prompts)


def _photos_per_job(backbone: Backbone) -> int:
    gflop = _GFLOP_PER_JOB * (_GPU_FACTOR if devices.configure() else 1)
    batches = max(1, round(gflop / max(backbone.gflop, 1e-3) / backbone.cpu_batch))
    return min(PHOTOS_PER_JOB, batches * backbone.cpu_batch) * len(devices.names())


class Executor(JobExecutor):
    def Do(self, inputs: Artifacts, outputs: Artifacts, properties: dict[str, Any]) -> None:
        backbone, store_folder = _locate(properties)
        published_checker = backbone.checker  # the home's copy has no text tower
        if family(backbone.model).links_weights:
            backbone = backbone.copied_to(store_folder / layout.BASE_WEIGHTS)
        manifest.verify_features(store_folder)
        examples, captions = folder(inputs, "examples"), folder(inputs, "captions")
        store = FeatureStore(store_folder, backbone.grid_size)
        scored = CaptionShards(captions).photo_shards(examples, ["eval", "test"])
        trained = CaptionShards(captions).photo_shards(examples, ["train"])
        trained = {photo: shard for photo, shard in trained.items() if photo not in scored}
        places = trained | scored
        missing = store.missing(places, exact=backbone.encoder.precision == "float32")
        jobs = plan_jobs({photo: places[photo] for photo in missing}, _photos_per_job(backbone))

        sizes, total = [len(job.shards) for job in jobs], len(trained) + len(scored)
        progress.say(
            f"Encoding {sum(sizes):,} of {total:,} photos with {backbone.name} "
            f"on {devices.describe()}."
        )
        if jobs:
            # Workers on other machines can read the home, but not this machine's download cache.
            copies = store_folder / layout.BASE_WEIGHTS
            reachable = backbone if self._runs_here() else backbone.copied_to(copies)
            encode = partial(_encode, reachable.model_dump_json(), store_folder)
            try:
                self.map_jobs("Encoding photos", [partial(encode, job) for job in jobs], sizes)
            finally:
                held.release()
        hashes = [*trained, *scored]
        if published_checker:
            path = Path(str(published_checker.path))
            hashes += _encode_prompts(path, CaptionShards(captions), store_folder)
        record_chunks(store_folder)

        encoded = folder(outputs, "encoded")
        splits = artifact_utils.decode_split_names(inputs["captions"][0].split_names)
        for split in splits:
            shutil.copytree(layout.split(captions, split), layout.split(encoded, split))
        declare_splits(outputs, "encoded", splits)
        atomic.write_json(encoded / layout.HASHES, hashes)
        sources = {
            "backbone": backbone.model_dump(),
            "store": str(store_folder),
            "examples": str(examples),
            "captions": str(captions),
            "newly_encoded": sum(sizes),
        }
        atomic.write_json(encoded / layout.SOURCES, sources)
        made = Encoded(encoded)
        taught = {record.hash for record in made.captions.records("train") if record.is_taught}
        read = made.photos(*splits).read
        edited, untaught = copies_in_training(list(scored), list(trained), taught, made.store, read)
        if untaught:
            progress.say(
                f"{len(untaught):,} photos with a teacher's captions are left out of training, "
                "because they are edited copies of eval or test photos."
            )
            atomic.write_json(encoded / layout.UNTAUGHT, untaught)
        atomic.write_json(encoded / layout.EDITED_COPIES, edited)

    def _runs_here(self) -> bool:
        return isinstance(self._make_beam_pipeline().runner, FnApiRunner | SwitchingDirectRunner)


class ImageEncoder(BeamComponent):
    """A step that runs the image encoder on new photos, and caches the results in `features`."""

    VERSION = f"4, features {PREPROCESSING_VERSION}"
    EXECUTOR = Executor
    INPUTS = {"examples": standard_artifacts.Examples, "captions": standard_artifacts.Examples}
    OUTPUTS = {"encoded": EncodedExamples}

    def __init__(
        self,
        examples: types.BaseChannel,
        captions: types.BaseChannel,
        settings: EncoderSettings,
        features: Path,
        grid: bool = False,
        model: ModelSettings | None = None,
    ) -> None:
        super().__init__(
            examples=shards(examples, "examples"),
            captions=shards(captions, "captions"),
            model=(model or ModelSettings()).model_dump_json(
                include={"name", "weights", "checker"}
            ),
            encoder=settings.model_dump_json(),
            grid=grid,
            features=features,
        )

    @classmethod
    def observe(cls, info: ExecutionInfo) -> dict[str, str]:
        backbone, store_folder = _locate(info.exec_properties)
        store_id = manifest.verify_features(store_folder, quick=True)
        return {"store": f"{store_folder.name} {store_id} {backbone.weights.path}"}
