"""Calibrator: caption held-out photos, and give the model the promise that they earn."""

from pathlib import Path
from typing import Any

from tfx import types
from tfx.orchestration.portable.data_types import ExecutionInfo
from tfx.types import standard_artifacts

from captions.errors import ShowtellError
from captions.evidence import verdicts
from captions.evidence.audit import Audit, HeldOutCaption, Judgements
from captions.metrics.facts import is_right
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
from components.gate.held_out import HeldOut
from components.gate.refutation import SpotChecks
from trainer.confidence import calibration, reliability
from trainer.confidence.reasons import OWN_FAULTS
from trainer.confidence.settings import ConfidenceSettings
from trainer.data.records import Record
from trainer.request import Request
from trainer.stored import card


class Executor(JobExecutor):
    def Do(self, inputs: Artifacts, outputs: Artifacts, properties: dict[str, Any]) -> None:
        encoded = Encoded(folder(inputs, "encoded"))
        model = layout.saved_model(folder(inputs, "trained"))
        about, splits = card.read_card(model), _held_out(encoded, model)
        records = [record for each in splits.values() for record in each]
        requests = [Request(r.hash, context=r.context(about.context)) for r in records]
        try:
            found = predictions.predict(
                self, model, requests, encoded, Path(properties["predictions"])
            )
        except BaseException:
            held.release()  # otherwise the Evaluator goes on with the model, and releases it
            raise
        rows = {record.hash: row for record, row in zip(records, found, strict=True)}
        contexts = {each.photo: each.context for each in requests}
        furthest = calibration.unfamiliar_above([rows[r.hash]["distance"] for r in splits["eval"]])
        asked = properties["precision"] or about.settings["confidence"]["precision"]
        may_be_empty = calibration.may_be_empty([contexts[r.hash] for r in splits["eval"]], asked)
        facts, judgements = encoded.captions.facts(), _judgements(properties)
        files = {known_as: file for file, known_as in card.photo_ids(model).noted.items()}

        def held_out_caption(record: Record) -> HeldOutCaption:
            row, context = rows[record.hash], dict(contexts[record.hash])
            return HeldOutCaption(
                record.id,
                record.hash,
                files.get(record.hash, record.hash),
                context,
                row["caption"],
                row["evidence"],
                may_publish=row["distance"] <= furthest
                and row.get("reason") not in OWN_FAULTS
                and not card.lacks_context(context, may_be_empty),
                is_borne_out=is_right(row["caption"], record.captions, record.labels, facts),
            )

        audits = {
            name: Audit(list(map(held_out_caption, each)), judgements)
            for name, each in splits.items()
            if each
        }
        fitted = _fit(audits["eval"], furthest, asked, about, properties)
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


def _held_out(encoded: Encoded, model: Path) -> dict[str, list[Record]]:
    """The `eval` photos that calibrate, and the `test` photos that the report shows."""
    held_out, trained = HeldOut(encoded), card.trained_hashes(model)
    if not (unseen := held_out.unseen(held_out.eval, trained)):
        raise ShowtellError("No eval photo is left to judge by: the model was trained on them all.")
    return {
        # If every photo chooses, one stands in for the fit. One photo can back no promise.
        "eval": held_out.calibrating(unseen) or unseen[:1],
        "test": held_out.unseen(encoded.captions.records("test"), trained),
    }


def _judgements(properties: dict[str, Any]) -> Judgements:
    return verdicts.judgements(Path(properties["reviews"])) if properties.get("reviews") else {}


def _fit(
    audit: Audit,
    furthest: float,
    precision: float,
    about: card.ModelCard,
    properties: dict[str, Any],
) -> card.Calibration:
    """With what spot checks say of these weights, and of the models before them."""
    if not (properties.get("reviews") and properties.get("serving")):
        return calibration.fit(audit, furthest, precision)
    serving = Serving(Path(properties["serving"]))
    said = verdicts.Verdicts(Path(properties["reviews"]))
    own, served = SpotChecks(about, serving, said), SpotChecks.of_served(serving, said)
    is_settled = own.refute(precision) or own.bear_out(precision)
    on_trial = not is_settled and served is not None and served.leave_in_doubt(precision)
    return calibration.fit(audit, furthest, precision, own.refute, on_trial)


class Calibrator(BeamComponent):
    """Outputs the Trainer's `model` with a confidence and, if the evidence allows, a promise.

    `predictions` is the Evaluator's, which then captions no photo again. `reviews` has verdicts.
    With `serving` too, weights whose promise was refuted by spot checks earn none, and the next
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
        said = _judgements(info.exec_properties)
        return {"judged": digest({photo: sorted(each.items()) for photo, each in said.items()})}
