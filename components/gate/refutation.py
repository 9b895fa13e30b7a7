"""The spot checks of a model's weights. A new calibration or an export does not discard them."""

from contextlib import suppress

from captions.errors import InputError
from captions.evidence import spot_checks
from captions.evidence.verdicts import Verdicts
from components.artifacts.serving import Serving
from trainer.stored.card import ModelCard, Onnx, read_card
from trainer.stored.certificates import Certificates


class SpotChecks:
    """An int8 export writes other captions than its SavedModel, so it has its own spot checks.

    The SavedModel's checks cannot bear out its promise, but they do refute it.
    """

    def __init__(self, card: ModelCard, serving: Serving, verdicts: Verdicts) -> None:
        self._calibration, self._source = card.calibration, None
        promises = {} if card.is_int8 else serving.promises_of(card.weights_id)
        for each in (*Certificates(serving.folder.parent).of_its_kind(card), card):
            if each.weights_id == card.weights_id and each.tested_precision:
                promises[each.calibrated_id] = each.tested_precision
        self._by_promise = [
            (precision, verdicts.spot_checks(model_id))
            for calibrated, precision in promises.items()
            for model_id in (calibrated, Onnx(int8=False, made_from=calibrated).model_id)
        ]
        if card.is_int8:
            source = card.model_copy(update={"onnx": None, "calibration": None})
            self._source = SpotChecks(source, serving, verdicts)

    @classmethod
    def of_served(cls, serving: Serving, verdicts: Verdicts) -> "SpotChecks | None":
        """None if no model is served, or if it cannot be read, which the gate reports."""
        with suppress(InputError):
            if current := serving.current():
                return cls(read_card(current.path), serving, verdicts)
        return None

    @property
    def refute_the_promise(self) -> bool:
        """Whether they refute the precision that this model was calibrated for."""
        return self._calibration is not None and self.refute(self._calibration.precision)

    def results(self, precision: float) -> list[bool]:
        """Those that were made under this promise or a higher one, oldest first.

        A lower promise publishes more captions, and is allowed more errors among them.
        """
        return [right for made, each in self._by_promise if made >= precision for right in each]

    def refute(self, precision: float) -> bool:
        """Whether they refute this precision, or a lower one that was promised."""
        if self._source and self._source.refute(precision):
            return True
        tested = {min(made, precision) for made, _ in self._by_promise}
        return any(spot_checks.is_refuted(self.results(each), each) for each in tested)

    def bear_out(self, precision: float) -> bool:
        """Whether there are enough of them, and they do not refute this precision."""
        is_enough = len(self.results(precision)) >= spot_checks.checks_needed(precision)
        return is_enough and not self.refute(precision)

    def leave_in_doubt(self, precision: float) -> bool:
        """Whether this model, or one before it, was refuted and no model has passed since.

        Its `eval` photos then backed a false promise, so they cannot back the next one alone.
        """
        if not (fitted := self._calibration):
            return False
        is_untried = fitted.on_trial and not self.bear_out(fitted.precision)
        return is_untried or self.refute(precision)
