"""Gather the contents of a report from a run's artifacts and the home's history."""

import base64
import io
from typing import Any

from PIL import Image

from captions.evidence import promise
from captions.photos import reviewed, thumbnails
from captions.readers import teacher
from components.artifacts import layout
from components.gate.evidence import NAMES
from pipeline.config.loading import flatten
from pipeline.config.settings import FOR_ANY_MODEL
from pipeline.home import migration
from pipeline.home.metadata import Run, StepRun
from showtell.report import analysis, charts
from showtell.report.analysis import Row, Truncated, cut
from trainer.model.family import family
from trainer.registry import MODELS
from trainer.stored import card

MAX_SKIPPED = 100
MAX_RUNS = 60
MAX_SETTINGS = 300
MAX_REFERENCES = 5
MAX_ATTENDED_WORDS = 30
_LINK_SIDE = 96
_COINCIDE = 0.02  # groups of photos whose confidences are this close are drawn as one point

# The attention overlay's opacity (of 255): black at a weight of 0, and white at the highest weight.
_SHADE, _GLOW = 185, 50


def details(run: Run, steps: dict[str, StepRun]) -> dict[str, Any]:
    evaluation = steps["Evaluator"].outputs["evaluation"]
    rows, gallery = (layout.read(evaluation / name) for name in (layout.PHOTOS, layout.GALLERY))
    model = layout.saved_model(steps["Trainer"].outputs["model"])
    training = card.training(model)
    summary = layout.read(steps["CaptionExampleGen"].outputs["captions"] / layout.SUMMARY)
    by_id = {row["id"]: row for row in rows}

    def shown(photo: str) -> Row:
        references = cut(by_id[photo]["references"], MAX_REFERENCES)
        return by_id[photo] | {"references": references, "jpeg": gallery["thumbnails"][photo]}

    ids = migration.gallery_groups(gallery["groups"], by_id)
    groups = {name: list(map(shown, photos)) for name, photos in ids.items()}
    gains = [row["cider"] - row.get("served_cider", row["cider"]) for row in rows]
    metric = migration.settings(run.config)["train"]["validation_metric"]
    judged = analysis.best_step(training["curve"], metric)
    errors, confidence = migration.errors_and_reliability(steps)
    small, reviews = gallery.get("examples", {}), summary.get("reviews") or {}
    return {
        "intervals": layout.read(evaluation / layout.INTERVALS),
        "curves": _curves(training["curve"], judged),
        "judged": judged,
        "confidence": confidence and _confidence(confidence),
        "confidence_format": analysis.confidence_format(rows, confidence.get("threshold")),
        **{
            name: [
                entry | {"examples": [by_id[p] | {"jpeg": small.get(p)} for p in entry["examples"]]}
                for entry in errors.get(name, [])
            ]
            for name in ("unsupported_words", "confusions")
        },
        "links": {
            name: [row | {"jpeg": _smaller(row["jpeg"])} for row in groups[name]]
            for name in (("worst", "worse") if "served_cider" in rows[0] else ("worst",))
        },
        "moved": {"worse": sum(g < 0 for g in gains), "better": sum(g > 0 for g in gains)},
        "taught": summary.get("taught", {}).get("images") and teacher.describe(summary["taught"]),
        "reviews": any(reviews.values()) and reviewed.describe(reviews),
        "notes": training["notes"],
        "groups": groups,
        "attention": [
            shown(photo) | {"words": _attention_by_word(**seen)}
            for photo, seen in gallery["attention"].items()
        ],
        "by_length": analysis.by_length(rows),
        "by_label": analysis.by_label(rows),
        "variety": analysis.variety(rows),
        "skipped": cut([(s["item"], s["reason"]) for s in summary["skipped"]], MAX_SKIPPED),
    }


def settings(run: Run) -> Truncated:
    """Return the run's settings for the report, without unset, unused or Kubeflow settings."""
    is_tuning = run.result and run.result["outcome"] == "tuned"
    unread = {"kubeflow"} if is_tuning else {"kubeflow", "tune"}
    if (name := run.config.get("model", {}).get("name")) in MODELS:
        unread |= {section for each in MODELS for section in family(each).sections}
        unread -= set(family(name).sections)
    shown = [
        (key, value)
        for key, value in flatten(run.config).items()
        if value is not None and (key.partition(".")[0] not in unread or key in FOR_ANY_MODEL)
    ]
    return cut(shown, MAX_SETTINGS)


