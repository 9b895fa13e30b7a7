"""This module reads captions from a photo's XMP, IPTC or EXIF metadata, or its `.xmp` file."""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple
from xml.etree.ElementTree import ParseError

from defusedxml import ElementTree
from PIL import ExifTags, Image, IptcImagePlugin

from captions.errors import InputError
from captions.image_formats import FORMATS, unless_damaged
from captions.limits import MAX_PIXELS
from captions.readers.document import Document, Note
from captions.readers.mappings.columns import PAIR, pick
from captions.readers.mappings.table import Table
from captions.readers.mappings.values import Marked
from captions.records import DRAFT, MODEL, PERSON

RDF = "{http://www.w3.org/1999/02/22-rdf-syntax-ns#}"
LANGUAGE = "{http://www.w3.org/XML/1998/namespace}lang"
XMP_FIELDS = {
    "description": "{http://purl.org/dc/elements/1.1/}description",
    "tiff": "{http://ns.adobe.com/tiff/1.0/}ImageDescription",
    "alt_text": "{http://iptc.org/std/Iptc4xmpCore/1.0/xmlns/}AltTextAccessibility",
    "title": "{http://purl.org/dc/elements/1.1/}title",
    # showtell's mark: the caption that it wrote, and whether a model or a verdict gave it.
    "ours": "{urn:showtell:xmp:1/}Caption",
    "source": "{urn:showtell:xmp:1/}Source",
}
DUPLICATES = ("tiff", "iptc", "exif", "png")  # older fields that hold the description too
_COLUMNS = {
    "description": ("description", *DUPLICATES),
    "alt_text": ("alt_text",),
    "title": ("title",),
}
_CAPTIONS = ("description", "alt_text")  # the columns that are read, unless one is named
_OLDER = {  # each field's key in `stored_in`, and the encoding in which Pillow has read its bytes
    "iptc": ((2, 120), None),
    "exif": (ExifTags.Base.ImageDescription, "latin-1"),
    "png": ("Description", "utf-8"),
}
_MOST_ALT_TEXT = 250  # characters, by IPTC's standard
# These are descriptions that cameras write by themselves. The short words are phones' shooting
# modes. They are listed one by one, because a person's caption can be a single word too.
_BY_CAMERA = re.compile(
    r"(?i:<?(\w+ )?(digital (still )?camera|dsc)>?|dcim[/\\].*|default|exif_jpeg\w*|\S+\.jpe?g"
    r"|<?samsung( camera pictures| csc| digimax [^>]*)?>?|<(digimax|kenox|vluu) [^>]*>"
    r"|my beautiful picture|created with gimp|lead technologies inc\. v[\d.]+)"
    r"|_cuva|smart|smacap_\w+|r?hdr(pl)?|sdr|dav|mde|cof|nor|oznor\w*|ozedf|edf|rbt\w*|rpt"
    r"|bt[fhr]\w?|bs[ht]|fbt\w*|ptr|ptfbty|qrf"
)

Fields = Mapping[str, str]  # the texts of one file, by the names above


class Described(NamedTuple):
    """The caption fields of one photo, from its own metadata and `.xmp` files beside it."""

    files: Sequence[Fields]
    """The fields of each `.xmp` file, which take priority, and then those inside the photo."""

    def is_ours(self, text: str) -> bool:
        marks = (each["ours"] for each in self.files if "ours" in each)
        return any(text in (mark, as_alt_text(mark)) for mark in marks)

    def by_people(self, columns: Sequence[str] = _CAPTIONS) -> list[str]:
        """Return the human-written texts in the metadata fields `columns`, preferring `.xmp`."""
        for fields in self.files:
            texts = (self._by_a_person(fields, column) for column in columns)
            if found := list(dict.fromkeys(filter(None, texts))):
                return found
        return []

    @property
    def is_emptied(self) -> bool:
        """Whether a person deleted the description that showtell wrote."""
        return any("ours" in each and "description" not in each for each in self.files)

    def _by_a_person(self, fields: Fields, column: str) -> str:
        texts = (fields[name] for name in _COLUMNS[column] if name in fields)
        return next((t for t in texts if not (self.is_ours(t) or _BY_CAMERA.fullmatch(t))), "")


