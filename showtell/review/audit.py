"""Choose the held-out captions that `showtell review --audit` asks about. No model is loaded."""

import json
import math
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from typing import Any

from captions import progress
from captions.errors import InputError
from captions.evidence import promise
from captions.evidence.audit import Audit, HeldOutCaption
from captions.evidence.verdicts import Conflict, Line
from captions.metrics.facts import words
from captions.photos.normalise import PhotoError, read_file
from captions.storage.files import LocalFiles
from captions.text.context import Context
from components.artifacts import layout
from pipeline.home.folder import Home
from pipeline.results.audits import Audited
from showtell.inference.tables import Cells
from showtell.review import next_run
from showtell.review.judging import ExportedRow, Judging, PageQuery, PostedVerdict
from trainer.confidence import reasons
from trainer.stored.card import ModelCard

_LOWEST_PERCENT = 50  # the lowest precision that a failed audit offers instead


class AuditList(Judging):
    template = "audit.html"

    def __init__(self, home: Home, card: ModelCard | None = None) -> None:
        self.audited = Audited.find(home, card.calibrated_id if card else None)
        super().__init__(home)
        self._home, run = home, self.audited.run
        self.command = self._command()
        self._facts = run.config["data"].get("facts", []) if run else []
        self._captions = {one.file_hash: one for one in self.audited.captions}
        self._photos: dict[str, str] = {}
        self._labels: dict[str, dict[str, str]] = {}
        for shard, row in layout.records(self.audited.examples, "eval"):
            self._photos[row["hash"]] = f"{shard}::{row['image'].where}/photo"
            self._labels[row["hash"]] = json.loads(row.get("labels") or "{}")
        if any(one.hash not in self._photos for one in self.audited.captions):
            raise InputError(
                f"That model's eval photos are no longer stored. Run `{self.command}` first."
            )

    def now(self) -> Audit:
        with self._lock:
            return self.audited.audit(self.verdicts.judgements())

    def count(self) -> int:
        return len(self.now().to_judge(self.audited.precision))

    def read(self, file_hash: str) -> bytes:
        try:
            return read_file(self._photos[self._find(file_hash).hash], LocalFiles())
        except PhotoError as error:
            raise InputError(f"{self._find(file_hash).id}: {error}.") from None

    def outcome(self, audit: Audit) -> dict[str, Any]:
        precision, command, lower = self.audited.precision, self.command, None
        earned, left = audit.earned(precision), len(audit.to_judge(precision))
        said = promise.in_words(earned) if earned else f"No promise of {precision:g} is earned."
        errors, margin = self._errors_left(audit) if left else None, ""
        if left:
            aim = "publish more" if earned else "earn one"
            margin = (
                f"Up to {errors:,} of the next {left:,} may be wrong."
                if errors
                else "One more wrong caption ends the audit."
            )
            said += f" To {aim}, judge {progress.counted(left, 'more caption')}. {margin}"
        elif earned:
            said += " More verdicts would not raise the share that is published."
        elif len(audit.captions) < (needed := promise.photos_needed(precision)):
            said += (
                f" That precision needs {needed:,} eval photos for calibration, and this model has "
                f"{len(audit.captions):,}. Add captioned photos."
            )
        else:
            said += f" {reasons.EXPLANATIONS[reasons.REASONS[reasons.NEEDS_BETTER_MODEL]]}"
        if (
            not (earned or left)
            and self.audited.run
            and (lower := _highest_promise(audit, precision))
        ):
            command = self._command(lower["precision"])
            said += (
                f" The highest precision that these verdicts earn is {lower['precision']:g}, which "
                f"would publish {lower['published_share']:.0%} of such photos."
            )
        figures = {"promise": earned, "lower": lower, "to_judge": left, "errors_left": errors}
        return figures | {"sentence": said, "margin": margin, "command": command}

    def _command(self, precision: float | None = None) -> str:
        """Return the command that certifies the model at `precision` from the new verdicts."""
        run, name = self.audited.run, self.audited.certified_as
        if name:
            return next_run.certifying(name, self._home, precision or self.audited.precision)
        changes = {"confidence.precision": precision} if precision else None
        return next_run.repeating(run, self._home, changes) if run else ""

    def _errors_left(self, audit: Audit) -> int:
        """Return how many more captions may be judged wrong before the audit gains nothing."""
        precision = self.audited.precision
        asked, before = audit.to_judge(precision), audit.earned(precision)
        known = {
            one.file_hash: {words(one.caption): right}
            for one in audit.captions
            if (right := audit.right[one.hash]) is not None
        }

        def fails(wrong: int) -> bool:
            said = {one.file_hash: {words(one.caption): n >= wrong} for n, one in enumerate(asked)}
            after = self.audited.audit(known | said).earned(precision)
            return not after or bool(before and after["photos"] <= before["photos"])

        return max(bisect_left(range(len(asked) + 1), True, key=fails) - 1, 0)

    def state(self, wanted: PageQuery) -> dict[str, Any]:
        """Return the audit page's data. Confidences and references are hidden to avoid bias."""
        audit = self.now()
        asked = audit.to_judge(self.audited.precision)
        asked.sort(key=lambda one: one.file_hash != wanted.first)
        photos = [
            {
                "file_hash": one.file_hash,
                "name": one.id,
                "caption": one.caption,
                "labels": self._shown_labels(one),
            }
            for one in asked[:2]
        ]
        return self.outcome(audit) | {"photos": photos}

    def sheet_rows(self) -> Iterator[tuple[ExportedRow, Cells, Context]]:
        audit, latest = self.now(), self.verdicts.latest()
        needed = {one.hash: "if the rows above pass" for one in audit.ranked}
        needed |= {one.hash: "yes" for one in audit.to_judge(self.audited.precision)}
        for one in sorted(audit.undecided, key=lambda one: not one.may_publish):
            seen = latest[one.file_hash].id if one.file_hash in latest else None
            ours = {"needed": needed.get(one.hash, "no")}
            yield (
                ExportedRow(one.id, "", self._log_fields(one), seen),
                ours,
                self._shown_labels(one),
            )

    def say_outcome(self, with_next_run: bool) -> None:
        outcome = self.outcome(self.now())
        progress.say(
            outcome["sentence"] + (f" Then: {outcome['command']}" if with_next_run else "")
        )

    def _lines(self, posted: Sequence[PostedVerdict]) -> Iterator[tuple[PostedVerdict, Line, None]]:
        for each in posted:
            one = self._find(each.file_hash)
            if each.verdict not in ("right", "wrong", "undo"):
                raise InputError("An audit takes only the verdicts right and wrong.")
            if each.verdict != "undo" and each.caption != one.caption:
                raise Conflict("The audit is now of another model. Reload the page.")
            said = self.verdicts.is_right(one.file_hash, one.caption)
            if each.verdict != "undo" and said == (each.verdict == "wrong"):
                raise Conflict(f"{one.id} was judged {'right' if said else 'wrong'} elsewhere.")
            given = each.model_dump(include={"id", "verdict", "caption", "undoes"})
            yield each, Line(**self._log_fields(one), **given), None

    def _log_fields(self, one: HeldOutCaption) -> dict[str, Any]:
        """Return what a verdict on this photo is stored with, apart from the reviewer's choice."""
        known = {"name": one.id, "model_caption": one.caption, "model_id": self.audited.model_id}
        return known | {"file_hash": one.file_hash, "context": one.context or None}

    def _shown_labels(self, one: HeldOutCaption) -> dict[str, str]:
        """Return the photo's values in the table columns of `data.context` and `data.facts`."""
        return one.context | {name: self._labels[one.hash].get(name, "") for name in self._facts}

    def _find(self, file_hash: str) -> HeldOutCaption:
        if file_hash not in self._captions:
            raise InputError("That photo is not among those of this audit.")
        return self._captions[file_hash]


def _highest_promise(audit: Audit, asked: float) -> dict[str, float] | None:
    """Return the highest precision below `asked` that can be certified, with its statistics."""
    percents = range(math.ceil(round(100 * asked, 6)) - 1, _LOWEST_PERCENT - 1, -1)
    return next(filter(None, (audit.earned(percent / 100) for percent in percents)), None)
