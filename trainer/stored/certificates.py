"""This module keeps a home's record of the captioners that `showtell certify` has calibrated.

A captioner such as `openai:NAME` has no folder, so its calibration is kept here. The record also
ties random reviews to a captioner's weights, so that a new calibration does not discard them.
"""

from pathlib import Path

from captions.storage import safe_json
from trainer.stored.card import ModelCard

FILE = "certificates.json"
_BULKY = {"alternatives", "settings", "data"}


class Certificates:
    def __init__(self, home: str | Path) -> None:
        self._path = Path(home, FILE)
        stored = safe_json.get(self._path).get("cards", [])
        self.cards = [ModelCard.model_validate(each) for each in stored]  # oldest first

    def add(self, card: ModelCard) -> None:
        self.cards = [*(each for each in self.cards if each.model_id != card.model_id), card]
        cards = [each.model_dump(mode="json", exclude=_BULKY) for each in self.cards]
        safe_json.write(self._path, {"cards": cards})

    def applied(self, card: ModelCard) -> ModelCard:
        """Return the model's metadata with its newest calibration by `showtell certify`, if any."""
        own = [each for each in self.cards if each.uncalibrated_id == card.uncalibrated_id]
        return card.with_calibration(own[-1].calibration) if own and own[-1].calibration else card

    def of_its_kind(self, card: ModelCard) -> list[ModelCard]:
        return [c for c in self.cards if (c.model, c.is_int8) == (card.model, card.is_int8)]
