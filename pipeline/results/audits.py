"""The audit of a run's model: what it has earned by now, and what is left to judge."""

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

WAITING = "waiting"  # the outcome of a run whose model passed every check but for the promise


@dataclass(frozen=True)
class Audited:
    model_id: str
    precision: float
    captions: list[HeldOutCaption]
    examples: Path  # the artifact whose `eval` shards hold their photos
    run: Run | None = None

    @classmethod
    def of_run(cls, model_id: str, steps: dict[str, StepRun]) -> "Audited":
        folder = steps["Calibrator"].outputs["audit"]
        captions = [HeldOutCaption(**each) for each in layout.read(folder / layout.AUDIT)]
        precision = layout.read(folder / layout.RELIABILITY)["precision"]
        return cls(model_id, precision, captions, steps["CaptionExampleGen"].outputs["examples"])

    @classmethod
    def find(cls, home: Home, model_id: str | None = None) -> "Audited":
        """Of that model, or else of the newest one that was blessed or waits."""
        metadata = Metadata(home)
        for run in reversed(metadata.runs() if home.runs.exists() else []):
            if not (run.finished and (result := run.result)):
                continue
            is_newest = result["blessed"] or result["outcome"] == WAITING
            if result["model_id"] == model_id or (model_id is None and is_newest):
                try:
                    return replace(cls.of_run(result["model_id"], metadata.steps(run.id)), run=run)
                except (KeyError, OSError, ValueError):
                    raise InputError(
                        f"The eval captions of the run {run.id} are not kept: it was pruned, or is "
                        "of an earlier release. Repeat `showtell run`, which trains nothing again."
                    ) from None
        which = "made that model" if model_id else "made a model that passed the gate"
        raise InputError(f"No run in {home.path} has {which}, so there is nothing to audit.")

    def audit(self, judgements: Judgements) -> Audit:
        return Audit(self.captions, judgements)

    def needed(self, home: Home) -> dict[str, Any]:
        """How many captions to judge, at least, to publish as much as is served, and how."""
        served = home.served_card()
        share = served.promise["published_share"] if served and served.promise else 0.0
        left = self.audit(verdicts.judgements(home.reviews)).to_judge(self.precision, share)
        return {
            "captions": len(left),
            "command": command.line("review", "--audit", "--home", home.path),
        }


def waiting(needed: dict[str, Any]) -> str:
    if not needed["captions"]:
        return (
            "A new model waits, since it would publish less than the served one, and nothing is "
            "left to judge. Run again if you have audited it. gate.keep_promise=false serves it."
        )
    return (
        f"A new model waits, since it would publish less than the served one. Its eval captions to "
        f"judge: {needed['captions']:,}, with `{needed['command']}`. Then run again."
    )
