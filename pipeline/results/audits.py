"""This module finds a model's eval captions for an audit, in which a person reviews them."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from captions.errors import InputError
from captions.evidence import verdicts
from captions.evidence.audit import Audit, HeldOutCaption, Judgements
from components.artifacts import layout
from pipeline.config import command
from pipeline.home.folder import Home
from pipeline.home.metadata import Metadata, Run, StepRun
from trainer.captioners.store import SUFFIX, Store
from trainer.stored.card import ModelCard
from trainer.stored.certificates import Certificates

WAITING = "waiting"  # a run's outcome when its model failed only the check `keeps_the_promise`


@dataclass(frozen=True)
class Audited:
    model_id: str
    precision: float
    captions: list[HeldOutCaption]
    examples: Path  # the artifact whose `eval` shards hold their photos
    run: Run | None = None
    certified_as: str | None = None  # the `--model` given to `showtell certify`; None for a run's

    @classmethod
    def of_run(cls, model_id: str, steps: dict[str, StepRun]) -> "Audited":
        folder = steps["Calibrator"].outputs["audit"]
        captions = [HeldOutCaption(**each) for each in layout.read(folder / layout.AUDIT)]
        precision = layout.read(folder / layout.RELIABILITY)["precision"]
        return cls(model_id, precision, captions, steps["CaptionExampleGen"].outputs["examples"])

    @classmethod
    def find(cls, home: Home, model_id: str | None = None) -> "Audited":
        """Find the eval captions of `model_id`, or of the newest model not rejected."""
        metadata = Metadata(home)
        for about in Certificates(home.path).cards:
            if about.model_id == model_id:
                return cls._of_certified(home, about, metadata)
        for run in reversed(metadata.runs() if home.runs.exists() else []):
            if not (run.finished and (result := run.result)):
                continue
            is_newest = result["blessed"] or result["outcome"] == WAITING
            if result["model_id"] == model_id or (model_id is None and is_newest):
                try:
                    return replace(cls.of_run(result["model_id"], metadata.steps(run.id)), run=run)
                except (KeyError, OSError, ValueError):
                    raise InputError(
                        f"The eval captions of the run {run.id} are no longer stored: the run was "
                        "pruned, or is from an earlier release. Repeat its `showtell run` command."
                    ) from None
        which = "made that model" if model_id else "made a model that passed the gate"
        said = f"No run in {home.path} has {which}, so there is nothing to audit."
        line = command.line("certify", "--model", "MODEL", "--home", home.path)
        raise InputError(f"{said} First calibrate it with `{line}`." if model_id else said)

    @classmethod
    def _of_certified(cls, home: Home, about: ModelCard, metadata: Metadata) -> "Audited":
        if not (about.calibration and (kept := store_of(home, about).get(about.model_id))):
            raise InputError(
                "The model's eval captions are missing. Repeat the `showtell certify` command "
                "that calibrated it."
            )
        run, captions = metadata.run(kept["run_id"]), [HeldOutCaption(*c) for c in kept["captions"]]
        examples = metadata.steps(run.id)["CaptionExampleGen"].outputs["examples"]
        precision = about.calibration.precision
        return cls(about.model_id, precision, captions, examples, run, kept["name"])

    def audit(self, judgements: Judgements) -> Audit:
        return Audit(self.captions, judgements)

    def needed(self, home: Home) -> dict[str, Any]:
        """Return how many captions a person must review, and the command for reviewing them.

        The aim is for this model to publish as many of its captions as the served model does.
        """
        served = home.served_card()
        share = served.promise["published_share"] if served and served.promise else 0.0
        left = self.audit(verdicts.judgements(home.reviews)).to_judge(self.precision, share)
        return {
            "captions": len(left),
            "command": command.line("review", "--audit", "--home", home.path),
        }


def store_of(home: Home, about: ModelCard) -> Store:
    """Return the on-disk cache of the captions that a model wrote for the eval photos."""
    name, is_saved_model = about.uncalibrated_id, about.pixels and not about.onnx
    return Store(home.predictions / f"{name}{'' if is_saved_model else '.eval'}{SUFFIX}", name)


def keep(
    home: Home, about: ModelCard, name: str, run_id: str, captions: list[HeldOutCaption]
) -> None:
    """Save the eval captions that `showtell certify` scored, so that a person can review them."""
    kept = {"name": name, "run_id": run_id, "captions": captions}
    store_of(home, about).add({about.model_id: kept})


def waiting(needed: dict[str, Any]) -> str:
    waits = "A new model waits to be served, because it would publish less than the served model."
    if not needed["captions"]:
        return (
            f"{waits} It has no captions left to audit. If you have audited it, repeat the run. "
            "To serve it anyway, add `--set gate.keep_promise=false`."
        )
    audit = f"Review {needed['captions']:,} of its eval captions with `{needed['command']}`"
    return f"{waits} {audit}, and then repeat the run."
