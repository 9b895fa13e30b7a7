"""This module fits the statistics with which a model detects unusual photos and wrong words."""

import io
from collections.abc import Iterable

import numpy as np
import tensorflow as tf
from PIL import Image
from sklearn.preprocessing import normalize
from sklearn.utils.extmath import randomized_svd

from trainer.confidence import signals
from trainer.confidence.checker import Checker
from trainer.confidence.claims import Claims
from trainer.confidence.signals import TrainingPhotos
from trainer.data.features import FeatureStore
from trainer.model.interface import Servable
from trainer.training.checkpoints import Result
from trainer.training.job import Job

_AXES = 64
_SAMPLE, _SAMPLE_IF_TUNED = 5000, 500  # photos
_ENCODE_AT_ONCE = 10
_SAMPLE_FOR_LOOK, _FEWEST_FOR_LOOK = 300, 20  # photos
# The margin on each side, as a share of the range. It accepts 99.7% of similar photos, given 60.
_LOOK_MARGIN = 0.5
_LOOK_ROUNDING = np.array([2, 2, 2, 2, 0.1])  # allows for the graph's different resizing

Parts = tuple[np.ndarray, np.ndarray, np.ndarray]


def summarise(
    job: Job, result: Result, servable: Servable, claims: Claims
) -> tuple[TrainingPhotos, Checker]:
    every = sorted(record.hash for record in job.train)
    hashes = list(dict.fromkeys([*(record.hash for record in claims.records), *every]))
    if result.tuned_encoder:  # the stored features came from the encoder before it was tuned
        starts = range(0, min(len(hashes), _SAMPLE_IF_TUNED), _ENCODE_AT_ONCE)
        batches = (job.photos.read(hashes[n : n + _ENCODE_AT_ONCE]) for n in starts)
        vectors = np.concatenate([servable.encoder(tf.constant(batch))[0] for batch in batches])
    else:
        vectors = job.features.vectors(hashes[:_SAMPLE])
    by_hash = dict(zip(hashes, vectors, strict=False))

    # The promise is tested on human-captioned photos, so only those define what is familiar.
    people = {record.hash for record in job.train if not record.is_taught}
    if len(people) < _FEWEST_FOR_LOOK:
        people = set(hashes)
    vectors = np.array([vector for photo, vector in by_hash.items() if photo in people])
    lengths = signals.log_length(vectors).numpy()
    log_length = np.array([lengths.mean(), max(lengths.std(), 0.01)], np.float32)
    look_range = _look_range(job.photos.sample(people, _SAMPLE_FOR_LOOK))
    known = TrainingPhotos(*_gaussian(normalize(vectors)), log_length, look_range)

    probed = np.array([by_hash[each.hash] for each in claims.records if each.hash in by_hash])
    prompts = None
    if job.spec.backbone.checker:
        prompts = FeatureStore(job.features.folder, None).vectors(list(claims.prompts))
    return known, Checker(claims, *claims.fit(probed, prompts), servable.model.tokenizer)


def _look_range(photos: Iterable[bytes]) -> np.ndarray:
    thumbnails, side = [], signals.THUMBNAIL_SIDE
    for photo in photos:
        with Image.open(io.BytesIO(photo)) as image:
            image.draft("RGB", (4 * side, 4 * side))  # a JPEG then decodes several times faster
            thumbnails.append(image.convert("RGB").resize((side, side), Image.Resampling.BOX))
    if len(thumbnails) < _FEWEST_FOR_LOOK:
        return np.array([[-signals.FAR], [signals.FAR]], np.float32)
    looks = signals.look(np.array(thumbnails, np.float32)).numpy()
    margin = _LOOK_MARGIN * np.ptp(looks, 0) + _LOOK_ROUNDING
    return np.array([looks.min(0) - margin, looks.max(0) + margin], np.float32)


def _gaussian(vectors: np.ndarray) -> Parts:
    """Fit probabilistic PCA: return the mean, the axes and the variances (residual last)."""
    mean, (count, size) = vectors.mean(0), vectors.shape
    kept = max(1, min(_AXES, count // 4, size // 2))
    _, lengths, axes = randomized_svd(vectors - mean, kept, random_state=0)
    variances = lengths**2 / count
    rest = (vectors.var(0).sum() - variances.sum()) / (size - kept)
    parts = mean, axes.T, np.maximum([*variances, rest], 1e-12)
    return tuple(part.astype(np.float32) for part in parts)  # type: ignore[return-value]
