"""Loading exported models, and their captions for a data set, each made once and then stored."""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import repeat
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from captions import progress
from captions.errors import ShowtellError
from components.artifacts.encoded import Encoded
from components.artifacts.serving import Serving, Version
from components.beam import held
from components.beam.jobs import JobExecutor, in_batches
from trainer.captioners.served import ServedModel
from trainer.captioners.store import SUFFIX, Store
from trainer.data.features import FeatureStore
from trainer.data.inputs import stored_features
from trainer.data.records import read_records
from trainer.hardware import devices, machine
from trainer.model.family import family
from trainer.request import Request, Row
from trainer.stored import card, manifest

FEATURES_PER_BATCH = 64
PHOTOS_PER_BATCH = 16
_BATCHES_IN_FLIGHT = 2  # a search has many small ops, and one batch would leave cores idle
_ROUNDING_ERROR = 0.15  # of a photo's features, relative to their length


class _Asked(NamedTuple):
    request: Request[str]
    ids: list[list[int]] | None

    @property
    def photo(self) -> str:
        return self.request.photo

    @property
    def key(self) -> str:
        return self.request.with_photo(f"{self.photo}{self.ids or ''}").digest


def is_usable(version: Version, skip_broken: bool) -> bool:
    """Whether a pushed model loads. For the served one, not to is an error unless `skip_broken`."""
    try:
        if found := version.damage():
            raise ShowtellError(f"{found}.")
        if version.release.get("tried_with") != tf.__version__:  # or it loaded as it was pushed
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
        machine.release_memory()
    return True


def load(model: Path) -> devices.Copies[ServedModel]:
    """Nothing here depends on a calibration, so the Calibrator's copy serves the gate too."""
    name = card.read_card(model).uncalibrated_id
    return held.model(name, lambda: devices.Copies(partial(ServedModel, model), _BATCHES_IN_FLIGHT))


def predict(
    executor: JobExecutor,
    model: Path,
    requests: Sequence[Request[str]],
    encoded: Encoded,
    folder: Path,
    ids: Sequence[list[list[int]]] = (),
) -> list[Row]:
    """`ServedModel.measure` for photos named by their hashes, or `log_probs` of each one's `ids`.

    `folder` keeps what was measured.
    """
    stored = _store(model, folder)
    asked = list(map(_Asked, requests, ids or repeat(None)))
    if unknown := {each.key: each for each in asked if each.key not in stored}:
        jobs, sizes = _jobs(model, list(unknown.values()), encoded)
        for rows in executor.map_jobs("Reading references" if ids else "Captioning", jobs, sizes):
            stored.add(rows)
    return [stored[each.key] for each in asked]


def as_served(
    model: Path,
    requests: Sequence[Request[str]],
    scored: Sequence[str],
    encoded: Encoded,
    folder: Path,
) -> list[str]:
    """The captions that the serving signature gives for the photos themselves.

    The signature encodes in float32, and the `scored` captions may come from 16-bit features.
    The scored caption is returned where only that rounding differs: the two sets of features are
    close, and the search that scored gives the signature's caption from the signature's features.
    """
    stored, about = _store(model, folder), card.read_card(model)
    keys = [each.with_photo(f"served {each.photo}").digest for each in requests]
    if any(key not in stored for key in keys):
        photos, served = encoded.photos("eval").read(e.photo for e in requests), load(model).first
        found = served.as_served(list(map(Request.with_photo, requests, photos)))
        read = stored_features(encoded.store, with_grids=bool(encoded.backbone.grid_size))
        for place, (request, photo) in enumerate(zip(requests, photos, strict=True)):
            if found[place] != scored[place] and about.cpu_precision:
                used = read([request.photo]) if about.features else served.encoded([photo])
                exact = served.features([photo])
                [again] = served.measure(exact, [request.context])
                if _is_rounding(exact, used) and again["caption"] == found[place]:
                    found[place] = scored[place]
        stored.add({key: {"caption": text} for key, text in zip(keys, found, strict=True)})
    return [stored[key]["caption"] for key in keys]


def _is_rounding(ours: Mapping[str, np.ndarray], theirs: Mapping[str, np.ndarray]) -> bool:
    errors = (np.linalg.norm(ours[n] - theirs[n]) / np.linalg.norm(ours[n]) for n in ours)
    return all(error <= _ROUNDING_ERROR for error in errors)


def _store(model: Path, folder: Path) -> Store:
    name = card.read_card(model).uncalibrated_id
    return Store(folder / f"{name}{SUFFIX}", name)


def _jobs(
    model: Path, requests: list[_Asked], encoded: Encoded
) -> tuple[list[Callable[[], dict[str, Row]]], list[int]]:
    """From stored features where there are any, else from the shards. With each job's size."""
    about, lacking = card.read_card(model), {each.photo for each in requests}
    jobs: list[Callable[[], dict[str, Row]]] = []
    sizes: list[int] = []
    if features := about.features:  # a fine-tuned model has none that are its own
        store = encoded.store_folder.with_name(features.key)
        if store.exists():
            if store != encoded.store_folder:  # which the ImageEncoder has checked
                manifest.verify_features(store)
            lacking = set(FeatureStore(store, features.grid_size).missing(list(lacking), False))
        ready = [each for each in requests if each.photo not in lacking]
        for batch in in_batches(ready, family(about.model).photos_per_job):
            jobs.append(partial(_from_features, model, store, features.grid_size, batch))
            sizes.append(len(batch))
    if rest := [each for each in requests if each.photo in lacking]:
        shards = encoded.shards_of({each.photo for each in rest})
        jobs += [partial(_from_photos, model, shard, rest) for shard in shards]
        sizes += [math.ceil(len(rest) / len(shards))] * len(shards)
    return jobs, sizes


def _from_features(
    model: Path, folder: Path, grid_size: int | None, requests: Sequence[_Asked]
) -> dict[str, Row]:
    read = stored_features(FeatureStore(folder, grid_size), with_grids=bool(grid_size))

    def features(hashes: list[str]) -> dict[str, Any]:
        return {name: part.astype("float32") for name, part in read(hashes).items()}

    size = min(
        FEATURES_PER_BATCH, math.ceil(len(requests) / (len(load(model)) * _BATCHES_IN_FLIGHT))
    )
    return _measure(model, requests, features, size)


def _from_photos(model: Path, shard: Path, requests: Sequence[_Asked]) -> dict[str, Row]:
    wanted = {each.photo for each in requests}
    photos = {r.hash: r.image for r in read_records([shard]) if r.hash in wanted}
    here = [each for each in requests if each.photo in photos]
    return _measure(
        model, here, lambda keys: {"image": [photos[k] for k in keys]}, PHOTOS_PER_BATCH
    )


def _measure(
    model: Path,
    requests: Sequence[_Asked],
    read: Callable[[list[str]], dict[str, Any]],
    batch_size: int,
) -> dict[str, Row]:
    def measure(served: ServedModel, batch: Sequence[_Asked]) -> list[Row]:
        photos, contexts = read([each.photo for each in batch]), [e.request.context for e in batch]
        if ids := [each.ids for each in batch if each.ids]:
            return [{"log_probs": each} for each in served.log_probs(photos, contexts, ids)]
        return served.measure(photos, contexts)

    found = load(model).map(measure, in_batches(requests, batch_size)) if requests else []
    rows = (row for batch in found for row in batch)
    return {each.key: row for each, row in zip(requests, rows, strict=True)}
