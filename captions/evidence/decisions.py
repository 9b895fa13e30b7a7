"""This module defines a verdict (a reviewer's decision), and how a photo's verdicts combine."""

import uuid
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, Field, ValidationError, model_validator

from captions.limits import MAX_CAPTION_CHARACTERS, MAX_CONTEXT_BYTES
from captions.metrics.facts import Words, states, words

ANY_ROW: Mapping[str, str] = {}


class Line(BaseModel, frozen=True, protected_namespaces=()):
    id: str = Field(default_factory=lambda: uuid.uuid4().hex)
    time: str = ""
    file_hash: str = Field(pattern=r"^[0-9a-f]{64}$")
    name: str
    verdict: Literal["accept", "edit", "right", "wrong", "skip", "undo"]
    """The decision. `right` and `wrong` only rate `caption`, and add nothing to train on."""
    caption: str | None = Field(None, max_length=MAX_CAPTION_CHARACTERS)
    model_caption: str | None = None
    confidence: float | None = None
    model_id: str | None = None
    context: dict[str, str] | None = None
    """The photo's other table columns, such as its brand, if the photo came from a table."""
    held_out: bool | None = None
    """True if the photo was randomly chosen for `eval`, so the reviewer saw no model's caption."""
    spot_check: str | None = None
    """The published caption, if it was sampled at random to check the promised precision."""
    sheet: str | None = None
    """The review spreadsheet that this verdict was imported from, if any."""
    undoes: str | None = None
    """The id of the line that this undo cancels. Undoing an undo restores the original line."""

    @model_validator(mode="after")
    def _is_complete(self) -> "Line":
        if self.verdict not in ("skip", "undo") and not words(self.caption or ""):
            raise ValueError("the caption has no words")
        if self.verdict == "undo" and not self.undoes:
            raise ValueError("an undo needs `undoes`")
        return self

    @property
    def gives_caption(self) -> bool:
        return self.verdict in ("accept", "edit")

    @property
    def is_correction(self) -> bool:
        """Whether the reviewer changed the model's caption, or wrote a caption from scratch."""
        is_changed = words(self.caption or "") != words(self.model_caption or "")
        return self.verdict == "edit" and is_changed

    def fits(self, context: Mapping[str, str], row: Mapping[str, str] = ANY_ROW) -> bool:
        """Whether this verdict, given on one table row, holds for another row of its photo.

        The other row's `context` (the columns that the model reads) must equal the reviewed row's.
        The caption must also state no value that has changed in `row`, which has all its columns.
        """
        reviewed = self.context or {}
        if not same_context(reviewed, context):
            return False
        changed = {name: text for name, text in reviewed.items() if row.get(name, text) != text}
        lacking = (text for name, text in changed.items() if not states(row[name], text))
        return not (self.gives_caption and any(states(self.caption or "", t) for t in lacking))


@dataclass(frozen=True)
class Verdict:
    """A photo's current reviewed caption: the latest accept or edit that was not undone."""

    id: str  # the id of the `Line` that gave the caption
    file_hash: str
    path: Path  # the home's copy of the photo
    name: str
    caption: str
    corrected: bool  # True if a person wrote the words, and False if a model did
    model_caption: str | None
    confidence: float | None
    model_id: str | None
    context: dict[str, str] = field(default_factory=dict)  # every column that its row had
    held_out: bool = False  # it was drawn for `eval`, and a person wrote it with no draft

    @classmethod
    def of(cls, lines: list[Line], copies: Path) -> "Verdict | None":
        """Merge a photo's accepts and edits (`lines`, oldest first) into its current caption."""
        if not lines:
            return None
        last, caption = lines[-1], lines[-1].caption or ""
        # A model may repeat a correction that it has learnt. The words are still a person's.
        corrected = any(x.is_correction and words(x.caption or "") == words(caption) for x in lines)
        draft = next(filter(None, (line.model_caption for line in reversed(lines))), None)
        return cls(
            id=last.id,
            file_hash=last.file_hash,
            path=copies / last.file_hash,
            name=last.name,
            caption=caption,
            corrected=corrected,
            model_caption=draft,
            confidence=last.confidence,
            model_id=last.model_id,
            context=next(filter(None, (line.context for line in reversed(lines))), {}),
            held_out=corrected and not draft and any(line.held_out for line in lines),
        )

    @property
    def is_reference(self) -> bool:
        """Whether a person wrote the caption from scratch, so models may be scored against it."""
        return self.corrected and not self.model_caption


def explain(error: ValidationError) -> str:
    first = error.errors()[0]
    if first["type"] == "json_invalid":
        return "it is cut short, or is not JSON"
    return ": ".join([*map(str, first["loc"]), first["msg"].removeprefix("Value error, ")])


def judged(lines: list[Line]) -> dict[Words, bool]:
    """Map each caption in a photo's verdicts to whether it is right. An edited draft is wrong."""
    said = {}
    for line in (line for line in lines if line.verdict != "skip"):
        if line.verdict == "edit" and line.model_caption:
            said[words(line.model_caption)] = False
        said[words(line.caption or "")] = line.verdict != "wrong"
    return said


def same_context(reviewed: Mapping[str, str], context: Mapping[str, str]) -> bool:
    """Whether two table rows have equal values in every column that both of them have."""
    return all(as_kept(reviewed[n]) == as_kept(context[n]) for n in context if n in reviewed)


def as_kept(value: str) -> str:
    """Return a cell's text as a verdict stores it: on one line, or empty if it is too long."""
    value = " ".join(value.split())
    return value if len(value.encode()) <= MAX_CONTEXT_BYTES else ""
