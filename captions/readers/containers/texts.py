"""A text file for each photo."""

import re
from collections.abc import Iterator

from captions.readers.document import Document, Note
from captions.readers.mappings.columns import PAIR
from captions.readers.mappings.mending import THOUGHTS_REMOVED, without_thoughts
from captions.readers.mappings.table import Table
from captions.readers.mappings.values import Row

SUFFIXES = (".txt", ".caption")

# Paragraphs, or a sentence that was wrapped to fit a page.
_ONE_TEXT = re.compile(r"\S[^\S\n]*\n\s*\n\s*\S|\A[A-Z][^\n]{50,}[a-z,]\n[a-z]")


def read(document: Document, name: str) -> Table:
    """`name` leads to its photo, if none lies beside it."""

    def rows() -> Iterator[Row]:  # read only if these are the files that are chosen
        yield document.path, {"photo": name, "caption": captions(document.text, document)}

    return Table("sidecar", PAIR, rows())


def captions(text: str, document: Document) -> list[str]:
    if document.settings.join_lines:
        return [text]
    if (answer := without_thoughts(text)) != text:  # they run over several lines
        document.notes.append(Note(THOUGHTS_REMOVED, document.path))
        text = answer
    if _ONE_TEXT.search(text):
        what = (
            "Each line is a caption, even in texts that have paragraphs or wrapped lines; "
            "data.join_lines=true makes one caption of a file"
        )
        document.notes.append(Note(what, document.path, {"join_lines": True}))
    return [line for line in text.split("\n") if line.strip()]
