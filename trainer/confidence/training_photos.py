"""What an exported graph keeps of its training photos, to judge a new one and its caption by."""

import io
import math
import warnings
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

import numpy as np
import tensorflow as tf
from PIL import Image
from sklearn.exceptions import ConvergenceWarning
from sklearn.neural_network import MLPClassifier
from sklearn.preprocessing import normalize
from sklearn.utils.extmath import randomized_svd

from trainer.confidence import signals
from trainer.confidence.signals import TrainingPhotos
from trainer.model.interface import Servable
from trainer.training.checkpoints import Result
from trainer.training.job import Job

_AXES = 64
_SAMPLE, _SAMPLE_IF_TUNED, _SAMPLE_FOR_PROBES = 5000, 500, 2000  # photos
_ENCODE_AT_ONCE = 10
_SAMPLE_FOR_LOOK, _FEWEST_FOR_LOOK = 300, 20  # photos
# Of the sample's range, on each side. From 60 photos on, this rejects under 0.3% of similar ones.
_LOOK_MARGIN = 0.5
_LOOK_ROUNDING = np.array([2, 2, 2, 2, 0.1])  # the graph resizes a photo in another way
_PROBES, _PROBE_PENALTY, _PROBE_STEPS = 300, 1 / 15, 40

Parts = tuple[np.ndarray, np.ndarray, np.ndarray]


def summarise(job: Job, result: Result, servable: Servable) -> TrainingPhotos:
    hashes, tokenizer = sorted({record.hash for record in job.train}), servable.model.tokenizer
    if result.tuned_encoder:  # the stored features are not its own
        starts = range(0, min(len(hashes), _SAMPLE_IF_TUNED), _ENCODE_AT_ONCE)
        batches = (job.photos.read(hashes[n : n + _ENCODE_AT_ONCE]) for n in starts)
        vectors = np.concatenate([servable.encoder(tf.constant(batch))[0] for batch in batches])
    else:
        vectors = job.features.vectors(hashes[:_SAMPLE])
    lengths = signals.log_length(vectors).numpy()
    log_length = np.array([lengths.mean(), max(lengths.std(), 0.01)], np.float32)
    vectors, tokens = normalize(vectors), defaultdict[str, set[int]](set)
    probed = hashes[: min(len(vectors), _SAMPLE_FOR_PROBES)]
    for record in (record for record in job.train if record.hash <= probed[-1]):
        tokens[record.hash].update(*map(tokenizer.ids, [*record.captions, *record.labels.values()]))
    centred = (vectors - vectors.mean(0))[: len(probed)]
    probes = _probes(centred, [tokens[photo] for photo in probed], tokenizer.size)
    look_range = _look_range(job.photos.sample(set(hashes), _SAMPLE_FOR_LOOK))
    return TrainingPhotos(*_gaussian(vectors), log_length, look_range, *probes)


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


def _probes(centred: np.ndarray, tokens: Sequence[set[int]], size: int) -> Parts:
    """Logistic regression for each common token. The others share the first, and are just rare."""
    counts = Counter(token for each in tokens for token in sorted(each))
    common = [token for token, count in counts.most_common(_PROBES) if count > 1]
    probe_of = np.zeros(size, np.int32)
    probe_of[common] = range(1, len(common) + 1)
    weights = np.zeros((centred.shape[1], len(common) + 1), np.float32)
    biases = np.full(len(common) + 1, -math.log(1 + len(tokens) / 3), np.float32)
    if len(common) > 1:
        # No hidden layer: it fits every regression at once, where LogisticRegression fits one.
        regression = MLPClassifier(
            (), solver="lbfgs", alpha=_PROBE_PENALTY, max_iter=_PROBE_STEPS, random_state=0
        )
        spread = centred.std(0, dtype=float)
        scale = (spread + 0.01 * spread.mean() + 1e-9) * math.sqrt(len(spread))
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", ConvergenceWarning)
            regression.fit(centred / scale, [[t in each for t in common] for each in tokens])
        weights[:, 1:], biases[1:] = (
            regression.coefs_[0] / scale[:, None],
            regression.intercepts_[0],
        )
    return probe_of, weights, biases


def _gaussian(vectors: np.ndarray) -> Parts:
    """Probabilistic PCA: the mean, the main axes, and the variance along each and the rest."""
    mean, (count, size) = vectors.mean(0), vectors.shape
    kept = max(1, min(_AXES, count // 4, size // 2))
    _, lengths, axes = randomized_svd(vectors - mean, kept, random_state=0)
    variances = lengths**2 / count
    rest = (vectors.var(0).sum() - variances.sum()) / (size - kept)
    parts = mean, axes.T, np.maximum([*variances, rest], 1e-12)
    return tuple(part.astype(np.float32) for part in parts)  # type: ignore[return-value]
