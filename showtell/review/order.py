"""The queue's order: the doubtful first, mixed with two samples that are drawn at random.

Only those samples may judge a model. A photo that comes up for being doubtful is no fair test.
"""

import hashlib
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from operator import attrgetter

from captions.evidence.promise import eval_needed
from captions.evidence.verdicts import Verdicts
from showtell.review.captioner import Photo
from trainer.confidence.reasons import NEEDS_SPOT_CHECKS, REASONS

FEW_SPOT_CHECKS = 10  # what a review draws once the promise has had the checks that it needs
_SPOT_CHECK_EVERY = 5
_AMPLE_HELD_OUT = eval_needed(0.9, wrong=2)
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
    photos: Iterable[Sequence[Photo]],
    judged: Collection[Photo],
    held_before: int,
    model_id: str,
    checks_to_draw: int,
) -> tuple[list[Photo], set[Photo]]:
    """Return every row in the order of review, and the rows that were drawn as spot checks.

    Each item of `photos` lists the rows that share one file.
    `judged` are the rows that had a verdict when the review began.
    """
    blank, doubtful, sure, done = (list[Photo]() for _ in range(4))
    following: dict[Photo, list[Photo]] = defaultdict(list)  # rows with the same draft
    for rows in photos:
        first: dict[tuple[object, ...], Photo] = {}
        for photo in rows:
            kind = (*photo.item.context.values(), photo in judged)
            following[first.setdefault(kind, photo)].append(photo)
    for photo in following:
        if photo in judged:
            done.append(photo)
        elif photo.is_held_out:
            blank.append(photo)
        else:
            is_sure = photo.row.get("reason") in (None, REASONS[NEEDS_SPOT_CHECKS])
            (sure if is_sure else doubtful).append(photo)
    # Files' hashes are random, and so are their ends. Each model gets another sample.
    salt = int(hashlib.sha256(model_id.encode()).hexdigest()[:12], 16)
    one_each = {photo.file_hash: photo for photo in reversed(sure)}  # so that they are independent
    drawn = sorted(one_each, key=lambda file_hash: int(file_hash[-12:], 16) ^ salt)
    checks = dict.fromkeys(one_each[file_hash] for file_hash in drawn[:checks_to_draw])

    by_certainty = attrgetter("certainty")
    queue = sorted(doubtful, key=by_certainty)
    for number, photo in enumerate(checks, 1):
        queue.insert(number * _SPOT_CHECK_EVERY - 1, photo)
    queue += sorted((photo for photo in sure if photo not in checks), key=by_certainty)

    mixed, taken = [], 0
    for number, photo in enumerate(sorted(blank, key=attrgetter("file_hash")), held_before):
        between = 2 if number < _AMPLE_HELD_OUT else 9
        mixed += [*queue[taken : taken + between], photo]
        taken += between
    return [row for photo in mixed + queue[taken:] + done for row in following[photo]], set(checks)
