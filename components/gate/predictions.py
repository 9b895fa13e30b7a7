"""Loading exported models, and their captions for a data set, each made once and then stored."""

import math
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from captions import checksums, progress
from captions.errors import ShowtellError
from components.artifacts.encoded import Encoded
from components.artifacts.serving import Serving, Version, stamp
from components.beam import held
from components.beam.jobs import JobExecutor, in_batches
from trainer import card, devices
from trainer.data import inventory
from trainer.data.features import FeatureStore
from trainer.data.records import read_records
from trainer.export.served import ServedModel
from trainer.export.store import SUFFIX, Store
from trainer.registry import MODELS
from trainer.request import Caption, Options, Request

PHOTOS_PER_JOB = 256
PRETRAINED_PHOTOS_PER_JOB = 32
FEATURES_PER_BATCH = 64
PHOTOS_PER_BATCH = 16


def is_usable(version: Version, skip_broken: bool) -> bool:
    """Whether a pushed model loads. For the served one, not to is an error unless `skip_broken`."""
    try:
        if found := version.faults():
            raise ShowtellError(f"{checksums.describe(found)}.")
        ServedModel(version.path)
        card.trained_hashes(version.path)
        card.vocabulary(version.path)
    except (ShowtellError, OSError) as error:
        if not skip_broken and version == Serving(version.path.parent).current():
            raise ShowtellError(
                f"The served model {version.path} no longer loads: {error} Use `showtell "
                "rollback`, or set gate.skip_broken_baseline=true to go on without it."
            ) from error
        progress.warn(f"Going on without {version.path}, which no longer loads: {error}")
        return False
    finally:
        devices.release_memory()
    return True


def load(model: Path) -> devices.Copies[ServedModel]:
    return held.model((model, stamp(model)), lambda: devices.Copies(partial(ServedModel, model)))


def caption_photos(
    model: Path, photos: Sequence[bytes], max_length: int | None = None
) -> list[str]:
    return [caption.text for caption in _caption(model, photos, max_length)]


def _caption(model: Path, photos: Sequence[bytes], max_length: int | None) -> list[Caption]:
    batches = in_batches(photos, PHOTOS_PER_BATCH)
    found = load(model).map(lambda served, batch: served.caption(batch, max_length), batches)
    return [caption for batch in found for caption in batch]


def _from_features(
    model: Path,
    store_folder: Path,
    grid_size: int | None,
    hashes: Sequence[str],
    max_length: int | None,
) -> dict[str, Caption]:
    store, copies = FeatureStore(store_folder, grid_size), load(model)

    def caption(served: ServedModel, batch: Sequence[str]) -> list[Caption]:
        grids = store.grids(batch) if grid_size else None
        return served.caption_features(store.vectors(batch), grids, max_length)

    size = min(FEATURES_PER_BATCH, math.ceil(len(hashes) / len(copies)))
    found = copies.map(caption, in_batches(hashes, size))
    return dict(zip(hashes, (each for batch in found for each in batch), strict=True))


def _from_photos(
    model: Path, shard: Path, hashes: set[str], max_length: int | None
) -> dict[str, Caption]:
    photos = {r.hash: r.image for r in read_records([shard]) if r.hash in hashes}
    return dict(zip(photos, _caption(model, list(photos.values()), max_length), strict=True))


def predict(
    executor: JobExecutor,
    model: Path,
    hashes: Sequence[str],
    encoded: Encoded,
    folder: Path,
    max_length: int | None = None,
) -> dict[str, Caption]:
    """Captions by content hash: those stored in `folder`, else from features, else from photos."""
    about = card.read_card(model)
    stored = Store(folder / f"{about.model_id}{SUFFIX}", about.model_id)
    options = Options(max_length=max_length)
    keys = {photo: Request(photo, options).digest for photo in hashes}
    if unknown := [photo for photo, key in keys.items() if key not in stored.rows]:
        for captions in _caption_all(executor, model, unknown, encoded, max_length):
            stored.add({keys[photo]: caption.row() for photo, caption in captions.items()})
    return {p: Caption.from_row(stored.rows[key]) for p, key in keys.items() if key in stored.rows}


def _caption_all(
    executor: JobExecutor, model: Path, unknown: list[str], encoded: Encoded, max_length: int | None
) -> list[dict[str, Caption]]:
    about = card.read_card(model)
    jobs, need_photo = [], set(unknown)
    sizes: list[int] = []
    if features := about.features:  # a fine-tuned model has none that are its own
        store = encoded.store_folder.with_name(features.key)
        if store.exists():
            if store != encoded.store_folder:  # which the ImageEncoder has checked
                inventory.verify(store)
            need_photo = set(FeatureStore(store, features.grid_size).missing(unknown, True))
        ready = [photo for photo in unknown if photo not in need_photo]
        per_job = PRETRAINED_PHOTOS_PER_JOB if MODELS[about.model].pretrained else PHOTOS_PER_JOB
        for batch in in_batches(ready, per_job):
            jobs.append(
                partial(_from_features, model, store, features.grid_size, batch, max_length)
            )
            sizes.append(len(batch))
    if need_photo:
        shards = encoded.photo_shards("eval", "test")
        jobs += [partial(_from_photos, model, shard, need_photo, max_length) for shard in shards]
        sizes += [math.ceil(len(need_photo) / len(shards))] * len(shards)
    return executor.map_jobs("Captioning", jobs, sizes)
