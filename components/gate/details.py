"""The Evaluator's `evaluation`: predictions in COCO's layout, and what the report reads."""

from pathlib import Path
from typing import Any

from captions.metrics.support import unsupported_words
from captions.storage import atomic
from captions.text.tokenizer import detokenize, tokenize
from components.artifacts import layout
from components.gate import gallery, predictions
from components.gate.evaluation import Evaluation
from components.gate.evidence import NAMES


def save(evaluation: Evaluation, target: Path) -> None:
    splits, found = {"eval": evaluation.eval, "test": evaluation.test}, evaluation.found
    rows, about = _rows(evaluation), evaluation.card
    attending = predictions.load(evaluation.model).first if about.has_attention else None
    errors = {
        "unsupported_words": unsupported_words(rows),
        "confusions": evaluation.facts.confusions(rows),
    }
    examples = {
        name for entries in errors.values() for each in entries for name in each["examples"]
    }
    metrics = {*NAMES, evaluation.evidence.bleu}
    files = {
        layout.PHOTOS: rows,
        layout.BASELINES: {id: one.captions for id, one in evaluation.baselines.items()},
        layout.GALLERY: gallery.build(rows, evaluation.encoded.photos("eval"), examples, attending),
        layout.ERRORS: errors,
        layout.INTERVALS: {metric: _intervals(evaluation, metric) for metric in metrics},
    }
    for name, records in splits.items():
        pairs = zip(records, found[name], strict=True)
        files[f"predictions-{name}.json"] = [
            {"image_id": r.id, "caption": c.text} for r, c in pairs
        ]
    for name, value in files.items():
        atomic.write_json(target / name, value)


def _rows(evaluation: Evaluation) -> list[dict[str, Any]]:
    rows: list[dict[str, Any]] = [
        {"id": r.id, "hash": r.hash, "group": group, "references": r.captions, "labels": r.labels}
        for r, group in zip(evaluation.eval, evaluation.scorer.groups, strict=True)
    ]
    for prefix, model in (("", evaluation.evidence.candidate), ("served_", evaluation.served)):
        if model:
            ciders = evaluation.scorer.per_photo(model.captions)
            for row, caption, cider in zip(rows, model.captions, ciders, strict=True):
                row.update({f"{prefix}caption": caption, f"{prefix}cider": cider})
    taught = {_plain(text) for record in evaluation.held_out.train for text in record.captions}
    nearest = evaluation.nearest.captions
    for row, one, copied in zip(rows, evaluation.found["eval"], nearest, strict=True):
        row.update(confidence=one.confidence, decision=one.decision, yardstick_caption=copied)
        row["in_training"] = _plain(row["caption"]) in taught
    return rows


def _intervals(evaluation: Evaluation, metric: str) -> dict[str, tuple[float, float]]:
    scorer, ours = evaluation.scorer, evaluation.evidence.candidate.captions
    found = {"candidate": scorer.interval(ours, metric)}
    if served := evaluation.served:
        found["served"] = scorer.interval(served.captions, metric)
        found["gain"] = scorer.paired_interval(ours, served.captions, metric)
    return found


def _plain(caption: str) -> str:
    return detokenize(tokenize(caption))
