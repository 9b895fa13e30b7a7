"""Captioning held-out photos with a trained model, to fit its confidence."""

import io
from collections.abc import Sequence

import numpy as np
import tensorflow as tf
from PIL import Image
from sklearn.cluster import MiniBatchKMeans
from sklearn.preprocessing import normalize

from captions import progress
from captions.metrics.support import are_right
from trainer import devices
from trainer.confidence import calibration, signals
from trainer.confidence.decision import Fitted
from trainer.data.inputs import Source, stored_features
from trainer.data.records import PhotoShards, Record
from trainer.decoding.search import Options, beam_search
from trainer.interface import Encoder, Features, Servable
from trainer.settings import SearchSettings
from trainer.training.checkpoints import Result
from trainer.training.job import Job

_CENTRES = 128
_SAMPLE, _SAMPLE_IF_TUNED = 5000, 500  # training photos for the centres
_ENCODE_AT_ONCE = 10


def fit(
    job: Job,
    result: Result,
    servable: Servable,
    records: Sequence[Record],
    search: SearchSettings,
    bonus_tokens: int | None,
    precision: float,
) -> Fitted:
    model, encoder = servable.model, servable.encoder
    if servable.is_deferred:
        dtype = devices.precision(job.settings.precision, job.model.fits_float16)
        blank = _blank(job.model.load_encoder(job.spec.backbone, dtype))
        devices.release_memory()
        model = job.model.build(job.spec, dtype)
        model.set_weights(result.weights)
    else:
        blank = _blank(encoder)

    hashes = sorted({record.hash for record in job.train})
    if result.tuned_encoder:  # the stored features are not its own
        features = _encoding(encoder, job.photos)
        vectors = features(hashes[:_SAMPLE_IF_TUNED])["vector"]
    else:
        features = stored_features(job.features, with_grids="grid" in blank)
        vectors = job.features.vectors(hashes[:_SAMPLE])
    count = max(1, min(_CENTRES, len(vectors) // 4))
    clusters = MiniBatchKMeans(count, n_init=1, random_state=0).fit(normalize(vectors))
    centres = clusters.cluster_centers_.astype(np.float32)

    def measure(given: Features) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        tokens = beam_search(model, given, Options(**search.model_dump()), bonus_tokens).tokens
        return (
            model.tokenizer.text(tokens[:, 0]),
            signals.evidence(model, given, blank, tokens)[:, 0],
            signals.distance(given["vector"], centres),
        )

    specs = {name: tf.TensorSpec([None, *array.shape[1:]]) for name, array in blank.items()}
    traced, parts = tf.function(measure, [specs], autograph=False), []
    for first in range(0, len(records), model.photos_per_batch):
        batch = records[first : first + model.photos_per_batch]
        given = features([record.hash for record in batch])
        parts.append(traced({name: given[name].astype(np.float32) for name in blank}))
        progress.advance("Fitting the confidence", first + len(batch), len(records))
    texts, evidence, distances = map(np.concatenate, zip(*parts, strict=True))
    right = are_right([text.decode() for text in texts], [record.captions for record in records])
    return Fitted(calibration.fit(evidence, right, distances, precision), blank, centres)


def _encode(encoder: Encoder, photos: Sequence[bytes]) -> dict[str, np.ndarray]:
    parts = zip(("vector", "grid"), encoder(tf.constant(photos)), strict=True)
    return {name: part.numpy() for name, part in parts if part is not None}


def _blank(encoder: Encoder) -> dict[str, np.ndarray]:
    grey = io.BytesIO()
    Image.new("RGB", (64, 64), (128, 128, 128)).save(grey, "PNG")
    return _encode(encoder, [grey.getvalue()])


def _encoding(encoder: Encoder, photos: PhotoShards) -> Source:
    def read(hashes: Sequence[str]) -> dict[str, np.ndarray]:
        starts = range(0, len(hashes), _ENCODE_AT_ONCE)
        parts = [_encode(encoder, photos.read(hashes[n : n + _ENCODE_AT_ONCE])) for n in starts]
        return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}

    return read
