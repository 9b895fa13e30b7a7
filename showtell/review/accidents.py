"""Detect changes to an imported sheet's captions that look like spreadsheet accidents."""

import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from itertools import groupby

from captions.evidence.verdicts import words

# Matches #NAME?, #N/A and their translations, LibreOffice's Err:509, and a formula's text.
_ERROR = re.compile(r"#[^a-z\s]*|Err:\d+|=[A-Z]+[\d(].*")
_PLACEHOLDER = re.compile(
    r"[a-z]|n a|na|nan|none|null|nil|tb[acd]|to ?do|xx+|ok|okay|good|fine|bad|yes|no|true|false"
    r"|right|wrong|correct|corrected|incorrect|skip|delete|remove|done|check|fix|unknown|unsure"
    r"|not sure|no change|same|ditto|(same as|see|as) (above|below)|loading"
)
_MONTH = "jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec"
_NUMBER = re.compile(rf"(?=.*\d)([\d\W]|[et](?=[-+]?\d)|[ap]m|{_MONTH})+", re.IGNORECASE)
_LOST = re.compile(r"\ufffd|\?\?|[^\W\d]\? ?[a-z]")
_CELL_LIMIT = 255  # characters, in older formats and in some connectors
_LONG_RUN = 3


def damage(caption: str, draft: str) -> str | None:
    """Return why a spreadsheet cell's caption is corrupt, such as `#NAME?`, or else None."""
    if not caption:
        return "the caption was emptied, or is an error value"  # workbooks read those as empty
    if _ERROR.fullmatch(caption):
        return f"{caption} is a spreadsheet's error value or formula"
    if _lost_letters(caption, draft):
        return (
            "letters of the caption were lost. Save the sheet as CSV UTF-8, or name its encoding "
            "with --set data.encoding=NAME"
        )
    return None


def no_caption(caption: str, draft: str, other_cells: Collection[str]) -> str | None:
    """Return why the text is probably not meant as a caption, or None if it looks like one."""
    if _NUMBER.fullmatch(caption):
        return f"{caption} is a number or a date"
    if not words(caption) or _PLACEHOLDER.fullmatch(" ".join(words(caption))):
        return f"{caption!r} looks like a placeholder or a note"
    if caption in other_cells:
        return "the caption is a copy of another cell in its row"
    kept = caption.removesuffix("…").removesuffix("...")
    rest = draft[len(kept) :] if draft.startswith(kept) else ""
    is_inside_a_word = kept[-1].isalnum() and rest[:1].isalnum() and " " in rest
    if words(rest) and (kept != caption or len(kept) == _CELL_LIMIT or is_inside_a_word):
        return "the caption is the draft, cut short"
    return None


def moved(captions: Sequence[str], drafts: Sequence[str]) -> list[int]:
    """Return the rows that now hold another row's exported caption, as after sorting one column."""
    changed = [n for n, caption in enumerate(captions) if caption != drafts[n]]
    lost = {drafts[n] for n in changed} - {""}
    return [n for n in changed if captions[n] in lost]


def is_shuffled(captions: Sequence[str], drafts: Sequence[str]) -> bool:
    """Return whether most edits only move the exported captions to other rows of the sheet."""
    changed = [pair for pair in zip(captions, drafts, strict=True) if pair[0] != pair[1]]
    gained, lost = (Counter(filter(None, (pair[side] for pair in changed))) for side in (0, 1))
    return (count := (gained & lost).total()) > 1 and count > gained.total() / 2


def filled(captions: Sequence[str], drafts: Sequence[str]) -> Iterator[int]:
    """Yield the rows that seem to have been filled by dragging a neighbouring cell.

    Adjacent rows may share a new caption if that caption also occurs elsewhere in the sheet.
    """
    counts = Counter(captions)
    for caption, group in groupby(range(len(captions)), captions.__getitem__):
        run = list(group)
        changed = [n for n in run if drafts[n] != caption]
        if len(changed) < len(run) or len(run) == counts[caption] >= _LONG_RUN:
            yield from changed


def _lost_letters(caption: str, draft: str) -> bool:
    """Return whether saving the sheet in a wrong encoding garbled the exported caption, `draft`."""
    if _LOST.search(caption) and not _LOST.search(draft):
        return True
    misread = (draft.encode().decode(page, "ignore") for page in ("cp1252", "mac_roman"))
    if caption in (" ".join(text.split()) for text in misread):
        return True
    foreign = {letter for letter in draft if not letter.encode("cp1252", "ignore")}
    if not foreign or foreign & set(caption):
        return False
    is_garbled = len(caption) == len(draft) and (
        not caption.isascii()
        or all(a == b or b in foreign for a, b in zip(caption, draft, strict=True))
    )
    return is_garbled or caption.count("?") > draft.count("?")
