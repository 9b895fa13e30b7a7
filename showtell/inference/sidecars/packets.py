"""Create and edit the XML of an .xmp file, which holds metadata for the photo beside it."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from lxml import etree
from PIL import ExifTags

from captions.image_formats import unless_damaged
from captions.readers.containers.metadata import LANGUAGE, RDF, XMP_FIELDS, stored_in
from captions.readers.document import Document
from captions.readers.mappings.values import as_list

_DC, _XMP = "{http://purl.org/dc/elements/1.1/}", "{http://ns.adobe.com/xap/1.0/}"
_PHOTOSHOP = "{http://ns.adobe.com/photoshop/1.0/}"
_PREFIXES = {
    _DC: "dc",
    _XMP: "xmp",
    _PHOTOSHOP: "photoshop",
    "{http://ns.adobe.com/tiff/1.0/}": "tiff",
    "{http://iptc.org/std/Iptc4xmpCore/1.0/xmlns/}": "Iptc4xmpCore",
    "{urn:showtell:xmp:1/}": "showtell",
}
_EMPTY = (
    f'<x:xmpmeta xmlns:x="adobe:ns:meta/">\n <rdf:RDF xmlns:rdf="{RDF[1:-1]}">\n </rdf:RDF>\n'
    "</x:xmpmeta>"
).encode()
# Each entry is an XMP field, its kind of list, and the equivalent IPTC dataset and EXIF tag.
_OLDER = (
    (f"{_DC}title", "Alt", 5, None),
    (f"{_DC}subject", "Bag", 25, ExifTags.Base.XPKeywords),
    (f"{_DC}creator", "Seq", 80, ExifTags.Base.Artist),
    (f"{_DC}rights", "Alt", 116, ExifTags.Base.Copyright),
    (f"{_XMP}Rating", "", None, ExifTags.Base.Rating),
    (f"{_PHOTOSHOP}Headline", "", 105, None),
    (f"{_PHOTOSHOP}Credit", "", 110, None),
)
# Edits that an exported photo's pixels already have, and which a sidecar would apply again.
_NOT_COPIED = ("darktable.sf.net", "ns.adobe.com/camera-raw-settings", "ns.adobe.com/xmp/note")


def of_photo(photo: Document) -> bytes:
    """Return a new .xmp file's XML, with a copy of the metadata that is inside the photo."""
    root, stored = _parsed(_EMPTY), stored_in(photo, [tag for *_, tag in _OLDER if tag])
    with unless_damaged():
        root.replace(root[0], next(_parsed(stored["xmp"]).iter(f"{RDF}RDF")))
    rdf, names = root[0], _fields(root)
    for name in (name for name in names if any(each in name for each in _NOT_COPIED)):
        _remove(rdf, name)
    for name, kind, dataset, tag in _OLDER:
        older = stored.get((2, dataset)) or stored.get(tag, [])
        if name not in names and (texts := _texts(as_list(older), kind)):
            _add(rdf, name, kind, texts)
    return etree.tostring(root, encoding="utf-8")


def is_bare(sidecar: Path) -> bool:
    """Return whether an .xmp file holds only the metadata fields that showtell writes."""
    root = _parsed(sidecar.read_bytes() or _EMPTY)
    return not root.attrib and _fields(root) <= {*XMP_FIELDS.values(), f"{RDF}about"}


def changed(packet: bytes, changes: Mapping[str, str]) -> bytes:
    """Return XMP metadata with these fields changed. An empty value deletes a field."""
    root = _parsed(packet)
    rdf = next(root.iter(f"{RDF}RDF"))
    for name, text in changes.items():
        tag, kind = XMP_FIELDS[name], "" if name in ("ours", "source") else "Alt"
        items = rdf.findall(f"*/{tag}/*/{RDF}li")
        old = [each.text for each in items if each.get(LANGUAGE, "x-default") == "x-default"]
        _remove(rdf, tag)
        # Some programs repeat the default text under its language.
        translations = [each for each in items if each.text not in old]
        if text or translations:
            _add(rdf, tag, kind, [text] if text else []).extend(translations)
    return etree.tostring(root.getroottree(), encoding="utf-8") + b"\n"


def _texts(values: list[Any], kind: str) -> list[str]:
    texts = []
    for each in values:
        data = each if isinstance(each, bytes) else str(each).encode("latin-1", "replace")
        if kind == "Bag" and data.endswith(b"\0\0"):  # Windows' keywords
            texts += data.decode("utf-16-le", "replace").split(";")
            continue
        try:
            texts.append(data.decode())
        except UnicodeDecodeError:
            texts.append(data.decode("cp1252", "replace"))
    printable = ("".join(c if c >= " " else " " for c in text).strip() for text in texts)
    return list(filter(None, printable))[: None if kind in ("Bag", "Seq") else 1]


def _fields(root: Any) -> set[str]:
    abouts = root.findall(f".//{RDF}RDF/*")
    return {name for a in abouts for name in (*a.attrib, *(each.tag for each in a.iterfind("*")))}


def _remove(rdf: Any, tag: str) -> None:
    for about in rdf.iterfind("*"):
        about.attrib.pop(tag, None)
        for field in about.findall(tag):
            about.remove(field)


def _add(rdf: Any, tag: str, kind: str, texts: list[str]) -> Any:
    about = rdf.find(f"{RDF}Description")
    if about is None:
        about = etree.SubElement(rdf, f"{RDF}Description", {f"{RDF}about": ""})
    namespace = etree.QName(tag).namespace
    field = etree.SubElement(about, tag, nsmap={_PREFIXES[f"{{{namespace}}}"]: namespace})
    field.tail = "\n  "
    if not kind:
        field.text = texts[0]
        return field
    items = etree.SubElement(field, RDF + kind)
    for text in texts:
        language = {LANGUAGE: "x-default"} if kind == "Alt" else {}
        etree.SubElement(items, f"{RDF}li", language).text = text
    return items


def _parsed(packet: bytes) -> Any:
    return etree.fromstring(packet, etree.XMLParser(resolve_entities=False))
