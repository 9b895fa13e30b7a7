"""This module calibrates a model on held-out photos, for the Calibrator and `showtell certify`."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from captions.errors import ShowtellError
from captions.evidence.audit import Audit, HeldOutCaption
from captions.evidence.verdicts import Verdicts
from captions.metrics.facts import is_right
from components.artifacts.encoded import Encoded
from components.artifacts.serving import Serving
from components.gate.held_out import HeldOut
from components.gate.refutation import SpotChecks
from trainer.confidence import calibration
from trainer.confidence.reasons import OWN_FAULTS
from trainer.data.records import Record
from trainer.request import Row
from trainer.stored.card import Calibration, ModelCard, lacks_context


class Calibrated(NamedTuple):
    fitted: Calibration
    audits: dict[str, Audit]  # by split


def calibrating_photos(held_out: HeldOut, trained: Iterable[str]) -> list[Record]:
    """Return the `eval` photos for calibrating a model that was trained on the `trained` ones."""
    if not (unseen := held_out.unseen(held_out.eval, trained)):
        raise ShowtellError("The model was trained on every eval photo. Add new captioned photos.")
    # If all are model-selection photos, fit on one of them, which is too few to give a promise.
    return held_out.calibrating(unseen) or unseen[:1]


def calibrate(
    about: ModelCard,
    encoded: Encoded,
    splits: Mapping[str, Sequence[Record]],
    rows: Mapping[str, Row],
    precision: float,
    verdicts: Verdicts | None,
    serving: Serving | None,
    predecessor: ModelCard | None = None,
) -> Calibrated:
    """Fit a calibration on `splits["eval"]`. `rows` maps a photo's hash to the model's output.

    If reviewers' checks of published captions cast doubt on the served model's promise, or on that
    of `predecessor` (the model certified before), the new model must pass such checks to publish.
    """
    furthest = calibration.unfamiliar_above([rows[r.hash]["distance"] for r in splits["eval"]])
    contexts = [record.context(about.context) for record in splits["eval"]]
    may_be_empty, facts = calibration.may_be_empty(contexts, precision), encoded.captions.facts()
    files = {known_as: file for file, known_as in encoded.captions.photo_ids().noted.items()}

    def held_out_caption(record: Record) -> HeldOutCaption:
        row, context = rows[record.hash], record.context(about.context)
        return HeldOutCaption(
            record.id,
            record.hash,
            files.get(record.hash, record.hash),
            context,
            row["caption"],
            row["evidence"],
            may_publish=row["distance"] <= furthest
            and row.get("reason") not in OWN_FAULTS
            and not lacks_context(context, may_be_empty),
            is_borne_out=is_right(row["caption"], record.captions, record.labels, facts),
        )

    judgements = verdicts.judgements() if verdicts else {}
    audits = {
        name: Audit(list(map(held_out_caption, records)), judgements)
        for name, records in splits.items()
        if records
    }
    if not (verdicts and serving):
        return Calibrated(calibration.fit(audits["eval"], furthest, precision), audits)
    own, earlier = SpotChecks(about, serving, verdicts), [SpotChecks.of_served(serving, verdicts)]
    if predecessor:
        earlier.append(SpotChecks(predecessor, serving, verdicts))
    is_settled = own.refute(precision) or own.confirm(precision)
    on_trial = not is_settled and any(each.leave_in_doubt(precision) for each in earlier if each)
    fitted = calibration.fit(audits["eval"], furthest, precision, own.refute, on_trial)
    return Calibrated(fitted, audits)
