"""One decision of a reviewer, the rows to which it applies, and what several add up to."""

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
    """`right` and `wrong` judge `caption` and give the photo none, so they change no training."""
    caption: str | None = Field(None, max_length=MAX_CAPTION_CHARACTERS)
    model_caption: str | None = None
    confidence: float | None = None
    model_id: str | None = None
    context: dict[str, str] | None = None
    """The other columns of the photo's row, if it came from a table."""
    held_out: bool | None = None
    """The photo was drawn at random for `eval`, and shown with no draft."""
    spot_check: str | None = None
    """The published caption, if it was drawn at random to check the promise."""
    sheet: str | None = None
    """The file that it was imported from."""
    undoes: str | None = None
    """An undo names its line, so that a damaged line cannot make it undo another.

    Undoing an undo brings its line back.
    """

    @model_validator(mode="after")
    def _is_whole(self) -> "Line":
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
        """Whether a person changed the words of the draft, or wrote them with no draft."""
        is_changed = words(self.caption or "") != words(self.model_caption or "")
        return self.verdict == "edit" and is_changed

    def fits(self, context: Mapping[str, str], row: Mapping[str, str] = ANY_ROW) -> bool:
        """Whether it applies to its photo in a row with this `context`, which the model reads.

        It applies to every row that the model cannot tell from the reviewed one, such as another
        size. The exception is a caption that states a value which the whole `row` does not have.
        """
        reviewed = self.context or {}
        if not same_context(reviewed, context):
            return False
        changed = {name: text for name, text in reviewed.items() if row.get(name, text) != text}
        lacking = (text for name, text in changed.items() if not states(row[name], text))
        return not (self.gives_caption and any(states(self.caption or "", t) for t in lacking))


@dataclass(frozen=True)
class Verdict:
    """The caption that stands for a photo."""

    id: str  # of its line
    file_hash: str
    path: Path  # of the copy
    name: str
    caption: str
    corrected: bool  # a person wrote the words; otherwise a model did
    model_caption: str | None
    confidence: float | None
    model_id: str | None
    context: dict[str, str] = field(default_factory=dict)  # every column that its row had
    held_out: bool = False  # drawn for `eval`, and still a reference

    @classmethod
    def of(cls, lines: list[Line], copies: Path) -> "Verdict | None":
        """From one photo's accepts and edits, oldest first. `copies` is the photos' folder."""
        if not lines:
            return None
        last, caption = lines[-1], lines[-1].caption or ""
        # A model that has learnt a correction writes it, and the words are still a person's.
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
        """Whether a person wrote it with no draft to start from. Only then may it judge a model."""
        return self.corrected and not self.model_caption


def explain(error: ValidationError) -> str:
    """Why something is not a line."""
    first = error.errors()[0]
    if first["type"] == "json_invalid":
        return "it is cut short, or is not JSON"
    return ": ".join([*map(str, first["loc"]), first["msg"].removeprefix("Value error, ")])


def judged(lines: list[Line]) -> dict[Words, bool]:
    """Whether each wording is right, by one photo's lines. A draft that was edited was wrong."""
    said = {}
    for line in (line for line in lines if line.verdict != "skip"):
        if line.verdict == "edit" and line.model_caption:
            said[words(line.model_caption)] = False
        said[words(line.caption or "")] = line.verdict != "wrong"
    return said


def same_context(reviewed: Mapping[str, str], context: Mapping[str, str]) -> bool:
    """Whether a row's `context` agrees with the reviewed row in every column that both have."""
    return all(as_kept(reviewed[n]) == as_kept(context[n]) for n in context if n in reviewed)


def as_kept(value: str) -> str:
    """A cell's text as a line's `context` keeps it."""
    value = " ".join(value.split())
    return value if len(value.encode()) <= MAX_CONTEXT_BYTES else ""
