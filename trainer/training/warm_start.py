"""Starting from the weights of a model that was pushed before."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from captions.errors import ShowtellError
from trainer import card
from trainer.decoders.adapter import Captioner
from trainer.decoders.words import SPECIAL, Vocabulary
from trainer.training.checkpoints import History, read_arrays
from trainer.training.job import Job


def architecture(job: Job) -> dict[str, Any]:
    """What two models must share for one's weights to suit the other."""
    decoder = job.decoder.model_dump(exclude={"dropout", "feature_dropout", "init"})
    return {
        "encoder.name": job.encoder.name,
        "encoder.weights": job.feature_key,
        **{f"decoder.{name}": value for name, value in decoder.items()},
    }


def warm_start(job: Job, model: Captioner, history: History) -> None:
    """Give `model` the earlier model's weights, or note why it starts cold."""
    if job.warm_start is None:
        history.note("Cold start: no model is being served yet.")
        return
    try:
        earlier = card.read_card(job.warm_start)
        hashes = card.trained_hashes(job.warm_start)
        carried = _carry_over(job, job.warm_start, model)
    except ShowtellError as error:
        history.note(f"Cold start: the served model cannot be used. {error}")
        return
    history.warm_started_from = earlier["model_id"]
    history.inherited_hashes = sorted(hashes)
    history.note(
        f"Warm start from model {earlier['model_id'][:12]}: "
        f"{carried} of {len(job.words)} words carried over."
    )
    if earlier["features"] is None:
        history.note("Its fine-tuned encoder is not carried over; only its decoder is.")


def _carry_over(job: Job, folder: Path, model: Captioner) -> int:
    """Set the weights, with each word's rows moved to its new id. Returns the words in common."""
    old, about = read_arrays(folder / card.EXTRAS / card.DECODER_WEIGHTS)
    theirs = about.get("architecture", {})
    for name, value in architecture(job).items():
        if theirs.get(name) != value:
            raise ShowtellError(f"Its {name} is {theirs.get(name)}, and not {value}.")

    old_words, new_words = card.vocabulary(folder), Vocabulary(job.words)
    known = set(job.words)
    common = [word for word in old_words if word in known]
    old_ids = [*range(len(SPECIAL)), *Vocabulary(old_words).ids(common)]
    new_ids = [*range(len(SPECIAL)), *new_words.ids(common)]

    # Whatever the decoder, the axes that grow with the vocabulary are those that count words.
    larger = Captioner(replace(model.spec, vocabulary_size=len(new_words) + 1)).variables
    weights = model.get_weights()
    for name, new in weights.items():
        by_word = [a != b for a, b in zip(new.shape, larger[name].shape, strict=True)]
        sizes = list(zip(by_word, new.shape, strict=True))
        expected = tuple(len(SPECIAL) + len(old_words) if words else size for words, size in sizes)
        if old.keys() != weights.keys() or old[name].shape != expected:
            raise ShowtellError("Its decoder's weights have other shapes.")
        source = np.ix_(*(old_ids if words else range(size) for words, size in sizes))
        target = np.ix_(*(new_ids if words else range(size) for words, size in sizes))
        weights[name] = np.array(new)
        weights[name][target] = old[name][source]
    model.set_weights(weights)
    return len(common)
