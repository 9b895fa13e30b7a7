"""This module detects the photo, caption, split and id columns, also nested ones (`de.caption`)."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from captions.readers.document import Document, Note, Unmapped
from captions.readers.mappings import cells, marks
from captions.readers.mappings.values import Embedded, as_list
from captions.readers.source import examples
from captions.settings import DataSettings

# These are the usual column names, likeliest first, without case, spaces or punctuation.
_IDS = ("imageid", "photoid", "imgid", "cocoid")
_PHOTOS = (
    "sourcefile",  # ExifTool's, whose FileName lacks the folder
    *("filename", "imagepath", "imgpath", "photopath", "imagefile", "imagefilename", "imagename"),
    *("imgname", "photoname", "photofile", "image", "img", "photo", "picture", "filepath", "file"),
    *("imagesrc", "productimageurl"),  # Shopify's, beside which a variant may name its own photo
    *("path", "images", "photos", "imageurl", "url", "sourceurl", *_IDS),
)
_KEYS = ("key", "imagekey", "id", "name", "sku", "uid", "uuid")  # used if they match photos
_CAPTIONS = (
    *("caption", "captions", "captiontext", "imagecaption", "text", "sentence", "sentences"),
    *("description", "descriptions", "desc", "captionabstract", "imagedescription", "alttext"),
    *("alt", "alttextaccessibility", "comment", "raw", "prompt"),
)
_ANSWERS = ("response", "answer", "assistant", "completion", "output", "txt", "texts")
_SPLITS = ("split", "datasplit", "splitname", "subset", "partition", "set")
_COUNTERS = ("commentnumber", "captionnumber", "captionid")
_CREDIT = re.compile(
    r"©|\(c\)|(credits?|courtesy|copyright)\b|(photo|foto|image|picture|source)s?"
    r"( by\b| credit| courtesy| ?[:©])",
    re.IGNORECASE,
)

Sample = Sequence[dict[str, Any]]


class Columns(NamedTuple):
    photos: tuple[str, ...]
    captions: tuple[str, ...]
    split: str | None
    id: str | None
    used: frozenset[str]
    """The columns that have a role, such as photo or caption. Others are kept as extra values."""
    usual: bool = True
    """True if the columns were recognised by well-known names, rather than guessed."""
    name: str | None = None
    """The column that gives a photo's file name, if the photo's bytes are inside the table."""
    marks: Mapping[str, str] = {}
    """Maps each caption column that showtell added to the column that says who wrote it."""


PAIR = Columns(("photo",), ("caption",), None, None, frozenset({"photo", "caption"}))


@lru_cache(maxsize=4096)
def plain(name: str) -> str:
    return re.sub(r"[\W_]", "", name.lower())


def is_header(names: Sequence[str], document: Document) -> bool:
    settings = document.settings
    if not pick(names, settings.photo_column, _PHOTOS):
        return False
    captions = _numbered(names, settings.caption_column, _CAPTIONS + _ANSWERS)
    return bool(captions) or not document.needs_captions


def pick(names: Sequence[str], chosen: str | None, usual: Sequence[str] = ()) -> str | None:
    if chosen in names:
        return chosen
    spelt = {plain(name): name for name in reversed(names)}
    return next((spelt[n] for n in ([plain(chosen)] if chosen else usual) if n in spelt), None)


def find_columns(
    names: Sequence[str], sample: Sample, document: Document, nested: Sequence[str] = ()
) -> Columns:
    """Detect which of a table's columns hold the photo, captions, split and id.

    `names` are the top-level columns, and `nested` are paths below them, such as `de.caption`.
    """
    settings, every = document.settings, [*names, *nested]
    values = {
        name: [v for row in sample for v in as_list(row.get(name)) if v not in (None, "")]
        for name in every
    }
    inside = [n for n in every if any(isinstance(v, Embedded) for v in values[n])]
    photos = (document.path,) if document.photo else _photos(names, values, inside, document)
    others = [name for name in every if name not in (*photos, *inside)]
    needs_captions, ours = document.needs_captions, marks.our_columns(values)
    if ours and needs_captions and not settings.caption_column:
        own = [n for n in others if n not in ours and not marks.FURTHER.fullmatch(n)]
        captions = _own_captions(names, {n: values[n] for n in own if values[n]}, ours, document)
    else:
        captions = _captions([name for name in names if name in others], others, settings)
        if needs_captions and not settings.caption_column and _are_alike(captions):
            captions = _by_contents(captions, {n: values[n] for n in others}, len(sample), document)
    split = pick(every, settings.split_column, _SPLITS)
    identity = pick(others if not settings.id_column else every, settings.id_column, _IDS)
    name = None
    if set(photos) & set(inside) or document.base64:
        identity = identity or _by_leaf(others, _IDS)
        name = _by_leaf(others, [n for n in (*_PHOTOS, "key") if "url" not in n and n not in _IDS])
    for role, found, wanted in (
        ("photo", len(photos) == 1 or _are_alike(photos), True),
        ("caption", _are_alike(captions), needs_captions),
        ("split", split, settings.split_column),
        ("id", identity, settings.id_column),
    ):
        if wanted and not found:
            likely = {
                "photo": photos or [n for n in every if _fit(values[n], document)],
                "caption": captions or cells.wordiest({name: values[name] for name in others}),
            }.get(role, ())
            several = {"photo": photos, "caption": captions}.get(role)
            raise Unmapped(
                f"{document.path} has {'more than one' if several else 'no'} {role} column among "
                f"{examples(map(repr, several or every), 12)}. Name it with data.{role}_column.",
                [{f"{role}_column": name} for name in likely],
            )
    used = {*photos, *captions, split, identity, name, *nested}
    used |= {name for name in names if plain(name) in _COUNTERS}
    labels = {name for name in every if plain(name) == plain(settings.group_by or "")}
    usual = bool(inside) or (is_header(names, document) and not document.photo)
    not_labels = frozenset(filter(None, used - labels))
    return Columns(photos, captions, split, identity, not_labels, usual, name, ours)


def _photos(
    names: Sequence[str], values: dict[str, list[Any]], inside: list[str], document: Document
) -> tuple[str, ...]:
    """Return the columns that give a row's photos. `inside` lists columns of photo bytes."""
    every = list(values)
    if chosen := document.settings.photo_column:
        name = pick(every, chosen)
        every = [each for each in every if name and _is_within(each, name)]
        inside, names = [each for each in inside if each in every], []
        if name and (values[name] or len(every) == 1):
            return (name,)
    if inside:
        usual = [name for name in inside if plain(re.split("[./]", name)[0]) in ("image", "jpg")]
        return tuple(usual[:1] or inside)
    usual = [name for n in _PHOTOS if (name := pick(names, None, [n]))]
    usual += [name for n in _PHOTOS for name in every if _leaf(name) == n and name not in usual]
    named = [name for name in usual if _leaf(name) not in _IDS]
    files = [n for n in every if any(map(cells.is_file_name, values[n]))]
    fit = [n for n in {*usual, *files} if _fit(values[n], document)]
    partial = [n for n in files if n not in fit and _found(values[n], document)]
    ids = [name for name in usual if name not in named and name in fit]
    keys = [name for n in _KEYS for name in every if _leaf(name) == n and (usual or not files)]
    # An id may name the downloaded copy of a URL, but must not replace a missing file's name.
    if partial or any(n in files and "://" not in str(values[n][0]) for n in named):
        ids, keys = [], []
    return tuple(
        [name for name in named if name in fit][:1]
        or [name for name in named if name in partial][:1]
        or ids[:1]
        or [name for name in files if name in fit]
        or [name for name in keys if _fit(values[name], document)][:1]
        or partial
        or [name for name in usual if values[name]][:1]
        or usual[:1]
    )


