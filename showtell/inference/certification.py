"""Implement `showtell certify`: calibrate a model on the eval photos of the home's last run."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from captions import progress
from captions.errors import InputError, ShowtellError
from captions.evidence.verdicts import Verdicts
from components.artifacts.encoded import Encoded
from components.gate.calibrating import calibrate, calibrating_photos
from components.gate.held_out import HeldOut
from pipeline.config import command
from pipeline.home import metadata
from pipeline.home.folder import Home
from pipeline.results import audits
from showtell.inference.captioning import BATCH_PHOTOS
from trainer.captioners.kinds import LazyCaptioner
from trainer.confidence import calibration
from trainer.data.records import Record
from trainer.request import Request, Row
from trainer.stored import card, manifest
from trainer.stored.certificates import Certificates

_OUTPUTS = {
    "encoded": "ImageEncoder",
    "captions": "CaptionExampleGen",
    "examples": "CaptionExampleGen",
}


class Certifier:
    def __init__(self, home: Home) -> None:
        """Find the last run's eval photos. Raise InputError now if the home cannot certify."""
        history = metadata.Metadata(home)
        runs = [run for run in history.runs() if run.finished] if home.exists else []
        if not runs:
            raise InputError(
                f"No run has finished in {home.path}, so it has no eval photos to calibrate on. "
                "Give another --home, or start with "
                f"`{command.line('run', '--data', 'PATH', '--home', home.path)}`."
            )
        if not os.access(home.path, os.W_OK):
            raise InputError(
                f"The home {home.path} is read-only, so it cannot record a promise. Make it "
                "writable."
            )
        self._home, self._run = home, runs[-1]
        steps, folders = history.steps(self._run.id), []
        for output, step in _OUTPUTS.items():
            folders.append(folder := steps[step].outputs[output])
            listed = steps[step].manifests[output]
            if not folder.is_dir() or (listed and metadata.damage(folder, listed, quick=True)):
                raise InputError(
                    f"The eval photos of the last run are missing or damaged in {folder}. Repeat "
                    "that run to restore them. It does not train again."
                )
        self.encoded = Encoded(*folders)

    def certify(
        self, model: LazyCaptioner, precision: float | None = None, name: str | Path | None = None
    ) -> dict[str, Any]:
        """Calibrate the model's confidence on the eval photos, and return the result to print."""
        require_checker(model, self._home)
        if model.folder:
            manifest.require_intact(model.folder)  # cached captions would hide a damaged model
        is_applied = not _is_inside_a_home(model)
        if is_applied and model.folder and not os.access(model.folder, os.W_OK):
            raise InputError(
                f"{model.folder} is read-only, so it cannot be given a calibration. Make it "
                "writable."
            )
        home, certificates = self._home, Certificates(self._home.path)
        precision = precision or self._run.config["confidence"]["precision"]
        records = self._photos(model)
        rows = self._captions(model, records)
        fitted, found = calibrate(
            model.card,
            self.encoded,
            {"eval": [record for record in records if record.hash in rows]},
            rows,
            precision,
            Verdicts(home.reviews),
            home.serving,
            predecessor=next(reversed(certificates.of_its_kind(model.card)), None),
        )
        name, certified = str(name or model.name), model.card.with_calibration(fitted)
        if is_applied:
            audits.keep(home, certified, name, self._run.id, found["eval"].captions)
            Certificates(home.path).add(certified)  # read again, since captioning takes minutes
            _attach(model, fitted)
        audit = command.line("review", "--audit", "--model", name, "--home", home.path)
        return {
            "model": name,
            "model_id": certified.model_id if is_applied else model.card.model_id,
            "applied": is_applied,
            **fitted.model_dump(include={"precision", "promise", "photos"}),
            "reason": None if fitted.promise else fitted.reason,
            "audit": {"captions": fitted.to_judge, "command": audit},
        }

    def _photos(self, model: LazyCaptioner) -> list[Record]:
        """Return the eval photos to calibrate on, leaving out any that were used for training."""
        held_out = HeldOut(self.encoded)
        trained = card.trained_hashes(model.folder or self._home.served_model())
        return calibrating_photos(held_out, trained | held_out.trained)

    def _captions(self, model: LazyCaptioner, records: Sequence[Record]) -> dict[str, Row]:
        """Caption the eval photos, or reuse their cached captions. Return them by photo hash."""
        store, photos = audits.store_of(self._home, model.card), self.encoded.photos("eval")
        requests = [Request(r.hash, context=r.context(model.card.context)) for r in records]
        lacking, errors = [each for each in requests if each.digest not in store], []
        model.announce(len(lacking))
        for start in range(0, len(lacking), BATCH_PHOTOS):
            batch = lacking[start : start + BATCH_PHOTOS]
            asked = list(map(Request.with_photo, batch, photos.read(r.photo for r in batch)))
            for request, row in zip(batch, model.loaded().with_signals(asked), strict=True):
                if "error" in row:
                    errors.append(row["error"])
                else:
                    store.add({request.digest: row})
            progress.advance("Calibrating", start + len(batch), len(lacking))
        if errors:
            said = f"{len(errors):,} of {len(requests):,} eval photos got no caption: {errors[0]}"
            if len(errors) == len(requests):
                raise ShowtellError(said)
            progress.warn(said)
        return {each.photo: store[each.digest] for each in requests if each.digest in store}


def require_checker(model: LazyCaptioner, home: Home) -> None:
    train = command.line("run", "--data", "PATH", "--home", home.path)
    if model.card.endpoint and not model.card.endpoint.checker:
        raise InputError(
            f"The confidence of {model.name} comes from the served model's Checker (its caption "
            f"verifier), and this home serves no model that has one. Train one with `{train}`."
        )
    if str(model.name).startswith("untuned:") or (model.folder and not model.card.alternatives):
        raise InputError(
            f"{model.name} has no Checker (the verifier that gives a caption its confidence), "
            f"because it is untuned or from an earlier release. Train a model with `{train}`."
        )


def _is_inside_a_home(model: LazyCaptioner) -> bool:
    """Return whether the model is a SavedModel inside a home, which must never be changed."""
    if not model.folder or model.card.onnx:
        return False
    return any(Home(folder).exists for folder in model.folder.resolve().parents)


def _attach(model: LazyCaptioner, fitted: card.Calibration) -> None:
    """Save the calibration in the model's folder. Skip a remote model, which has no folder."""
    if model.folder and model.card.onnx:
        from trainer.onnx import convert

        convert.attach(model.folder, fitted)
    elif model.folder:
        calibration.attach(model.folder, fitted)
