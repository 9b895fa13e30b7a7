"""This module repairs captions that have HTML, escapes, model markers or a wrong encoding."""

import html
import re
from contextlib import suppress
from html.parser import HTMLParser
from typing import Any

import ftfy

from captions.readers.mappings.values import MISSING

THOUGHTS_REMOVED = "A model's reasoning in tags such as <think> is removed from captions"

_MARKERS = re.compile(
    r"(?:<\|?/?(?:start|end|s|[bse]os|pad|image|answer|(?:begin|end)_of_box|(?:start|end)(?:seq|oftext))\|?>"
    r"|\[(?:start|end|cls|sep|[bse]os|pad)\]|\b(?:start|end)seq\b)",
    re.IGNORECASE,
)
_INLINE = {"a", "b", "i", "u", "em", "strong", "span", "font", "small", "sub", "sup", "mark"}
_BLOCKS = "p|br|hr|div|[uod]l|li|h[1-6]|table|t[rdh]|img|meta|style|script|section|blockquote"
_TAG = re.compile(rf"</?(?:{_BLOCKS}|{'|'.join(_INLINE)})(?:\s+[\w-]+=[^<>]*|\s*/?)>|<!--", re.I)
_ENTITY = re.compile(r"&#?\w{2,8};")
_THINK = r"(?:think|thinking|thoughts?|reasoning)[>\]▷]"
# A chat template may hold the opening tag, and an answer that was cut off has no closing one.
_THOUGHTS = re.compile(
    rf"[<\[◁]{_THINK}.*?(?:[<\[◁]/{_THINK}|\Z)|\A(?:(?![<\[◁]{_THINK}).)*?[<\[◁]/{_THINK}",
    re.IGNORECASE | re.DOTALL,
)
_ESCAPE = re.compile(r"\\[nrt]|_x000[9AD]_|\\(?=[\"'])")  # the second is Excel's
_MEANT_BACKSLASH = re.compile(r"\b[A-Z]:\\|\\[^nrt\"']")  # as in a path or a formula


def repaired(text: str) -> tuple[str, list[str]]:
    """Return the repaired caption, and a sentence for each kind of repair that was made."""
    changes = []
    for repair, change in (
        (_decoded, "Captions in UTF-8 that an exporter took for Latin-1 are repaired"),
        (_unescaped, "Escaped line breaks and quotes in captions, such as \\n, are unescaped"),
        (without_thoughts, THOUGHTS_REMOVED),
        (_without_markers, "Markers such as <start> and <end> are removed from captions"),
        (_without_html, "HTML tags and entities are removed from captions"),
    ):
        before, text = text, repair(text)
        if text != before:
            changes.append(change)
    return text, changes


def _decoded(text: str) -> str:
    return text if text.isascii() else ftfy.fix_encoding(text)


def _unescaped(text: str) -> str:
    if not ("\\" in text or "_x" in text) or _MEANT_BACKSLASH.search(text) or text in MISSING:
        return text
    return _ESCAPE.sub(lambda escape: " " if len(escape[0]) > 1 else "", text)


def without_thoughts(text: str) -> str:
    return _THOUGHTS.sub(" ", text) if "<" in text or "[/" in text or "◁" in text else text


def _without_markers(text: str) -> str:
    return _MARKERS.sub(" ", text) if "<" in text or "[" in text or "seq" in text.lower() else text


def _without_html(written: str) -> str:
    text = _ENTITY.sub(lambda entity: html.unescape(entity[0]), written)
    if "<" in text and _TAG.search(text):
        parser = _Text()
        with suppress(AssertionError):  # which a malformed <![ raises
            parser.feed(written if _TAG.search(written) else text)
            parser.close()
            return "".join(parser.parts)
    return text


class _Text(HTMLParser):
    def __init__(self) -> None:
        super().__init__()
        self.parts: list[str] = []
        self._hidden = False

    def handle_starttag(self, tag: str, attrs: Any) -> None:
        self.handle_endtag(tag)
        self._hidden = tag in ("script", "style")

    def handle_endtag(self, tag: str) -> None:
        self.parts.append("" if tag in _INLINE else " ")
        self._hidden = False

    def handle_data(self, data: str) -> None:
        self.parts.append("" if self._hidden else data)
