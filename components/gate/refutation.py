"""This module gathers a model's spot checks: reviewers' verdicts on random published captions."""

from contextlib import suppress

from captions.errors import InputError
from captions.evidence import spot_checks
from captions.evidence.verdicts import Verdicts
from components.artifacts.serving import Serving
from trainer.stored.card import ModelCard, Onnx, read_card
from trainer.stored.certificates import Certificates


class SpotChecks:
    """Reviewers' verdicts on a random sample of a model's published captions, to test its promise.

    An int8 export has its own sample. The original model's can refute the export's promise, but
    cannot confirm it.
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
        with suppress(InputError):
            if current := serving.current():
                return cls(read_card(current.path), serving, verdicts)
        return None

    @property
    def refute_the_promise(self) -> bool:
        return self._calibration is not None and self.refute(self._calibration.precision)

    def results(self, precision: float) -> list[bool]:
        """Return whether each sampled caption was right, under promises of at least `precision`.

        Captions published under a lower promise are left out, because it allows more errors.
        """
        return [right for made, each in self._by_promise if made >= precision for right in each]

    def refute(self, precision: float) -> bool:
        """Return whether reviews show that published captions fall short of `precision`."""
        if self._source and self._source.refute(precision):
            return True
        tested = {min(made, precision) for made, _ in self._by_promise}
        return any(spot_checks.is_refuted(self.results(each), each) for each in tested)

    def confirm(self, precision: float) -> bool:
        """Return whether enough published captions were reviewed, and do not refute `precision`."""
        is_enough = len(self.results(precision)) >= spot_checks.checks_needed(precision)
        return is_enough and not self.refute(precision)

    def leave_in_doubt(self, precision: float) -> bool:
        """Return whether reviewers refuted this or an earlier promise, and confirmed none since.

        The `eval` photos then supported a false promise, so they cannot support the next one alone.
        """
        if not (fitted := self._calibration):
            return False
        is_untried = fitted.on_trial and not self.confirm(fitted.precision)
        return is_untried or self.refute(precision)
