"""A caption in an XMP sidecar, as its description and IPTC's alt text. The rest of it stays."""

import re
from typing import Any

from lxml import etree

from captions.readers.containers.metadata import FIELDS, LANGUAGE, RDF

_PREFIXES = {
    "description": "dc",
    "alt_text": "Iptc4xmpCore",
    "ours": "showtell",
    "source": "showtell",
}
_EMPTY = (
    f'<x:xmpmeta xmlns:x="adobe:ns:meta/">\n <rdf:RDF xmlns:rdf="{RDF[1:-1]}">\n </rdf:RDF>\n'
    "</x:xmpmeta>"
).encode()
_NOT_IN_XML = re.compile("[\0-\b\v\f\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


def with_caption(packet: bytes | None, caption: str, source: str) -> bytes:
    """An empty caption takes the one that is there away. Its other languages stay."""
    root = etree.fromstring(packet or _EMPTY, etree.XMLParser(resolve_entities=False))
    rdf = next(root.iter(f"{RDF}RDF"))
    caption = _NOT_IN_XML.sub(" ", caption)
    for name in ("description", "alt_text"):
        _set_default(rdf, name, caption)
    for name, text in (("ours", caption), ("source", source)):
        for old in _elements(rdf, name):
            old.getparent().remove(old)
        if caption:
            _add(rdf, name).text = text
    return etree.tostring(root.getroottree(), encoding="utf-8") + b"\n"


def _set_default(rdf: Any, name: str, text: str) -> None:
    field = next(iter(_elements(rdf, name)), None)
    field = _add(rdf, name) if field is None else field
    if not len(field):
        field.text = None
        etree.SubElement(field, f"{RDF}Alt")
    items = field.findall(f"*/{RDF}li")
    old = [each.text for each in items if each.get(LANGUAGE, "x-default") == "x-default"]
    for copy in (each for each in items if each.text in old):  # tools repeat it under its language
        copy.getparent().remove(copy)
    if text:
        item = etree.SubElement(field[0], f"{RDF}li", {LANGUAGE: "x-default"})
        item.text = text
        field[0].insert(0, item)
    elif not len(field[0]):
        field.getparent().remove(field)


def _elements(rdf: Any, name: str) -> list[Any]:
    """A value may also be written as an attribute, which is dropped."""
    for about in rdf.iterfind("*"):
        about.attrib.pop(FIELDS[name], None)
    return rdf.findall(f"*/{FIELDS[name]}")


def _add(rdf: Any, name: str) -> Any:
    about = rdf.find(f"{RDF}Description")
    if about is None:
        about = etree.SubElement(rdf, f"{RDF}Description", {f"{RDF}about": ""})
    namespace = etree.QName(FIELDS[name]).namespace
    field = etree.SubElement(about, FIELDS[name], nsmap={_PREFIXES[name]: namespace})
    field.tail = "\n  "
    return field
