"""The baselines that need no model: the nearest training photo's caption, and a template."""

from collections.abc import Sequence

import numpy as np
from sklearn.preprocessing import normalize

from captions.context import template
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


def filled_template(
    photos: Sequence[Record], training: Sequence[Record], columns: Sequence[str]
) -> list[str]:
    """Each row's values, in the order in which the training captions have them."""
    order = template(columns, [(c, r.context(columns)) for r in training for c in r.captions])
    return [" ".join(filter(None, record.context(order).values())) for record in photos]
