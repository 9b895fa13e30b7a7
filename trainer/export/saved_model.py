"""This module writes a trained model as one self-contained SavedModel."""

import hashlib
import json
from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from captions import progress
from captions.photos.identity import PhotoIds
from captions.storage import atomic
from captions.text import lengths
from trainer.confidence import calibration, training_photos
from trainer.confidence.claims import Claims
from trainer.confidence.decision import Numbers
from trainer.decoding.search import Limits
from trainer.export import warm_up
from trainer.export.signatures import Signatures
from trainer.hardware import devices, machine
from trainer.model import ensemble
from trainer.model.family import family
from trainer.model.interface import Servable
from trainer.settings import SearchSettings, untuned_search
from trainer.stored import card, manifest, migration
from trainer.training.checkpoints import History, Result, read_arrays, write_arrays
from trainer.training.job import Job
from trainer.training.run import phase_folders

# Raise this when the same weights give a different graph. The export then gets a new model id, so
# the gate evaluates it and may push it. tests/golden fails if you forget.
VERSION = 10


def export(
    job: Job,
    search: SearchSettings,
    folder: Path,
    about: dict[str, Any],
    photo_ids: PhotoIds | None = None,
    copies: Collection[str] = (),
    others: Sequence[Job] = (),
) -> None:
    """Write the trained model to `folder`, uncalibrated, adding `about` to its model card.

    `copies` are the hashes of near-duplicates of training photos, which count as trained on.
    `others` are the jobs of the other members of an ensemble.
    """
    devices.configure()
    job, result = _as_ensemble([job, *others]) if others else (job, phase_folders(job)[-1].result())
    history, backbone = result.history, job.spec.backbone
    servable = job.model.servable(job.spec, result.weights, result.tuned_encoder)
    ids = [servable.model.tokenizer.ids(text) for record in job.train for text in record.captions]
    asked, search = search.with_room_for(0), _with_max_length(search, list(map(len, ids)), history)
    limits, claims = Limits.of(servable.model, ids), Claims(job.train, job.spec.context, job.facts)
    known, checker = training_photos.summarise(job, result, servable, claims)
    machine.release_memory()

    weights_id, photos = _weights_id(job, result, search), sorted(r.hash for r in job.train)
    # The photos and facts are in the id because they change the confidence, even for equal weights.
    model_id = _digest(weights_id, VERSION, photos, claims.digest, backbone.store_key)
    features = card.StoredFeatures(key=backbone.store_key, grid_size=backbone.grid_size)
    described = card.ModelCard(
        **about,
        model=backbone.model,
        model_id=model_id,
        uncalibrated_id=model_id,
        weights_id=weights_id,
        # Release 0.1 gave these weights the id of a search that always stopped at 20 tokens.
        former_ids=[] if asked == search else [_weights_id(job, result, asked)],
        features=None if result.tuned_encoder else features,
        has_attention=servable.model.has_attention,
        keeps_lossless=(photo_ids or PhotoIds()).by_file,
        pixels=card.Pixels(side=servable.encoder.side, resampling=servable.encoder.resampling),
        cpu_precision=backbone.cpu_precision,
        search=search.model_dump(),
        bonus_tokens=limits.bonus,
        loop_tokens=limits.loop,
        context=list(job.spec.context),
        alternatives=checker.alternatives,
        warm_started_from=history.warm_started_from,
        ancestors=history.ancestors,
    )
    if described.settings:
        described.settings["search"] = search.model_dump()
    extras = {
        card.CARD: described.model_dump(),
        card.VOCABULARY: job.spec.words,
        card.TRAINED_HASHES: sorted({*history.inherited_hashes, *copies, *photos}),
        card.PHOTO_IDS: (photo_ids or PhotoIds()).stored(),
        card.TRAINING: _training(job, history),
    }
    signatures = Signatures(
        servable.encoder, servable.model, search, limits, known, checker, job.spec.context
    )
    with atomic.staged(folder) as stage:
        _save(signatures, servable, stage)
        for name, value in extras.items():
            (stage / card.EXTRAS / name).write_text(json.dumps(value, indent=1), encoding="utf-8")
        architecture = job.model.architecture(job.spec)
        write_arrays(stage / job.model.weights_file, result.weights, architecture=architecture)
        warm_up.write(stage, signatures.offered, described)
        manifest.write(stage)
        atomic.remove(folder)


