"""The nearest-neighbour baseline: each photo takes the caption of its nearest in `train`."""

from collections.abc import Sequence

import numpy as np
from sklearn.preprocessing import normalize

from components.beam.jobs import in_batches
from trainer.data.features import FeatureStore
from trainer.data.records import Record

_PHOTOS_AT_ONCE = 4096


def nearest_captions(
    photos: Sequence[Record], training: Sequence[Record], store: FeatureStore
) -> list[str]:
    """By the cosine between the frozen encoder's vectors, less their mean."""
    vectors = store.vectors([record.hash for record in photos])  # [photos, D]
    mean = vectors.mean(0)
    vectors = normalize(vectors - mean)
    best, captions = np.full(len(photos), -np.inf), [""] * len(photos)
    for batch in in_batches(training, _PHOTOS_AT_ONCE):
        cosines = vectors @ normalize(store.vectors([r.hash for r in batch]) - mean).T
        for photo in np.flatnonzero(cosines.max(1) > best):
            captions[photo] = batch[cosines[photo].argmax()].captions[0]
        best = np.maximum(best, cosines.max(1))
    return captions