def history(runs: list[Run], last: Run) -> dict[str, Any]:
    """Return the runs up to `last`, newest first, and charts of their eval scores."""
    numbered = list(enumerate(runs[: [run.id for run in runs].index(last.id) + 1], 1))
    scored = {n: run.result for n, run in numbered[-MAX_RUNS:] if run.result and run.finished}
    drawn = []
    for metric, title in NAMES.items() if len(scored) > 1 else ():
        every = [(number, result["scores"]["eval"][metric]) for number, result in scored.items()]
        pushed = [point for point in every if scored[point[0]]["outcome"] == "pushed"]
        series = [charts.Series("run", "second", every), charts.Series("pushed", "dots", pushed)]
        drawn.append(charts.chart(f"{title} on eval", "run", series))
    return {"runs": cut(numbered[::-1], MAX_RUNS), "charts": [chart for chart in drawn if chart]}


def _confidence(found: dict[str, Any]) -> dict[str, Any]:
    splits = {name: figures for name, figures in found["splits"].items() if figures}
    points = [p | {"split": name} for name in splits for p in _merged(splits[name]["reliability"])]
    dots = [
        charts.Series(
            name, style, [(p["confidence"], p["right"]) for p in points if p["split"] == name]
        )
        for name, style in (("eval", "rings"), ("test", "dots"))
    ]
    shown = [value for each in dots for point in each.points for value in point] or [0]
    ends = max(min(shown) - 0.05, 0), min(max(shown) + 0.05, 1)
    ideal = charts.Series("ideal", "ideal", [(end, end) for end in ends])
    return found | {
        "splits": splits,
        "points": points,
        "chart": charts.chart(
            "Share right, by confidence", "confidence", [ideal, *dots], least_step=0.01
        ),
        "in_words": promise.in_words(found["promise"]) if found.get("promise") else None,
    }


def _merged(groups: list[Row]) -> list[Row]:
    merged: list[Row] = []
    for group in groups:
        if merged and group["confidence"] - merged[-1]["confidence"] < _COINCIDE:
            both = merged.pop(), group
            photos = sum(each["photos"] for each in both)
            means = {
                key: sum(each[key] * each["photos"] for each in both) / photos
                for key in ("confidence", "right")
            }
            group = means | {"photos": photos}
        merged.append(group)
    return merged


def _curves(curve: list[dict[str, Any]], judged: int | None) -> list[charts.Chart]:
    def series(key: str, name: str, style: str, points: list[Row] = curve) -> charts.Series:
        return charts.Series(name, style, [(p["step"], p[key]) for p in points if key in p])

    # Self-critical training has a loss on another scale, so its reward is drawn instead.
    taught = [point for point in curve if "reward" not in point]
    lines = {
        "Loss": [
            series("train_loss", "train", "second", taught),
            series("eval_loss", "eval", "first"),
        ],
        **{f"{title} on eval": [series(m, "eval", "first")] for m, title in NAMES.items()},
        "Self-critical reward": [series("reward", "train", "second")],
    }
    pairs = zip(curve, curve[1:], strict=False)
    ends = [a["step"] for a, b in pairs if a["phase_number"] != b["phase_number"]]
    drawn = (charts.chart(title, "step", each, ends, judged) for title, each in lines.items())
    return [chart for chart in drawn if chart]


def _smaller(jpeg: str) -> str:
    return thumbnails.in_base64(base64.b64decode(jpeg), _LINK_SIDE)


def _attention_by_word(words: list[str], maps: list[list[list[float]]]) -> Truncated:
    kept = cut(list(zip(words, maps, strict=True)), MAX_ATTENDED_WORDS)
    return kept._replace(
        shown=[(word, _attention_overlay(weights)) for word, weights in kept.shown]
    )


def _attention_overlay(weights: list[list[float]]) -> str:
    """Return attention weights as a base64 PNG, which the browser stretches over the photo."""
    flat = [weight for row in weights for weight in row]
    highest = max(flat) or 1
    shares = [weight / highest for weight in flat]
    overlay, png = Image.new("LA", (len(weights[0]), len(weights))), io.BytesIO()
    overlay.putdata([(round(255 * s**2), round(_SHADE + (_GLOW - _SHADE) * s)) for s in shares])
    overlay.save(png, "PNG")
    return base64.b64encode(png.getvalue()).decode()
