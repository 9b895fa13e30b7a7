"""A run's result, as `showtell run --json` prints it and the webhook receives it."""

from typing import Any

from components.artifacts import layout
from pipeline.config.settings import Config
from pipeline.home.advice import Adviser
from pipeline.home.folder import Home
from pipeline.home.metadata import Step
from trainer import card

Result = dict[str, Any]


def of_failure(run_id: str, cause: str, steps: dict[str, Step]) -> Result:
    return without_a_model(run_id, "failed", cause, steps) | {"error": cause}


def without_a_model(run_id: str, outcome: str, reason: str, steps: dict[str, Step]) -> Result:
    return {
        "run_id": run_id,
        "outcome": outcome,
        "blessed": False,
        "reasons": [reason],
        "advice": [],
        "pushed": None,
        "scores": {"eval": None, "test": None},
        "steps": _times(steps),
    }


def of_finished(config: Config, home: Home, run_id: str, steps: dict[str, Step]) -> Result:
    verdict = layout.read(steps["Evaluator"].outputs["blessing"] / layout.VERDICT)
    summary = layout.read(steps["CaptionExampleGen"].outputs["captions"] / layout.SUMMARY)
    confidence = layout.read(steps["Evaluator"].outputs["evaluation"] / layout.CONFIDENCE)
    model = layout.saved_model(steps["Trainer"].outputs["model"])
    pusher, current = steps.get("Pusher"), home.serving.current()
    version = pusher and layout.read(pusher.outputs["pushed_model"] / layout.PUSH)["version"]

    checks = sorted(verdict["checks"], key=lambda check: check["passed"])  # failures first
    reasons = [check["sentence"] for check in checks] + verdict["notes"] + verdict["warnings"]
    if version:
        outcome = "pushed"
    elif not verdict["blessed"]:
        outcome = "rejected"
    elif current and current.model_id == verdict["model_id"]:
        outcome = "unchanged"
        reasons = [f"Nothing changed: this model is already served, as version {current.number}."]
    else:
        outcome = "not pushed"
    encoded = steps["ImageEncoder"]
    sources = layout.read(encoded.outputs["encoded"] / layout.SOURCES)
    return {
        "run_id": run_id,
        "outcome": outcome,
        "blessed": verdict["blessed"],
        "reasons": reasons,
        "advice": []
        if outcome == "unchanged"
        else Adviser(config, home, summary, bool(pusher)).advise(verdict, run_id),
        "metric": verdict["metric"],
        "checks": verdict["checks"],
        "remarks": verdict["remarks"],
        "notes": verdict["notes"],
        "warnings": verdict["warnings"],
        "pushed": str(home.serving.folder / str(version)) if version else None,
        "model": str(model),
        "model_id": verdict["model_id"],
        "scores": {split: verdict["scores"][split] for split in ("eval", "test")},
        "served_scores": verdict["scores"]["served"],
        "yardstick_scores": verdict["scores"]["yardstick"],
        "data": {
            "format": summary["format"],
            "fingerprint": summary["fingerprint"],
            "splits": summary["splits"],
            "skipped": len(summary["skipped"]),
            "reviews": summary["reviews"],
            "newly_encoded": sources["newly_encoded"] if encoded.state == "ran" else 0,
        },
        "confidence": {key: confidence[key] for key in ("precision", "threshold", "splits")},
        "drift": layout.read(steps["BaselineCheck"].outputs["drift"] / layout.DRIFT),
        "training_seconds": card.training(model)["seconds"],
        "steps": _times(steps),
    }


def _times(steps: dict[str, Step]) -> dict[str, dict[str, Any]]:
    return {name: {"state": step.state, "seconds": step.seconds} for name, step in steps.items()}