def read(photo: Document, sidecars: Sequence[Document]) -> Table | None:
    """Return a one-row table with the caption in a photo's metadata, or None if it has none."""
    document, wanted = [*sidecars, photo][0], photo.settings.caption_column
    if wanted and not (wanted := pick(list(_COLUMNS), wanted)):
        raise InputError(
            f"To read photos' metadata, data.caption_column must be one of {', '.join(_COLUMNS)}."
        )
    columns, files = [wanted] if wanted else _CAPTIONS, list(map(beside, sidecars))
    if not Described(files).by_people(columns):  # only then must the photo be opened
        files.append(inside(photo))
    texts: Sequence[str | Marked] = Described(files).by_people(columns)
    if len(texts) > 1:
        what = "A photo's description is read, not its alt text. To choose, set data.caption_column"
        document.notes.append(Note(what, document.path, {"caption_column": "alt_text"}))
    if not texts and wanted != "title" and not Described(files).is_emptied:
        marks = (each for each in files if "ours" in each)
        texts = [Marked(m["ours"], DRAFT if m.get("source") == PERSON else MODEL) for m in marks]
    return Table("metadata", PAIR, [(document.path, {"caption": texts[0]})]) if texts else None


def as_alt_text(caption: str) -> str:
    """Return the caption, shortened at a word boundary if it exceeds IPTC's limit for alt text."""
    if len(caption) <= _MOST_ALT_TEXT:
        return caption
    return caption[:_MOST_ALT_TEXT].rsplit(" ", 1)[0][: _MOST_ALT_TEXT - 1] + "…"


def beside(sidecar: Document, strict: bool = False) -> dict[str, str]:
    try:
        return in_xmp(sidecar.read(), strict) if sidecar.size else {}
    except (ParseError, ValueError, LookupError) as error:
        raise InputError(
            f"{sidecar.path} is not valid XMP: {error}. Fix or remove that file."
        ) from None


def inside(photo: Document) -> dict[str, str]:
    stored, fields = stored_in(photo, [ExifTags.Base.ImageDescription]), {}
    with unless_damaged():
        fields = in_xmp(stored["xmp"])
    for name, (key, encoding) in _OLDER.items():
        with unless_damaged():
            data = stored[key].encode(encoding) if encoding else stored[key]
            if data := data.partition(b"\0")[0].strip():
                fields[name] = photo.decode(data, photo.path)
    return fields


def stored_in(photo: Document, exif_tags: Iterable[int] = ()) -> dict[object, Any]:
    """Return a photo's undamaged metadata, keyed by IPTC dataset, EXIF tag or Pillow's name."""
    stored: dict[Any, Any] = {}
    with unless_damaged(), photo.files.open(photo.path) as file:
        image = Image.open(file, formats=FORMATS)
        with unless_damaged():
            stored |= IptcImagePlugin.getiptcinfo(image) or {}
        # Skip EXIF above the pixel limit, because Pillow decodes a whole PNG to reach its EXIF.
        for tag in exif_tags if image.width * image.height <= MAX_PIXELS else ():
            with unless_damaged():
                stored[tag] = image.getexif()[tag]
        stored |= image.info
        stored["xmp"] = image.info["xmp"].rstrip(b"\0")
    return stored


def in_xmp(packet: bytes, strict: bool = False) -> dict[str, str]:
    fields = {}
    root = ElementTree.fromstring(packet)
    if strict and next(root.iter(f"{RDF}RDF"), None) is None:
        raise ValueError("it has no rdf:RDF")
    for about in (each for rdf in root.iter(f"{RDF}RDF") for each in rdf):
        for name, tag in XMP_FIELDS.items():
            languages = about.findall(f"{tag}/*/{RDF}li")
            languages.sort(key=lambda each: each.get(LANGUAGE) != "x-default")
            texts = [*(each.text for each in languages), about.findtext(tag), about.get(tag)]
            if text := next((each.strip() for each in texts if each and each.strip()), ""):
                fields[name] = text
    return fields
