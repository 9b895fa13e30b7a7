"""This module decides whether a model may still publish captions without human review."""

import threading
from contextlib import suppress
from pathlib import Path

from captions import progress
from captions.errors import InputError
from captions.evidence.verdicts import Verdicts
from captions.storage import safe_json
from components.gate.refutation import SpotChecks
from pipeline.home.folder import Home
from trainer.confidence import reasons
from trainer.stored.card import ModelCard, read_card

EXPORTS = "exports.json"


class Promises:
    """Tracks which models have lost the right to publish unreviewed captions."""

    def __init__(self, home: str | Path, verdicts: Verdicts | None = None) -> None:
        self._home, self._lock = Home(home), threading.Lock()
        self._verdicts = verdicts or Verdicts(self._home.reviews)
        self._changes = self._verdicts.follow()
        self._serving_time = 0
        self._withdrawals: dict[str, str | None] = {}  # by model id

    def spot_checks(self, card: ModelCard) -> list[bool]:
        """Return whether each random check of the model's published captions found it right."""
        checks = SpotChecks(card, self._home.serving, self._verdicts)
        return checks.results(card.calibration.precision) if card.calibration else []

    def withdrawal(self, card: ModelCard) -> str | None:
        """Return why this model must stop publishing unreviewed captions, or None."""
        with self._lock:
            self._verdicts.latest()  # reads the file again if it has changed
            folder = self._home.serving.folder
            serving_time = folder.stat().st_mtime_ns if folder.is_dir() else 0
            if next(self._changes) or serving_time != self._serving_time:
                self._withdrawals, self._serving_time = {}, serving_time
            if card.model_id not in self._withdrawals:
                self._withdrawals[card.model_id] = self._find_withdrawal(card)
            return self._withdrawals[card.model_id]

    def _find_withdrawal(self, card: ModelCard) -> str | None:
        if self._home.serving.withdrawn() & {card.source_id, *card.ids}:
            return reasons.REASONS[reasons.ROLLED_BACK]
        checks = SpotChecks(card, self._home.serving, self._verdicts)
        if card.calibration and checks.refute(card.calibration.precision):
            return reasons.REASONS[reasons.WITHDRAWN]
        return None

    def note_export(self, folder: Path) -> None:
        """Record an ONNX export's folder, so that users can be warned to stop using it."""
        if self._home.exists:
            folders = sorted({*self._exports(), str(folder.resolve())})
            try:
                safe_json.write(self._home.path / EXPORTS, {"folders": folders})
            except OSError as error:
                progress.warn(
                    f"{self._home.path} cannot record this export: {error.strerror}. The export "
                    "works, but you will not be warned if its promise is withdrawn."
                )

    def export_warnings(self) -> list[str]:
        """Return a warning for each ONNX export that must stop publishing without review."""
        warnings = []
        for folder in self._exports():
            with suppress(InputError):  # the export has been deleted
                if (card := read_card(folder)).promise and (reason := self.withdrawal(card)):
                    warnings.append(
                        f"The ONNX export {folder} must no longer publish ({reason}). It still "
                        "marks captions as publishable wherever it runs without this home. Delete "
                        "it and its copies, or export the served model in its place."
                    )
        return warnings

    def _exports(self) -> list[str]:
        return safe_json.get(self._home.path / EXPORTS).get("folders", [])
