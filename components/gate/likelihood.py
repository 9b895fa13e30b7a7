"""This module compares two models by validation likelihood, which is less noisy than BLEU."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from trainer.data.records import Record
from trainer.model.backbone import Backbone
from trainer.model.family import family
from trainer.model.interface import ModelSpec, Tokenizer
from trainer.settings import ModelSettings
from trainer.stored import card

_REFERENCES = 5  # the most references used for one photo

Ids = list[list[list[int]]]  # token ids by photo and reference, including the end token
LogProbs = list[list[list[float]]]  # the log probability of each token in Ids


def misleads(ours: card.ModelCard, theirs: card.ModelCard, is_cut: bool) -> str | None:
    """Return why two models' likelihoods cannot be compared, or None if they can.

    `is_cut` says whether the length limit cut off either model's captions.
    """
    both = ours, theirs
    if theirs.format_version < card.FORMAT_VERSION:
        return "the served model is from an earlier release"
    if len({(each.model, each.keep_case) for each in both}) > 1:
        return "the two models tokenize text differently"
    if family(ours.model).links_weights and ours.features != theirs.features:
        return "the base weights or the Checker's network changed"
    recipes = [[each.settings["train"], *each.settings["train"]["phases"]] for each in both]
    if any(phase.get("kind") == "self_critical" for each in recipes for phase in each):
        return "self-critical training distorts it"
    if len({each[-1].get("label_smoothing") for each in recipes}) > 1:
        return "label smoothing changed"
    changed = {name for name in ours.search if ours.search[name] != theirs.search.get(name)}
    if changed - {"max_length"} or (changed and is_cut):
        return "the search settings changed"
    return None


class ReferenceIds(NamedTuple):
    ids: Ids
    is_known: list[list[bool]]  # by photo and token

    @classmethod
    def for_model(
        cls, model: Path, records: Sequence[Record], backbone: Backbone
    ) -> "ReferenceIds":
        tokenizer = _tokenizer(model, backbone)
        ids = [
            [[*tokenizer.ids(text), tokenizer.end] for text in record.captions[:_REFERENCES]]
            for record in records
        ]
        reserved = set(tokenizer.reserved) - {tokenizer.end}
        return cls(ids, [[t not in reserved for each in photo for t in each] for photo in ids])


def gains(
    ours: tuple[ReferenceIds, LogProbs], theirs: tuple[ReferenceIds, LogProbs]
) -> list[float]:
    """Return each photo's mean gain in reference log probability, of `ours` over `theirs`.

    Only tokens that are in both models' vocabularies count.
    """
    photos = zip(ours[1], theirs[1], ours[0].is_known, theirs[0].is_known, strict=True)
    return [
        float((np.concatenate(after) - np.concatenate(before))[np.all(is_known, 0)].sum())
        / len(after)
        for after, before, *is_known in photos
    ]


def _tokenizer(model: Path, backbone: Backbone) -> Tokenizer:
    about = card.read_card(model)
    settings = ModelSettings.model_validate(about.settings["model"])
    spec = ModelSpec(backbone, settings, words=card.vocabulary(model), keep_case=about.keep_case)
    return family(about.model).model_class.load_tokenizer(spec)
