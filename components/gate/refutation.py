"""The spot checks of a model's weights. A new calibration or an export does not discard them."""

from captions import spot_checks
from captions.verdicts import Verdicts
from components.artifacts.serving import Serving
from trainer.card import ModelCard, Onnx


class SpotChecks:
    def __init__(self, card: ModelCard, serving: Serving, verdicts: Verdicts) -> None:
        promises = serving.promises_of(card.weights_id)
        if card.promise:
            promises[card.source_id] = card.promise["precision"]
        self._by_promise = [
            (precision, verdicts.spot_checks(model_id))
            for saved_model, precision in promises.items()
            for model_id in (saved_model, Onnx(int8=False, made_from=saved_model).model_id)
        ]

    def results(self, precision: float) -> list[bool]:
        """Those that were made under this promise or a higher one, oldest first.

        A lower promise publishes more captions, and is allowed more errors among them.
        """
        return [right for made, each in self._by_promise if made >= precision for right in each]

    def refute(self, precision: float) -> bool:
        """Whether they refute this precision, or a lower one that was promised."""
        tested = {min(made, precision) for made, _ in self._by_promise}
        return any(spot_checks.is_refuted(self.results(each), each) for each in tested)
