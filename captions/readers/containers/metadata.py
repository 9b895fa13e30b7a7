"""The caption that a photo tool keeps in a photo's XMP, IPTC or EXIF, or in an XMP sidecar."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import chain
from typing import Any
from xml.etree.ElementTree import ParseError

from defusedxml import ElementTree
from PIL import ExifTags, Image, IptcImagePlugin

from captions.errors import InputError, ShowtellError
from captions.image_formats import FORMATS
from captions.limits import MAX_PIXELS
from captions.readers.document import Document, Note
from captions.readers.mappings.columns import PAIR, pick
from captions.readers.mappings.table import Table
from captions.readers.mappings.values import Rejected

RDF = "{http://www.w3.org/1999/02/22-rdf-syntax-ns#}"
LANGUAGE = "{http://www.w3.org/XML/1998/namespace}lang"
_XMP = {
    "description": "{http://purl.org/dc/elements/1.1/}description",
    "alt_text": "{http://iptc.org/std/Iptc4xmpCore/1.0/xmlns/}AltTextAccessibility",
    "title": "{http://purl.org/dc/elements/1.1/}title",
}
# What `caption --format xmp` wrote, and whether that was a model's or a person's.
FIELDS = _XMP | {"ours": "{urn:showtell:xmp:1/}Caption", "source": "{urn:showtell:xmp:1/}Source"}
_OURS = Rejected("showtell wrote its description, which is no person's own caption")
_IPTC_CAPTION = (2, 120)
# What cameras write there by themselves.
_BY_CAMERA = re.compile(
    r"<?(\w+ )?(digital (still )?camera|dsc)>?|dcim[/\\].*|default|exif_jpeg\w*|\S+\.jpe?g", re.I
)


def read(photo: Document, sidecar: Document | None) -> Table | None:
    """None if it has no caption. A sidecar is newer than the photo, so it comes first."""
    document, wanted = sidecar or photo, photo.settings.caption_column
    if wanted and not (wanted := pick(list(_XMP), wanted)):
        raise InputError(f"In photos' metadata, data.caption_column is one of {', '.join(_XMP)}.")
    names = [wanted] if wanted else ["description", "alt_text"]
    fields = by_others(in_sidecar(sidecar) if sidecar else {}, photo, names)
    if "ours" in fields and not fields.keys() & names:
        return Table("metadata", PAIR, [(document.path, {"caption": _OURS})])
    texts = list(dict.fromkeys(fields[name] for name in names if name in fields))
    if len(texts) > 1:
        what = "Of a description and an alt text, the first is read; data.caption_column can choose"
        document.notes.append(Note(what, document.path, {"caption_column": "alt_text"}))
    return Table("metadata", PAIR, [(document.path, {"caption": texts[0]})]) if texts else None


def in_sidecar(sidecar: Document, strict: bool = False) -> dict[str, str]:
    try:
        return _xmp(sidecar.read(), strict)
    except (ParseError, ValueError, LookupError) as error:
        raise InputError(f"{sidecar.path} is not valid XMP: {error}.") from None


def by_others(
    beside: dict[str, str], photo: Document, names: Sequence[str] = ("description", "alt_text")
) -> dict[str, str]:
    """The sidecar's fields or else the photo's, less those that still say what showtell wrote."""
    ours = {name: text for name, text in beside.items() if name == "ours"}
    for read_fields in (lambda: beside, lambda: ours | _inside(photo)):
        found = read_fields()
        written = (found.get("ours"), ours.get("ours"))
        fields = {
            name: text for name, text in found.items() if name == "ours" or text not in written
        }
        if fields.keys() & names:
            break
    return fields


def _inside(photo: Document) -> dict[str, str]:
    """Damage to one of the three standards leaves the others to be read."""
    xmp: dict[str, str] = {}
    older: list[Any] = []
    with _unless_damaged(), photo.files.open(photo.path) as file:
        image = Image.open(file, formats=FORMATS)
        with _unless_damaged():
            older.append((IptcImagePlugin.getiptcinfo(image) or {})[_IPTC_CAPTION])
        if image.width * image.height <= MAX_PIXELS:  # a PNG is decoded to reach its end
            with _unless_damaged():  # Pillow takes its bytes for Latin-1
                older.append(image.getexif()[ExifTags.Base.ImageDescription].encode("latin-1"))
        with _unless_damaged():
            older.append(image.info["Description"].encode())  # PNG's own
        xmp = _xmp(image.info["xmp"].rstrip(b"\0"))
    written = (each.partition(b"\0")[0].strip() for each in older if isinstance(each, bytes))
    texts = (photo.decode(each, photo.path) for each in written)
    for text in filter(None, chain([xmp.pop("description", "")], texts)):
        if not _BY_CAMERA.fullmatch(text):
            return xmp | {"description": text}
    return xmp


@contextmanager
def _unless_damaged() -> Iterator[None]:
    """Its photo is then listed as having no caption."""
    try:
        yield
    except (MemoryError, ShowtellError):  # such as a bucket's outage
        raise
    except Exception:  # Pillow's parsers raise many kinds
        return


def _xmp(packet: bytes, strict: bool = False) -> dict[str, str]:
    fields = {}
    root = ElementTree.fromstring(packet)
    if strict and next(root.iter(f"{RDF}RDF"), None) is None:
        raise ValueError("it has no rdf:RDF")
    for about in (each for rdf in root.iter(f"{RDF}RDF") for each in rdf):
        for name, tag in FIELDS.items():
            languages = about.findall(f"{tag}/*/{RDF}li")
            languages.sort(key=lambda each: each.get(LANGUAGE) != "x-default")
            texts = [*(each.text for each in languages), about.findtext(tag), about.get(tag)]
            if text := next((each.strip() for each in texts if each and each.strip()), ""):
                fields[name] = text
    return fields