def _own_captions(
    names: Sequence[str], own: Mapping[str, list[Any]], ours: Mapping[str, str], document: Document
) -> tuple[str, ...]:
    """Choose the caption column, preferring the user's `own` to those showtell added (`ours`)."""
    found = _captions([name for name in names if name in own], list(own), document.settings)
    found = found or tuple(name for name in own if "alttext" in plain(name))
    if found:
        what = f"Captions are read from {found[0]!r}, because showtell wrote {next(iter(ours))!r}"
        document.notes.append(Note(f"{what}. To choose, set data.caption_column", document.path))
    return found or tuple(ours)[:1]


def _captions(names: list[str], every: list[str], settings: DataSettings) -> tuple[str, ...]:
    """Find the caption columns by name, among top-level `names` or else nested columns too."""
    chosen = settings.caption_column
    if not chosen and "alt_text" in names and "description.rendered" in every:
        return ("alt_text",)  # WordPress, whose description is the HTML of an attachment's page
    ranked = (*_CAPTIONS[:-1], *_ANSWERS, "prompt")  # beside an answer, a prompt is the question
    found = _numbered(every if chosen else names, chosen, ranked[:-1])
    if not found and not chosen:
        best = _by_leaf(every, ranked)
        found = [name for name in every if best and _leaf(name) == _leaf(best)]
        if not found or _leaf(found[0]) == "prompt":
            found = [name for name in names if re.search("captions?(str)?$", plain(name))] or found
    inner = [name for name in every if name not in found and _is_within(name, *found)]
    if best := _by_leaf(inner, ("raw", *ranked, "value")):
        inner = [name for name in inner if _leaf(name) == _leaf(best)]
    return (*found, *inner)


