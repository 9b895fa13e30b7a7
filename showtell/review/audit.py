"""`showtell review --audit`: which held-out caption to ask about next. It loads no model."""

import threading
from collections.abc import Sequence
from typing import Any

from captions import promise
from captions.audit import Audit, HeldOutCaption
from captions.errors import InputError
from captions.files import LocalFiles
from captions.photos.normalise import PhotoError, read_file
from captions.verdicts import Conflict, Line
from pipeline.home.folder import Home
from pipeline.results.audits import Audited
from showtell.review import next_run
from showtell.review.worklist import Choice, Wanted, open_verdicts
from trainer.card import ModelCard
from trainer.confidence import reasons


class AuditList:
    def __init__(self, home: Home, card: ModelCard | None = None) -> None:
        model_id = (card.onnx.made_from if card.onnx else card.model_id) if card else None
        self.audited = Audited.find(home, model_id)
        self.verdicts, self._lock = open_verdicts(home), threading.Lock()
        self.command = next_run.repeating(self.audited.run, home) if self.audited.run else ""
        self._captions = {one.file_hash: one for one in self.audited.captions}
        self._photos = {
            row["hash"]: f"{shard}::{row['image'].where}/photo"
            for shard, row in next_run.records(self.audited.examples, "eval")
        }
        if any(one.hash not in self._photos for one in self.audited.captions):
            raise InputError(f"That model's eval photos are not kept. Repeat `{self.command}`.")

    def now(self) -> Audit:
        with self._lock:
            return self.audited.audit(self.verdicts.judgements())

    def read(self, file_hash: str) -> bytes:
        try:
            return read_file(self._photos[self._find(file_hash).hash], LocalFiles())
        except PhotoError as error:
            raise InputError(f"{self._find(file_hash).id}: {error}.") from None

    def outcome(self, audit: Audit) -> dict[str, Any]:
        precision = self.audited.precision
        earned, left = audit.earned(precision), len(audit.to_judge(precision))
        said = promise.in_words(earned) if earned else f"No promise of {precision:g} is earned."
        if left:
            aim = "publish more" if earned else "earn one"
            said += f" To {aim}, judge up to {next_run.counted(left, 'more caption')}."
        elif earned:
            said += " No more verdicts could raise that."
        elif len(audit.captions) < promise.photos_needed(precision):
            said += f" {promise.outlook(len(audit.captions), precision)}"
        else:
            said += f" {reasons.EXPLANATIONS[reasons.REASONS[reasons.NEEDS_BETTER_MODEL]]}"
        return {"promise": earned, "to_judge": left, "sentence": said, "command": self.command}

    def state(self, wanted: Wanted) -> dict[str, Any]:
        """Neither the confidence nor the references, which would sway the verdict."""
        audit = self.now()
        asked = audit.to_judge(self.audited.precision)
        asked.sort(key=lambda one: one.file_hash != wanted.first)
        photos = [
            {
                "file_hash": one.file_hash,
                "name": one.id,
                "caption": one.caption,
                "labels": one.context,
            }
            for one in asked[:2]
        ]
        return self.outcome(audit) | {"photos": photos}

    def about(self, one: HeldOutCaption) -> dict[str, Any]:
        """The fields of its line, but for the verdict."""
        known = {"name": one.id, "model_caption": one.caption, "model_id": self.audited.model_id}
        return known | {"file_hash": one.file_hash, "context": one.context or None}

    def record(self, choices: Sequence[Choice]) -> None:
        for choice in choices:
            one = self._find(choice.file_hash)
            if choice.verdict not in ("right", "wrong", "undo"):
                raise InputError("An audit takes only right and wrong.")
            if choice.verdict != "undo" and choice.caption != one.caption:
                raise Conflict("The audit is now of another model.")
            given = choice.model_dump(include={"id", "verdict", "caption", "undoes"})
            with self._lock:
                said = self.verdicts.is_right(one.file_hash, one.caption)
                if choice.verdict != "undo" and said == (choice.verdict == "wrong"):
                    raise Conflict(f"{one.id} was judged {'right' if said else 'wrong'} elsewhere.")
                self.verdicts.add(Line(**self.about(one), **given))

    def _find(self, file_hash: str) -> HeldOutCaption:
        if file_hash not in self._captions:
            raise InputError("That photo is not among those of this audit.")
        return self._captions[file_hash]