def _with_max_length(search: SearchSettings, sizes: list[int], history: History) -> SearchSettings:
    """Fit `max_length` to the training captions unless it is set. Warn if any exceed it."""
    limit = search.length_limit(lengths.needed(sizes))
    if too_long := sum(size > limit for size in sizes):
        history.notes.append(
            f"{too_long:,} of {len(sizes):,} training captions are longer than the "
            f"{limit} tokens that the model may write (search.max_length)."
        )
        progress.warn(history.notes[-1])
    return search.with_room_for(limit)


def _training(job: Job, history: History) -> dict[str, Any]:
    training = {"curve": history.curve, "seconds": history.seconds, "notes": history.notes}
    if family(job.spec.backbone.model).replays:
        training["learnt"] = sorted(map(job.digest_of, job.train))
        is_warm = history.warm_started_from is not None
        training["learnt_cold"] = history.learnt_cold if is_warm else len(job.train)
    return training


def _save(signatures: Signatures, servable: Servable, folder: Path) -> None:
    # Only the weights are tracked: every Keras layer and function would slow down loading.
    root, stored = tf.Module(), signatures.calibration
    root.weights = list(servable.tracked)
    root.calibration = [stored, stored.variable, stored.asset]
    root.measured = signatures.measured()
    root.stages = signatures.stages()
    if servable.use_bfloat16:
        root.use_bfloat16 = tf.function(servable.use_bfloat16, [], autograph=False)
    root.without_strings = signatures.without_strings()
    options = tf.saved_model.SaveOptions(experimental_custom_gradients=False)
    tf.saved_model.save(root, str(folder), signatures.offered, options)
    (folder / card.EXTRAS).mkdir()
    for name, source in servable.model.tokenizer.files().items():
        atomic.link(source, folder / card.EXTRAS / name)
    for name, source in servable.shared.items():
        atomic.link(source, folder / name)


def _as_ensemble(jobs: Sequence[Job]) -> tuple[Job, Result]:
    results = [phase_folders(job)[-1].result() for job in jobs]
    histories = [result.history for result in results]

    def of_all(field: str) -> list[str]:
        return list(dict.fromkeys(item for each in histories for item in getattr(each, field)))

    history = replace(
        histories[0],
        notes=[
            f"An ensemble of {len(jobs)} decoders; the curves are the first one's.",
            *of_all("notes"),
        ],
        seconds=sum(each.seconds for each in histories),
        ancestors=of_all("ancestors"),
        inherited_hashes=of_all("inherited_hashes"),
    )
    backbone = max((job.spec.backbone for job in jobs), key=lambda each: each.grid_size or 0)
    members = [job.spec for job in jobs]
    whole = replace(jobs[0], spec=replace(jobs[0].spec, backbone=backbone, members=members))
    return whole, Result(history, ensemble.joined([each.weights for each in results]), None)


def write_untuned(model: Path, folder: Path) -> None:
    """Copy a fine-tuned model with its LoRA weights zeroed, to score it as it was before tuning."""
    about = card.read_card(model)
    weights_file = family(about.model).model_class.weights_file
    weights, stored = read_arrays(model / weights_file)
    atomic.copy_folder(model, folder)
    for name in (weights_file, calibration.FILE):
        (folder / name).unlink()  # never written in place: it might be a link
    (folder / calibration.FILE).write_text(calibration.as_csv(Numbers(steering=0.0)))
    zeros = {name: np.zeros_like(array) for name, array in weights.items()}
    write_arrays(folder / weights_file, zeros, architecture=stored["architecture"])
    search, limits = untuned_search().model_dump(), (about.bonus_tokens, about.loop_tokens)
    name = _digest("untuned", stored["architecture"], search, limits, VERSION)
    ids = {"model_id": name, "weights_id": name, "uncalibrated_id": name, "former_ids": []}
    untuned = about.model_copy(update={**ids, "search": search})
    atomic.write_json(folder / card.EXTRAS / card.CARD, untuned.model_dump())
    manifest.write(folder)


def _weights_id(job: Job, result: Result, search: SearchSettings) -> str:
    """Return an id for the weights and search settings, which stays the same on a new export."""
    features = {"key": job.spec.backbone.feature_key, "grid_size": job.spec.backbone.grid_size}
    facts = [job.spec.words, job.model.architecture(job.spec), features]
    digest = hashlib.sha256(json.dumps([*facts, search.model_dump()], sort_keys=True).encode())
    for name in migration.in_stable_order(result.weights, job.spec.decoder):
        digest.update(result.weights[name].tobytes())
    if result.tuned_encoder:
        digest.update(result.tuned_encoder.read_bytes())
    return digest.hexdigest()


def _digest(*facts: Any) -> str:
    return hashlib.sha256(json.dumps(facts, sort_keys=True).encode()).hexdigest()
