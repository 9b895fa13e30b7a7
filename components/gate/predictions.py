"""This module runs exported models on held-out photos, and caches their captions on disk."""

import math
import shlex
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
_BATCHES_IN_FLIGHT = 2  # beam search has many small ops, so one batch leaves cores idle
_ROUNDING_ERROR = 0.15  # the largest relative error in features that counts as 16-bit rounding


class _Query(NamedTuple):
    request: Request[str]
    ids: list[list[int]] | None

    @property
    def photo(self) -> str:
        return self.request.photo

    @property
    def key(self) -> str:
        return self.request.with_photo(f"{self.photo}{self.ids or ''}").digest


def is_usable(version: Version, skip_broken: bool) -> bool:
    """Return whether a pushed model loads. If the served one fails, raise unless `skip_broken`."""
    try:
        if found := version.damage():
            raise ShowtellError(f"{found}.")
        if version.release.get("tried_with") != tf.__version__:  # else the push tested the load
            ServedModel(version.path)
        card.trained_hashes(version.path)
        card.vocabulary(version.path)
    except (ShowtellError, OSError) as error:
        if not skip_broken and version == Serving(version.path.parent).current():
            home = shlex.quote(str(version.path.parents[1]))
            raise ShowtellError(
                f"The served model {version.path} no longer loads: {error} Use `showtell rollback "
                f"--home {home}`, or set gate.skip_broken_baseline=true to continue without that "
                "model."
            ) from error
        progress.warn(f"Continuing without {version.path}, which no longer loads: {error}")
        return False
    finally:
        machine.release_memory()
    return True


def load(model: Path) -> devices.Copies[ServedModel]:
    """Load a model, or reuse a loaded one that differs only in its calibration."""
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
    """Caption the photos that `requests` name by hash, caching the results in `folder`.

    If `ids` is given, return the log probabilities of those token ids instead of captions.
    """
    stored = _store(model, folder)
    asked = list(map(_Query, requests, ids or repeat(None)))
    if unknown := {each.key: each for each in asked if each.key not in stored}:
        jobs, sizes = _jobs(model, list(unknown.values()), encoded)
        for rows in executor.map_jobs("Scoring references" if ids else "Captioning", jobs, sizes):
            stored.add(rows)
    return [stored[each.key] for each in asked]


def as_served(
    model: Path,
    requests: Sequence[Request[str]],
    scored: Sequence[str],
    encoded: Encoded,
    folder: Path,
) -> list[str]:
    """Return the captions that the serving signature writes from the photo files.

    `scored` has the captions that the gate scored, which may come from cached 16-bit features. The
    signature encodes in float32. If that rounding is the only cause of a difference, return the
    scored caption instead. It is the cause if the features are close, and the search that wrote
    `scored` agrees with the signature when given the float32 features.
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
    model: Path, requests: list[_Query], encoded: Encoded
) -> tuple[list[Callable[[], dict[str, Row]]], list[int]]:
    about, lacking = card.read_card(model), {each.photo for each in requests}
    jobs: list[Callable[[], dict[str, Row]]] = []
    sizes: list[int] = []
    if features := about.features:  # a model with a fine-tuned encoder has no stored features
        store = encoded.store_folder.with_name(features.key)
        if store.exists():
            if store != encoded.store_folder:  # the ImageEncoder has already verified its own store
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
    model: Path, folder: Path, grid_size: int | None, requests: Sequence[_Query]
) -> dict[str, Row]:
    read = stored_features(FeatureStore(folder, grid_size), with_grids=bool(grid_size))

    def features(hashes: list[str]) -> dict[str, Any]:
        return {name: part.astype("float32") for name, part in read(hashes).items()}

    size = min(
        FEATURES_PER_BATCH, math.ceil(len(requests) / (len(load(model)) * _BATCHES_IN_FLIGHT))
    )
    return _measure(model, requests, features, size)


def _from_photos(model: Path, shard: Path, requests: Sequence[_Query]) -> dict[str, Row]:
    wanted = {each.photo for each in requests}
    photos = {r.hash: r.image for r in read_records([shard]) if r.hash in wanted}
    here = [each for each in requests if each.photo in photos]
    return _measure(
        model, here, lambda keys: {"image": [photos[k] for k in keys]}, PHOTOS_PER_BATCH
    )


def _measure(
    model: Path,
    requests: Sequence[_Query],
    read: Callable[[list[str]], dict[str, Any]],
    batch_size: int,
) -> dict[str, Row]:
    def measure(served: ServedModel, batch: Sequence[_Query]) -> list[Row]:
        photos, contexts = read([each.photo for each in batch]), [e.request.context for e in batch]
        if ids := [each.ids for each in batch if each.ids]:
            return [{"log_probs": each} for each in served.log_probs(photos, contexts, ids)]
        return served.measure(photos, contexts)

    found = load(model).map(measure, in_batches(requests, batch_size)) if requests else []
    rows = (row for batch in found for row in batch)
    return {each.key: row for each, row in zip(requests, rows, strict=True)}
