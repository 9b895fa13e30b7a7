"""The queue's order: the doubtful first, mixed with two samples that are drawn at random.

Only those samples may judge a model. A photo that comes up for being doubtful is no fair test.
"""

import hashlib
from collections.abc import Callable, Collection, Iterable
from operator import attrgetter

from captions.promise import photos_needed
from captions.verdicts import Verdicts
from showtell.review.captioner import Photo

SPOT_CHECKS = 20  # each time that a review starts
_SPOT_CHECK_EVERY = 10
_AMPLE_HELD_OUT = photos_needed(0.9, wrong=2)
_MOST_HELD_OUT, _LEAST_HELD_OUT = 0.3, 0.1  # shares, as `data.eval_share` has them


def held_out(verdicts: Verdicts, photos: int, draws_more: bool) -> Callable[[str], bool]:
    """Whether the photo with this hash is shown with no draft."""
    standing = verdicts.standing()
    known = {key: False for key, line in verdicts.latest().items() if line.verdict != "skip"}
    known |= {key: verdict.held_out for key, verdict in standing.items()}
    share = _AMPLE_HELD_OUT / max(photos, len(standing), 1)
    share = draws_more * min(max(share, _LEAST_HELD_OUT), _MOST_HELD_OUT)
    return lambda file_hash: known.get(file_hash, int(file_hash[:12], 16) < share * 16**12)


def arrange(
    photos: Iterable[Photo], judged: Collection[str], held_before: int, model_id: str
) -> tuple[list[Photo], set[str]]:
    """All in order, and the spot checks. `judged` are those that were when the review began."""
    blank, doubtful, sure, done = (list[Photo]() for _ in range(4))
    for photo in photos:
        if photo.file_hash in judged:
            done.append(photo)
        elif photo.is_held_out:
            blank.append(photo)
        else:
            (sure if photo.row["decision"] == "publish" else doubtful).append(photo)
    # Files' hashes are random, and so are their ends. Each model gets another sample.
    salt = int(hashlib.sha256(model_id.encode()).hexdigest()[:12], 16)
    checks = sorted(sure, key=lambda photo: int(photo.file_hash[-12:], 16) ^ salt)[:SPOT_CHECKS]
    drawn = {photo.file_hash for photo in checks}

    by_certainty = attrgetter("certainty")
    queue = sorted(doubtful, key=by_certainty)
    for number, photo in enumerate(checks, 1):
        queue.insert(number * _SPOT_CHECK_EVERY - 1, photo)
    queue += sorted((photo for photo in sure if photo.file_hash not in drawn), key=by_certainty)

    mixed, taken = [], 0
    for number, photo in enumerate(sorted(blank, key=attrgetter("file_hash")), held_before):
        between = 2 if number < _AMPLE_HELD_OUT else 9
        mixed += [*queue[taken : taken + between], photo]
        taken += between
    return mixed + queue[taken:] + done, drawn
