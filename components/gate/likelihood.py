"""How likely two models find the held-out references: evidence with less noise than a score."""

from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from trainer import card
from trainer.backbone import Backbone
from trainer.data.records import Record
from trainer.family import family
from trainer.interface import ModelSpec, Tokenizer
from trainer.settings import ModelSettings

_REFERENCES = 5  # of a photo

Ids = list[list[list[int]]]  # by photo, reference and token, the end included
Measure = Callable[[Path, Ids], list[list[list[float]]]]  # each one's log probability


def misleads(ours: card.ModelCard, theirs: card.ModelCard, is_cut: bool) -> str | None:
    """Why it cannot compare these. `is_cut`: the length limit stops either's captions."""
    both = ours, theirs
    if theirs.format_version < card.FORMAT_VERSION:
        return "the served model is of an earlier release"
    if len({(each.model, each.keep_case) for each in both}) > 1 or (
        family(ours.model).links_weights and ours.features != theirs.features
    ):
        return "the two split text in different ways"
    recipes = [[each.settings["train"], *each.settings["train"]["phases"]] for each in both]
    if any(phase.get("kind") == "self_critical" for each in recipes for phase in each):
        return "self-critical training distorts it"
    if len({each[-1].get("label_smoothing") for each in recipes}) > 1:
        return "label smoothing changed"
    changed = {name for name in ours.search if ours.search[name] != theirs.search.get(name)}
    if changed - {"max_length"} or (changed and is_cut):
        return "the search changed"
    return None


def gains(
    ours: Path, theirs: Path, records: Sequence[Record], backbone: Backbone, measure: Measure
) -> list[float]:
    """For each photo: the mean gain in the log probability of a reference.

    Two vocabularies differ a little, so only tokens that both know count.
    """
    known, log_probs = [], []
    for model in (theirs, ours):  # the candidate last, which stays loaded
        tokenizer = _tokenizer(model, backbone)
        ids = [
            [[*tokenizer.ids(text), tokenizer.end] for text in record.captions[:_REFERENCES]]
            for record in records
        ]
        reserved = set(tokenizer.reserved) - {tokenizer.end}
        known.append([[t not in reserved for each in photo for t in each] for photo in ids])
        log_probs.append([np.concatenate(photo) for photo in measure(model, ids)])
    return [
        float((after - before)[np.logical_and(*counts)].sum()) / len(record.captions[:_REFERENCES])
        for record, before, after, *counts in zip(records, *log_probs, *known, strict=True)
    ]


def _tokenizer(model: Path, backbone: Backbone) -> Tokenizer:
    about = card.read_card(model)
    settings = ModelSettings.model_validate(about.settings["model"])
    spec = ModelSpec(backbone, settings, words=card.vocabulary(model), keep_case=about.keep_case)
    return family(about.model).model_class.load_tokenizer(spec)