def _by_contents(
    named: tuple[str, ...], values: dict[str, list[Any]], rows: int, document: Document
) -> tuple[str, ...]:
    """Return the `named` caption columns or, if they are empty or boilerplate, a likelier one."""
    texts = {n: [v.strip() for v in values[n] if isinstance(v, str) and v.strip()] for n in values}
    ours = [text for name in named for text in texts[name]]
    rivals = [
        name
        for name in cells.wordiest(texts)
        if not (
            _is_within(name, *named) or set(texts[name]) <= set(ours) or _is_filler(texts[name])
        )
        and 2 * sum(map(cells.is_wordy, texts[name])) >= rows
    ]
    usual = {*_CAPTIONS, *_ANSWERS} - {"prompt"}
    alike = [
        n for n in rivals if _leaf(n) in usual or re.search("caption|descript|alttext", plain(n))
    ]
    alike.sort(key=lambda name: _leaf(name) == "comment")
    is_poor = _is_filler(ours) or not any(values[name] for name in named)
    if is_poor and alike and _leaf(alike[0]) != "comment":
        what = f"Captions are read from {alike[0]!r}, as {named[0]!r} is empty or boilerplate"
        document.notes.append(Note(f"{what}. To choose, set data.caption_column", document.path))
        return (alike[0],)
    # Do not suggest a title column if the chosen column has a caption's name and good contents.
    if other := alike or (rivals if rows > 2 and (is_poor or _leaf(named[0]) == "comment") else []):
        what = f"Captions are read from {named[0]!r}, but {other[0]!r} could hold them too"
        document.notes.append(Note(what, document.path, {"caption_column": other[0]}))
    elif len(set(ours)) == 1 and len(ours) > 5:
        what = f"Captions are read from {named[0]!r}, though it repeats one text"
        document.notes.append(Note(what, document.path))
    return named


def _is_filler(texts: list[str]) -> bool:
    counts = Counter("©" if _CREDIT.match(text) else text for text in texts)
    return any(2 * n > len(texts) and (n > 2 or text == "©") for text, n in counts.items())


def _numbered(names: Sequence[str], chosen: str | None, usual: Sequence[str]) -> list[str]:
    """Return the `chosen` column, or else those with a `usual` name: `caption_1`, `caption_2`..."""
    if chosen:
        return list(filter(None, [pick(names, chosen)]))
    unnumbered = {name: plain(name).rstrip("0123456789") for name in names}
    best = next((name for name in usual if name in unnumbered.values()), None)
    return [name for name in names if unnumbered[name] == best]


def _are_alike(names: Sequence[str]) -> bool:
    ends = [n for n in names if not any(other != n and _is_within(other, n) for other in names)]
    return len({re.sub(r"\d", "", plain(name)) for name in ends}) == 1


def _fit(values: list[Any], document: Document) -> bool:
    return 2 * _found(values, document) >= len(values) > 0


def _found(values: list[Any], document: Document) -> int:
    names = (name for value in values for name in cells.photo_names(str(value)))
    return sum(map(document.is_photo, names))


def _is_within(name: str, *outer: str) -> bool:
    return any(name == each or name.startswith(f"{each}.") for each in outer)


def _leaf(name: str) -> str:
    return plain(re.split("[./:]", name)[-1])


def _by_leaf(names: Iterable[str], usual: Sequence[str]) -> str | None:
    leaves = {_leaf(name): name for name in reversed(list(names))}
    return next((leaves[name] for name in usual if name in leaves), None)
