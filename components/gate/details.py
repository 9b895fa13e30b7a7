"""This module builds the Evaluator's output: scores, the blessing and the report's data."""

import random
from typing import Any

from captions.metrics import Scorer
from captions.metrics.support import unsupported_words
from captions.photos import thumbnails
from captions.text.tokenizer import detokenize, tokenize
from components.artifacts import layout
from components.gate import checks, predictions
from components.gate.evaluation import Evaluation
from components.gate.evidence import NAMES, Evidence, ScoredModel
from trainer.captioners.served import ServedModel
from trainer.data.records import PhotoShards
from trainer.stored import card

PER_GROUP = 8
WITH_ATTENTION = 4
SIDE = 320
EXAMPLE_SIDE = 128  # pixels; smaller than SIDE, because there are many examples of errors


def blessing(evaluation: Evaluation, evidence: Evidence) -> dict[str, Any]:
    judged, about = checks.evaluate(evidence), evaluation.card
    if evaluation.held_out.is_divided:
        judged["notes"].append(
            f"The scores come from {len(evaluation.eval):,} eval photos. Another "
            f"{len(evaluation.selection):,} are used only to select the checkpoint and to break "
            "ties between models."
        )
    return judged | {
        "model_id": about.model_id,
        "weights_id": about.weights_id,
        "uncalibrated_id": about.uncalibrated_id,
        "already_served": evidence.served_as is not None,
        "judged_at_version": evaluation.current and evaluation.current.number,
        "best_version": evidence.best_of([evidence.candidate, *evidence.baselines]).version,
    }


def files(evaluation: Evaluation, evidence: Evidence) -> dict[str, Any]:
    """Return the contents of the JSON files in the `evaluation` artifact, by file name."""
    served = evaluation.served(evidence)
    rows = _rows(evaluation, evidence.candidate, served)
    errors = {
        "unsupported_words": unsupported_words(rows),
        "confusions": evaluation.facts.confusions(rows),
    }
    examples = {name for kind in errors.values() for error in kind for name in error["examples"]}
    attending = predictions.load(evaluation.model).first if evaluation.card.has_attention else None
    ids = (card.read_card(version.path).model_id for version in evaluation.baselines)
    metrics = {*NAMES, evidence.bleu}
    found = {
        layout.SCORES: _scores(evaluation, served),
        layout.PHOTOS: rows,
        layout.BASELINES: dict(zip(ids, (one.captions for one in evidence.baselines), strict=True)),
        layout.GALLERY: gallery(rows, evaluation.encoded.photos("eval"), examples, attending),
        layout.ERRORS: errors,
        layout.INTERVALS: {m: _intervals(evidence.candidate, served, m) for m in metrics},
    }
    for split, records in {"eval": evaluation.eval, "test": evaluation.test}.items():
        pairs = zip(records, evaluation.captions[split], strict=True)
        in_coco_layout = [{"image_id": r.id, "caption": c.text} for r, c in pairs]
        found[f"predictions-{split}.json"] = in_coco_layout
    return found


def _scores(evaluation: Evaluation, served: ScoredModel | None) -> dict[str, Any]:
    scores: dict[str, Any] = {"test": None, "served": None, "nearest": evaluation.nearest.scores}
    for split, records in {"eval": evaluation.eval, "test": evaluation.test}.items():
        if texts := [caption.text for caption in evaluation.captions[split]]:
            scorer = evaluation.scorer if split == "eval" else Scorer([r.captions for r in records])
            scores[split] = scorer.report(texts, split)
            if evaluation.facts.values:
                scores[split]["facts"] = evaluation.facts.shares(texts, [r.labels for r in records])
    if served:
        figures = served.scorer.report(served.captions, "eval")
        scores["served"] = figures | {"version": served.version}
    return scores


def _rows(
    evaluation: Evaluation, candidate: ScoredModel, served: ScoredModel | None
) -> list[dict[str, Any]]:
    rows: list[dict[str, Any]] = [
        {"id": r.id, "hash": r.hash, "group": group, "references": r.captions, "labels": r.labels}
        for r, group in zip(evaluation.eval, evaluation.scorer.groups, strict=True)
    ]
    for prefix, model in (("", candidate), ("served_", served)):
        if model:
            ciders = evaluation.scorer.per_photo(model.captions)
            for row, caption, cider in zip(rows, model.captions, ciders, strict=True):
                row.update({f"{prefix}caption": caption, f"{prefix}cider": cider})
    taught = {_plain(text) for record in evaluation.held_out.train for text in record.captions}
    nearest = evaluation.nearest.captions
    for row, one, copied in zip(rows, evaluation.captions["eval"], nearest, strict=True):
        row.update(confidence=one.confidence, decision=one.decision, yardstick_caption=copied)
        row.update(doubt=one.doubt, in_training=_plain(row["caption"]) in taught)
    return rows


def _intervals(ours: ScoredModel, served: ScoredModel | None, metric: str) -> dict[str, Any]:
    found = {"candidate": ours.scorer.interval(ours.captions, metric)}
    if served:
        found["served"] = ours.scorer.interval(served.captions, metric)
        found["gain"] = ours.scorer.paired_interval(ours.captions, served.captions, metric)
    return found


def _plain(caption: str) -> str:
    return detokenize(tokenize(caption))


def gallery_groups(rows: list[dict[str, Any]]) -> dict[str, list[dict[str, Any]]]:
    ranked = sorted(rows, key=lambda row: (-row["cider"], row["id"]))
    gains = {row["id"]: row["cider"] - row.get("served_cider", row["cider"]) for row in rows}
    by_gain = sorted(rows, key=lambda row: (gains[row["id"]], row["id"]))
    return {
        "worst": ranked[::-1][:PER_GROUP],
        "worse": [row for row in by_gain if gains[row["id"]] < 0][:PER_GROUP],
        "better": [row for row in by_gain[::-1] if gains[row["id"]] > 0][:PER_GROUP],
        "best": ranked[:PER_GROUP],
        "random": random.Random(0).sample(rows, min(PER_GROUP, len(rows))),
    }


def gallery(
    rows: list[dict[str, Any]], photos: PhotoShards, wanted: set[str], model: ServedModel | None
) -> dict[str, Any]:
    """Return the report's example photos (best, worst, changed and random) as thumbnails.

    The photo ids in `wanted` get smaller thumbnails. With a `model`, a few get attention maps.
    """
    groups = gallery_groups(rows)
    shown = {row["id"]: row["hash"] for group in groups.values() for row in group}
    images = dict(zip(shown, photos.read(shown.values()), strict=True))
    attention = {}
    if model:
        ids = [row["id"] for row in groups["random"][:WITH_ATTENTION]]
        for name, seen in zip(ids, model.attend([images[name] for name in ids]), strict=True):
            maps = seen.maps.astype(float).round(4).tolist()  # [words, side, side]
            attention[name] = {"words": seen.words, "maps": maps}
    examples = {row["id"]: row["hash"] for row in rows if row["id"] in wanted}
    small = [thumbnails.in_base64(photo, EXAMPLE_SIDE) for photo in photos.read(examples.values())]
    return {
        "groups": {name: [row["id"] for row in group] for name, group in groups.items()},
        "thumbnails": {name: thumbnails.in_base64(image, SIDE) for name, image in images.items()},
        "examples": dict(zip(examples, small, strict=True)),
        "attention": attention,
    }
