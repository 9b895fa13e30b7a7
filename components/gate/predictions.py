"""An exported model's captions for a data set, each made once and then stored."""

import functools
import threading
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from captions import atomic
from components.artifacts import layout
from components.artifacts.encoded import Encoded
from components.artifacts.serving import stamp
from components.beam.jobs import JobExecutor, in_batches
from trainer import card, devices
from trainer.data.features import FeatureStore
from trainer.data.records import read_records
from trainer.export.served import ServedModel

PHOTOS_PER_JOB = 256
FEATURES_PER_BATCH = 64
PHOTOS_PER_BATCH = 16

_loading = threading.Lock()  # a Beam worker runs jobs in several threads


def load(model: Path) -> ServedModel:
    """The model, loaded once per process however many jobs use it."""
    with _loading:
        return _load(model, stamp(model))


@functools.lru_cache(maxsize=1)
def _load(model: Path, _stamp: str) -> ServedModel:
    devices.configure()
    return ServedModel(model)


def release_memory() -> None:
    _load.cache_clear()


def _from_features(
    model: Path, store_folder: Path, grid_size: int | None, hashes: Sequence[str]
) -> dict[str, str]:
    store, served = FeatureStore(store_folder, grid_size), load(model)
    texts = [
        caption.text
        for batch in in_batches(hashes, FEATURES_PER_BATCH)
        for caption in served.caption_features(
            store.vectors(batch), store.grids(batch) if grid_size else None
        )
    ]
    return dict(zip(hashes, texts, strict=True))


def _from_photos(model: Path, shard: Path, hashes: set[str]) -> dict[str, str]:
    photos = {r.hash: r.image for r in read_records([shard]) if r.hash in hashes}
    batches = in_batches(list(photos.values()), PHOTOS_PER_BATCH)
    texts = [caption.text for batch in batches for caption in load(model).caption(batch)]
    return dict(zip(photos, texts, strict=True))


def predict(
    executor: JobExecutor, model: Path, hashes: Sequence[str], encoded: Encoded, folder: Path
) -> dict[str, str]:
    """Captions by content hash: those stored in `folder`, else from features, else from photos."""
    about = card.read_card(model)
    stored = folder / f"{about['model_id']}.json"
    known: dict[str, str] = layout.read(stored) if stored.exists() else {}
    unknown = [photo for photo in dict.fromkeys(hashes) if photo not in known]
    if not unknown:
        return known

    jobs, need_photo = [], set(unknown)
    if features := about["features"]:  # a fine-tuned model has none that are its own
        store = encoded.store_folder.with_name(features["key"])
        if store.exists():
            need_photo = set(FeatureStore(store, features["grid_size"]).missing(unknown, True))
        ready = [photo for photo in unknown if photo not in need_photo]
        jobs += [
            partial(_from_features, model, store, features["grid_size"], batch)
            for batch in in_batches(ready, PHOTOS_PER_JOB)
        ]
    if need_photo:
        shards = encoded.photo_shards("eval", "test")
        jobs += [partial(_from_photos, model, shard, need_photo) for shard in shards]
    for captions in executor.map_jobs("Captioning", jobs):
        known.update(captions)
    atomic.write_json(stored, known)
    return known
