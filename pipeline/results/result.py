"""A run's result, as `showtell run --json` prints it and the webhook receives it."""

from typing import Any

from components.artifacts import layout
from components.gate.against_served import KeepsThePromise
from pipeline.config.settings import Config
from pipeline.home.folder import Home
from pipeline.home.metadata import Metadata, Step
from pipeline.results import audits
from pipeline.results.advice import Adviser
from trainer.stored import card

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
        "promise": None,
        "scores": {"eval": None, "test": None},
        "steps": _times(steps),
    }


def of_finished(config: Config, home: Home, run_id: str, steps: dict[str, Step]) -> Result:
    blessing = layout.read(steps["Evaluator"].outputs["blessing"] / layout.BLESSING)
    summary = layout.read(steps["CaptionExampleGen"].outputs["captions"] / layout.SUMMARY)
    confidence = layout.read(steps["Calibrator"].outputs["audit"] / layout.RELIABILITY)
    model = layout.saved_model(steps["Calibrator"].outputs["model"])
    needed = audits.Audited.of_run(blessing["model_id"], steps).needed(home)
    pusher, current = steps.get("Pusher"), home.serving.current()
    version = pusher and layout.read(pusher.outputs["pushed_model"] / layout.PUSH)["version"]

    checks = sorted(blessing["checks"], key=lambda check: check["passed"])  # failures first
    reasons = [check["sentence"] for check in checks] + blessing["notes"] + blessing["warnings"]
    if version:
        outcome = "pushed"
    elif [check["id"] for check in checks if not check["passed"]] == [KeepsThePromise.id]:
        outcome, reasons = audits.WAITING, [audits.waiting(needed), *reasons]
    elif not blessing["blessed"]:
        outcome = "rejected"
    elif current and current.model_id == blessing["model_id"]:
        outcome = "unchanged"
        reasons = [f"Nothing changed: this model is already served, as version {current.number}."]
    else:
        outcome = "not pushed"
    encoded = steps["ImageEncoder"]
    sources = layout.read(encoded.outputs["encoded"] / layout.SOURCES)
    result = {
        "run_id": run_id,
        "outcome": outcome,
        "blessed": blessing["blessed"],
        "reasons": reasons,
        "advice": [],
        "metric": blessing["metric"],
        "checks": blessing["checks"],
        "remarks": blessing["remarks"],
        "notes": blessing["notes"],
        "warnings": blessing["warnings"],
        "pushed": str(home.serving.folder / str(version)) if version else None,
        "model": str(model),
        "model_id": blessing["model_id"],
        "uncalibrated_id": blessing["uncalibrated_id"],
        "promise": confidence["promise"],
        "audit": needed,
        "scores": {split: blessing["scores"][split] for split in ("eval", "test")},
        "served_scores": blessing["scores"]["served"],
        "yardstick_scores": blessing["scores"]["nearest"],
        "data": {
            "format": summary["format"],
            "fingerprint": summary["fingerprint"],
            "content": summary["content"],
            "splits": summary["splits"],
            "skipped": len(summary["skipped"]),
            "reviews": summary["reviews"],
            "newly_encoded": sources["newly_encoded"] if encoded.state == "ran" else 0,
        },
        "confidence": {
            key: confidence[key] for key in ("precision", "threshold", "reason", "splits")
        },
        "drift": layout.read(steps["BaselineCheck"].outputs["drift"] / layout.DRIFT),
        "training_seconds": card.training(model)["seconds"],
        "steps": _times(steps),
    }
    adviser = Adviser(config, home, result, Metadata(home).runs())
    result["confidence"]["commands"] = [
        adviser.command({"confidence.precision": row["precision"]})
        for row in confidence["splits"]["eval"]["by_precision"]
    ]
    if outcome != "unchanged":
        result["advice"] = adviser.advise()
    return result


def _times(steps: dict[str, Step]) -> dict[str, dict[str, Any]]:
    return {name: {"state": step.state, "seconds": step.seconds} for name, step in steps.items()}
