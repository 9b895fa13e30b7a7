"""This module starts training from the served model's weights, which is called a warm start."""

import math
import random
from pathlib import Path

from captions.errors import ShowtellError
from trainer.data.records import Record
from trainer.model.ensemble import of_member
from trainer.model.family import family
from trainer.model.interface import CaptionModel
from trainer.settings import ModelSettings
from trainer.stored import card, manifest, migration
from trainer.training.checkpoints import History, read_arrays
from trainer.training.job import Job

_UNTRAINED = {"weights", "checker"}  # changing these settings does not prevent a warm start
_MOST_ADDED = 1 / 3  # how much the data may grow since the last cold start, as a share


def is_a_small_addition(job: Job) -> bool:
    """Return whether the job equals the served model's training, except for a few added photos.

    Removed or corrected captions must be unlearnt, which only training from the start guarantees.
    """
    if job.warm_start is None:
        return False
    try:
        theirs, before = card.read_card(job.warm_start).settings, card.training(job.warm_start)
    except ShowtellError:
        return False
    then, now = set(before.get("learnt", ())), set(map(job.digest_of, job.train))
    return (
        then < now
        and len(now) <= (1 + _MOST_ADDED) * before.get("learnt_cold", 0)
        and ModelSettings(**theirs["model"]).model_dump(exclude=_UNTRAINED)
        == job.spec.settings.model_dump(exclude=_UNTRAINED)
        and theirs["train"] | {"warm_start": "auto"} == job.settings.model_dump()
    )


def warm_start(job: Job, model: CaptionModel, history: History) -> None:
    """Load the served model's weights into `model`, or note in `history` why that is impossible."""
    if job.warm_start is None:
        history.note("Cold start: there is no served model yet whose weights could be reused.")
        return
    try:
        earlier = card.read_card(job.warm_start)
        manifest.require_intact(job.warm_start)
        hashes = card.trained_hashes(job.warm_start)
        if earlier.model != job.spec.backbone.model:
            raise ShowtellError(f"The served model has another model.name, {earlier.model}.")
        carried = _carry_over(job, job.warm_start, model)
    except ShowtellError as error:
        history.note(f"Cold start: the served model cannot be used. {error}")
        return
    history.warm_started_from = earlier.model_id
    line = {earlier.model_id, earlier.weights_id, earlier.warm_started_from, *earlier.ancestors}
    history.ancestors = sorted(filter(None, line))
    history.inherited_hashes = sorted(hashes)
    history.note(f"Warm start from model {earlier.model_id[:12]}: {carried}.")
    before = card.training(job.warm_start) if family(earlier.model).replays else {}
    if known := set(before.get("learnt", ())):
        history.learnt_cold = before.get("learnt_cold", 0)
        history.new_hashes = [r.hash for r in job.train if job.digest_of(r) not in known]
    if earlier.features is None:
        history.note("The served model's decoder is reused, but its fine-tuned encoder is not.")


def replay_records(job: Job, history: History) -> list[Record]:
    """Return a warm start's training photos: the new ones repeated, and a sample of the old."""
    is_new = set(history.new_hashes).__contains__
    new = [record for record in job.train if is_new(record.hash)] * math.ceil(job.settings.epochs)
    old = [record for record in job.train if not is_new(record.hash)]
    return new + random.Random(job.settings.seed).sample(old, min(len(new), len(old)))


def _carry_over(job: Job, folder: Path, model: CaptionModel) -> str:
    weights, about = read_arrays(folder / model.weights_file)
    weights, theirs = (
        of_member(each, job.member) for each in (weights, about.get("architecture", {}))
    )
    if not weights:
        raise ShowtellError(f"The served model has no member {job.member + 1} in its ensemble.")
    for name, value in model.architecture(job.spec).items():
        if theirs.get(name) != value:
            raise ShowtellError(
                f"The served model's {name} is {theirs.get(name)}, but this run's is {value}."
            )
    return model.carry_over(migration.weights(weights, job.spec.decoder), card.vocabulary(folder))
