"""These functions find a photo's nearest training photos, for a baseline and to detect copies."""

from collections.abc import Callable, Sequence, Set

import numpy as np
from sklearn.preprocessing import normalize

from captions import progress
from captions.photos import edits
from captions.text.context import template
from components.beam.jobs import in_batches
from trainer.data.features import FeatureStore
from trainer.data.records import Record

_PHOTOS_AT_ONCE = 4096
_CANDIDATES, _LEAST_COSINE = 3, 0.5  # which neighbours are compared to detect a copy


def nearest(
    photos: Sequence[str], training: Sequence[str], store: FeatureStore, count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the indices in `training` of each photo's `count` nearest photos, and the cosines.

    Both are [photos, count], nearest first. The cosine is between mean-centred encoder vectors.
    """
    vectors = store.vectors(photos)  # [photos, D]
    mean = vectors.mean(0)
    vectors = normalize(vectors - mean)
    places, cosines = np.zeros((len(photos), 0), int), np.zeros((len(photos), 0), np.float32)
    for batch in in_batches(range(len(training)), _PHOTOS_AT_ONCE):
        others = normalize(store.vectors([training[place] for place in batch]) - mean)
        places = np.hstack(
            [places, np.broadcast_to(np.array(batch, np.int32), (len(photos), len(batch)))]
        )
        cosines = np.hstack([cosines, vectors @ others.T])
        best = np.argsort(-cosines, 1, kind="stable")[:, :count]
        places, cosines = (np.take_along_axis(each, best, 1) for each in (places, cosines))
    return places, cosines


def nearest_captions(
    photos: Sequence[Record], training: Sequence[Record], store: FeatureStore
) -> list[str]:
    places, _ = nearest([r.hash for r in photos], [r.hash for r in training], store, 1)
    return [training[place].captions[0] for place in places[:, 0]]


def edited_copies(
    photos: Sequence[str],
    training: Sequence[str],
    store: FeatureStore,
    read: Callable[[Sequence[str]], list[bytes]],
) -> dict[str, str]:
    """Map each photo that is a cropped, mirrored or watermarked training photo to its original."""
    found = {}
    places, cosines = nearest(photos, training, store, _CANDIDATES)
    for done, (photo, near, cosine) in enumerate(zip(photos, places, cosines, strict=True), 1):
        others = [training[place] for place in near[cosine >= _LEAST_COSINE]]
        if others and (own := edits.thumbnail(*read([photo]))):
            for other in others:
                if (theirs := edits.thumbnail(*read([other]))) and edits.is_edit(own, theirs):
                    found[photo] = other
                    break
        progress.advance("Looking for copies", done, len(photos))
    return found


def copies_in_training(
    photos: Sequence[str],
    training: Sequence[str],
    taught: Set[str],
    store: FeatureStore,
    read: Callable[[Sequence[str]], list[bytes]],
) -> tuple[dict[str, str], list[str]]:
    """Find held-out `photos` with edited copies in `training`, and the copies to stop training on.

    Copies in `taught` (captioned by a teacher model) are returned second, to be dropped, since a
    human reference is worth more. The first result maps each other held-out photo to its copy.
    """
    left_out: set[str] = set()
    while True:
        found = edited_copies(photos, [p for p in training if p not in left_out], store, read)
        if not (copies := taught & set(found.values())):
            return found, sorted(left_out)
        left_out |= copies


def filled_template(
    photos: Sequence[Record], training: Sequence[Record], columns: Sequence[str]
) -> list[str]:
    """Make baseline captions by joining each photo's column values, in their usual order."""
    order = template(columns, [(c, r.context(columns)) for r in training for c in r.captions])
    return [" ".join(filter(None, record.context(order).values())) for record in photos]
