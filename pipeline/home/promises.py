"""Whether a model may still publish, given the spot checks and the rollbacks in a home."""

import threading
from pathlib import Path

from captions import spot_checks
from captions.verdicts import Verdicts
from pipeline.home.folder import Home
from trainer.card import ModelCard
from trainer.confidence import reasons


class Promises:
    """Each call sees the home as it is then, so a running server needs no restart."""

    def __init__(self, home: str | Path, verdicts: Verdicts | None = None) -> None:
        self._home, self._lock = Home(home), threading.Lock()
        self._verdicts = verdicts or Verdicts(self._home.reviews)
        self._changes = self._verdicts.follow()
        self._serving_time = 0
        self._withdrawals: dict[str, str | None] = {}  # by model id

    def spot_checks(self, card: ModelCard) -> list[bool]:
        """The results for these weights. A new calibration or an export does not discard them."""
        ids = self._home.serving.model_ids_of(card.weights_id)
        ids = [*ids, card.source_id, card.export_id(int8=False)]
        return [right for each in dict.fromkeys(ids) for right in self._verdicts.spot_checks(each)]

    def withdrawal(self, card: ModelCard) -> str | None:
        """The reason to review every caption of this model, if it may no longer publish."""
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
        promise = card.promise
        if promise and spot_checks.is_refuted(self.spot_checks(card), promise["precision"]):
            return reasons.REASONS[reasons.WITHDRAWN]
        return None
