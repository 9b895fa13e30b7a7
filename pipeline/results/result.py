"""This module builds a run's result, which `showtell run --json` prints and the webhook gets."""

from pathlib import Path
from typing import Any

from components.artifacts import layout
from components.gate.against_served import keeps_the_promise
from pipeline.config.settings import Config
from pipeline.home.folder import Home
from pipeline.home.metadata import Metadata, StepRun
from pipeline.results import audits
from pipeline.results.advice import Adviser
from trainer.stored import card

Result = dict[str, Any]


def of_failure(run_id: str, cause: str, steps: dict[str, StepRun]) -> Result:
    return without_a_model(run_id, "failed", cause, steps) | {"error": cause}


def without_a_model(run_id: str, outcome: str, reason: str, steps: dict[str, StepRun]) -> Result:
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


def of_finished(config: Config, home: Home, run_id: str, steps: dict[str, StepRun]) -> Result:
    made = {name: folder for step in steps.values() for name, folder in step.outputs.items()}
    blessing = layout.read(made["blessing"] / layout.BLESSING)
    confidence = layout.read(made["audit"] / layout.RELIABILITY)
    model, scores = layout.saved_model(steps["Calibrator"].outputs["model"]), blessing["scores"]
    needed = audits.Audited.of_run(blessing["model_id"], steps).needed(home)
    version = "Pusher" in steps and layout.read(made["pushed_model"] / layout.PUSH)["version"]
    outcome, reasons = _outcome(blessing, bool(version), home, needed)
    result = {
        "run_id": run_id,
        "outcome": outcome,
        "blessed": blessing["blessed"],
        "reasons": reasons,
        "advice": [],
        **_only(blessing, "metric", "checks", "remarks", "notes", "warnings"),
        "pushed": str(home.serving.folder / str(version)) if version else None,
        "model": str(model),
        **_only(blessing, "model_id", "uncalibrated_id"),
        "promise": confidence["promise"],
        "audit": needed,
        "scores": _only(scores, "eval", "test"),
        "served_scores": scores["served"],
        "yardstick_scores": scores["nearest"],
        "data": _data(made, steps["ImageEncoder"].state == "ran"),
        "confidence": _only(confidence, "precision", "threshold", "reason", "splits"),
        "drift": layout.read(made["drift"] / layout.DRIFT),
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


def _outcome(
    blessing: dict[str, Any], was_pushed: bool, home: Home, audit: dict[str, Any]
) -> tuple[str, list[str]]:
    checks = sorted(blessing["checks"], key=lambda check: check["passed"])
    reasons = [check["sentence"] for check in checks] + blessing["notes"] + blessing["warnings"]
    if was_pushed:
        return "pushed", reasons
    if [check["id"] for check in checks if not check["passed"]] == [keeps_the_promise.id]:
        return audits.WAITING, [audits.waiting(audit), *reasons]
    if not blessing["blessed"]:
        return "rejected", reasons
    if (current := home.serving.current()) and current.model_id == blessing["model_id"]:
        reason = f"Nothing changed: this model is already served, as version {current.number}."
        return "unchanged", [reason]
    return "not pushed", reasons


def _data(made: dict[str, Path], encoder_ran: bool) -> dict[str, Any]:
    summary = layout.read(made["captions"] / layout.SUMMARY)
    sources = layout.read(made["encoded"] / layout.SOURCES)
    return _only(summary, "format", "fingerprint", "content", "splits", "reviews", "taught") | {
        "skipped": len(summary["skipped"]),
        "newly_encoded": sources["newly_encoded"] if encoder_ran else 0,
    }


def _only(values: dict[str, Any], *keys: str) -> dict[str, Any]:
    return {key: values[key] for key in keys}


def _times(steps: dict[str, StepRun]) -> dict[str, dict[str, Any]]:
    return {name: {"state": step.state, "seconds": step.seconds} for name, step in steps.items()}
