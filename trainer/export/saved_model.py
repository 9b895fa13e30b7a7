"""Writing a finished training as one self-contained SavedModel."""

import hashlib
import json
from pathlib import Path
from typing import Any

import tensorflow as tf

from captions import atomic
from trainer import card, decoders, devices
from trainer.decoders.adapter import Captioner
from trainer.decoders.base import Spec
from trainer.decoders.words import Vocabulary
from trainer.encoders.photo_encoder import PhotoEncoder
from trainer.export.signatures import signatures
from trainer.settings import SearchSettings
from trainer.training.checkpoints import PhaseFolder, Result, write_arrays
from trainer.training.job import Job
from trainer.training.run import folders
from trainer.training.warm_start import architecture


def export(job: Job, search: SearchSettings, folder: Path, about: dict[str, Any]) -> None:
    """Replace `folder` with the model. `about` goes into its card."""
    devices.configure()
    result = PhaseFolder(folders(job)[-1]).result()
    history = result.history
    grid_size = job.encoder.grid_size if decoders.needs_grid(job.decoder.name) else None
    encoder = PhotoEncoder(job.encoder.name, result.tuned_encoder or job.weights.path, grid_size)
    channels = encoder.grid_shape[1] if encoder.grid_shape else None
    model = Captioner(Spec(job.decoder, len(Vocabulary(job.words)), encoder.vector_size, channels))
    model.set_weights(result.weights)

    frozen = {"key": job.feature_key, "grid_size": grid_size}
    extras = {
        card.CARD: {
            **about,
            "format_version": card.FORMAT_VERSION,
            "model_id": _model_id(job, result, [frozen, search.model_dump()]),
            "features": None if result.tuned_encoder else frozen,
            "has_attention": model.has_attention,
            "search": search.model_dump(),
            "warm_started_from": history.warm_started_from,
        },
        card.VOCABULARY: job.words,
        card.TRAINED_HASHES: sorted({*history.inherited_hashes, *(r.hash for r in job.train)}),
        card.TRAINING: {"curve": history.curve, "seconds": history.seconds, "notes": history.notes},
    }

    # Only the variables are tracked: every Keras layer and function would slow down loading.
    root = tf.Module()
    root.weights = [*encoder.variables, *model.variables.values()]
    with atomic.staged(folder) as stage:
        tf.saved_model.save(
            root,
            str(stage),
            signatures(encoder, model, job.words, search),
            tf.saved_model.SaveOptions(experimental_custom_gradients=False),
        )
        (stage / card.EXTRAS).mkdir()
        for name, value in extras.items():
            (stage / card.EXTRAS / name).write_text(json.dumps(value, indent=1), encoding="utf-8")
        weights_file = stage / card.EXTRAS / card.DECODER_WEIGHTS
        write_arrays(weights_file, result.weights, architecture=architecture(job))
        atomic.remove(folder)


def _model_id(job: Job, result: Result, facts: list[Any]) -> str:
    """Equal for two exports that caption alike."""
    described = [job.words, architecture(job), *facts]
    digest = hashlib.sha256(json.dumps(described, sort_keys=True).encode())
    for name in sorted(result.weights):
        digest.update(result.weights[name].tobytes())
    if result.tuned_encoder:
        digest.update(result.tuned_encoder.read_bytes())
    return digest.hexdigest()
