"""The Calibrator step fits the confidence threshold above which captions are published."""

from pathlib import Path
from typing import Any

from tfx import types
from tfx.orchestration.portable.data_types import ExecutionInfo
from tfx.types import standard_artifacts

from captions.evidence import verdicts
from captions.storage import atomic
from components.artifacts import layout
from components.artifacts.cache_key import digest
from components.artifacts.encoded import Encoded
from components.artifacts.serving import Serving
from components.artifacts.types import Artifacts, EncodedExamples, ModelAudit, folder
from components.base import BeamComponent
from components.beam import held
from components.beam.jobs import JobExecutor
from components.gate import predictions
from components.gate.calibrating import calibrate, calibrating_photos
from components.gate.held_out import HeldOut
from trainer.confidence import calibration, reliability
from trainer.confidence.settings import ConfidenceSettings
from trainer.request import Request
from trainer.stored import card


class Executor(JobExecutor):
    def Do(self, inputs: Artifacts, outputs: Artifacts, properties: dict[str, Any]) -> None:
        encoded = Encoded(folder(inputs, "encoded"))
        model = layout.saved_model(folder(inputs, "trained"))
        about, trained = card.read_card(model), card.trained_hashes(model)
        held_out = HeldOut(encoded)
        splits = {
            "eval": calibrating_photos(held_out, trained),
            "test": held_out.unseen(encoded.captions.records("test"), trained),  # for the report
        }
        records = [record for each in splits.values() for record in each]
        requests = [Request(r.hash, context=r.context(about.context)) for r in records]
        try:
            found = predictions.predict(
                self, model, requests, encoded, Path(properties["predictions"])
            )
        except BaseException:
            held.release()  # on success the model stays loaded, and the Evaluator releases it
            raise
        rows = {record.hash: row for record, row in zip(records, found, strict=True)}
        contexts = {each.photo: each.context for each in requests}
        asked = properties["precision"] or about.settings["confidence"]["precision"]
        reviews, serving = properties.get("reviews"), properties.get("serving")
        fitted, audits = calibrate(
            about,
            encoded,
            splits,
            rows,
            asked,
            verdicts.Verdicts(Path(reviews)) if reviews else None,
            Serving(Path(serving)) if serving else None,
        )
        calibration.write(model, fitted, layout.saved_model(folder(outputs, "model")))
        measured = {
            name: reliability.measure(
                fitted,
                [calibration.decided(rows[photo], fitted, contexts[photo]) for photo in each.right],
                list(each.right.values()),
            )
            for name, each in audits.items()
        }
        summary = {
            **fitted.model_dump(include={"precision", "promise", "reason", "photos"}),
            "threshold": fitted.threshold,
            "to_judge": fitted.to_judge,
            "splits": dict.fromkeys(splits) | measured,
        }
        target = folder(outputs, "audit")
        atomic.write_json(target / layout.AUDIT, [c._asdict() for c in audits["eval"].captions])
        atomic.write_json(target / layout.RELIABILITY, summary)


class Calibrator(BeamComponent):
    """A step that calibrates the model's confidence, and certifies its precision if it can.

    Give it the Evaluator's `predictions` folder, so that no photo is captioned twice. `reviews`
    holds reviewers' verdicts, including spot checks (random reviews of published captions). If
    `serving` is also given, weights that failed their spot checks get no promise, and the next
    model must pass spot checks before it publishes.
    """

    VERSION = "3"
    EXECUTOR = Executor
    INPUTS = {"encoded": EncodedExamples, "trained": standard_artifacts.Model}
    OUTPUTS = {"model": standard_artifacts.Model, "audit": ModelAudit}

    def __init__(
        self,
        encoded: types.BaseChannel,
        model: types.BaseChannel,
        predictions: Path,
        confidence: ConfidenceSettings | None = None,
        reviews: Path | None = None,
        serving: Path | None = None,
    ) -> None:
        super().__init__(
            encoded=encoded,
            trained=model,
            precision=confidence.precision if confidence else 0.0,
            predictions=predictions,
            reviews=reviews,
            serving=serving,
        )

    @classmethod
    def observe(cls, info: ExecutionInfo) -> dict[str, str]:
        reviews = info.exec_properties.get("reviews")
        said = verdicts.judgements(Path(reviews)) if reviews else {}
        return {"judged": digest({photo: sorted(each.items()) for photo, each in said.items()})}
