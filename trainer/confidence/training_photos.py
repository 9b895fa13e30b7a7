"""What an exported graph keeps of its training photos, to compare a new one with."""

import io
from collections.abc import Sequence

import numpy as np
import tensorflow as tf
from PIL import Image
from sklearn.preprocessing import normalize
from sklearn.utils.extmath import randomized_svd

from trainer import devices
from trainer.confidence.signals import TrainingPhotos
from trainer.interface import Encoder, Servable
from trainer.training.checkpoints import Result
from trainer.training.job import Job

_AXES = 64
_SAMPLE, _SAMPLE_IF_TUNED = 5000, 500  # photos
_ENCODE_AT_ONCE = 10


def summarise(job: Job, result: Result, servable: Servable) -> TrainingPhotos:
    encoder = servable.encoder
    if servable.is_deferred:
        dtype = devices.precision(job.settings.precision, job.model.fits_float16)
        encoder = job.model.load_encoder(job.spec.backbone, dtype)
    grey = io.BytesIO()
    Image.new("RGB", (64, 64), (128, 128, 128)).save(grey, "PNG")
    hashes = sorted({record.hash for record in job.train})
    if result.tuned_encoder:  # the stored features are not its own
        starts = range(0, min(len(hashes), _SAMPLE_IF_TUNED), _ENCODE_AT_ONCE)
        batches = (job.photos.read(hashes[n : n + _ENCODE_AT_ONCE]) for n in starts)
        vectors = np.concatenate([_encode(encoder, batch)["vector"] for batch in batches])
    else:
        vectors = job.features.vectors(hashes[:_SAMPLE])
    return TrainingPhotos(_encode(encoder, [grey.getvalue()]), *_gaussian(normalize(vectors)))


def _gaussian(vectors: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Probabilistic PCA: the mean, the main axes, and the variance along each and the rest."""
    mean, (count, size) = vectors.mean(0), vectors.shape
    kept = max(1, min(_AXES, count // 4, size // 2))
    _, lengths, axes = randomized_svd(vectors - mean, kept, random_state=0)
    variances = lengths**2 / count
    rest = (vectors.var(0).sum() - variances.sum()) / (size - kept)
    parts = mean, axes.T, np.maximum([*variances, rest], 1e-12)
    return tuple(part.astype(np.float32) for part in parts)  # type: ignore[return-value]


def _encode(encoder: Encoder, photos: Sequence[bytes]) -> dict[str, np.ndarray]:
    parts = zip(("vector", "grid"), encoder(tf.constant(photos)), strict=True)
    return {name: part.numpy() for name, part in parts if part is not None}
