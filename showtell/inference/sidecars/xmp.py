"""Implement `--format xmp`: save captions as metadata in an .xmp file or in the photo itself."""

import re
from pathlib import Path
from typing import NamedTuple

from captions.readers.containers import metadata
from captions.readers.containers.metadata import DUPLICATES, Described, Fields
from captions.readers.containers.texts import sidecar_names
from captions.records import PERSON
from captions.storage import atomic
from showtell.inference.sidecars import exiftool, packets
from showtell.inference.sidecars.writer import Writer, document, existing, outcome, real
from trainer.request import Row

_NOT_IN_XML = re.compile("[\0-\x1f\ud800-\udfff\ufffe\uffff]")


class _Photo(NamedTuple):
    sidecars: dict[Path, Fields]
    inside: Fields
    described: Described
    is_free: bool  # whether showtell may write more than the fields that hold its own text


class Xmp(Writer):
    WROTE = "Wrote {:,} .xmp files."

    def _paths(self, photo: str) -> list[Path]:
        found = self._read(photo)
        return self._targets(photo, found) if self._may_change(photo, found) else []

    def _update(self, row: Row, captions: list[Row]) -> str:
        photo, found = row["file"], self._read(row["file"])
        if not self._may_change(photo, found):
            return "theirs"
        caption, source = (captions[0]["caption"], captions[0]["source"]) if captions else ("", "")
        if found.described.is_emptied and not self._overwrite:
            caption = ""  # the person who deleted it would not want it as alt text either
        caption, targets = _NOT_IN_XML.sub(" ", caption).strip(), self._targets(photo, found)
        changed = [_write(path, photo, found, caption, source) for path in targets]
        if real(photo) not in targets and found.inside.get("ours", caption) != caption:
            self.counts["outdated inside"] += 1
        return outcome(bool(caption), any(changed)) if found.is_free or any(changed) else "theirs"

    def _read(self, photo: str) -> _Photo:
        paths = [path for name in sidecar_names(photo, ".xmp") for path in existing(name)]
        sidecars: dict[Path, Fields] = {
            path: metadata.beside(document(path), strict=True) for path in paths
        }
        inside = metadata.inside(document(photo))
        described = Described([*sidecars.values(), inside])
        is_free = self._overwrite or not (described.by_people() or described.is_emptied)
        return _Photo(sidecars, inside, described, is_free)

    def _may_change(self, photo: str, found: _Photo) -> bool:
        sources = {each.get("source") for each in found.described.files if "ours" in each}
        if PERSON in sources and not self._has_verdict(photo):
            return self._overwrite  # a model's caption never replaces a reviewer's
        return found.is_free or bool(sources)

    def _targets(self, photo: str, found: _Photo) -> list[Path]:
        """Return the photo's main .xmp file, and any other that holds a caption by showtell."""
        first = next(iter(found.sidecars), None)
        if first is None or packets.is_bare(first):  # darktable does not read release 0.3's a.xmp
            name = sidecar_names(photo, ".xmp")[0]
            [first] = existing(name) or [real(name)]
        ours = [path for path, fields in found.sidecars.items() if "ours" in fields]
        return list(dict.fromkeys([first, *ours]))


class InsidePhoto(Xmp):
    WROTE = "Wrote into {:,} of the photos."

    def _targets(self, photo: str, found: _Photo) -> list[Path]:
        """Return the photo and its existing .xmp files, which photo programs read first."""
        exiftool.require()
        return [real(photo), *found.sidecars]


def _write(path: Path, photo: str, found: _Photo, caption: str, source: str) -> bool:
    """Write the caption to `path`, an .xmp file or the photo itself. Return whether it changed."""
    if path == real(photo):
        if changes := _changes(found.inside, found, caption, source, is_inside=True):
            exiftool.write(path, changes)
        return bool(changes)
    is_new = path not in found.sidecars or not path.stat().st_size
    if is_new and not (caption and found.is_free):
        return False
    packet = packets.of_photo(document(photo)) if is_new else path.read_bytes()
    if (changes := _changes(metadata.in_xmp(packet), found, caption, source)) or is_new:
        atomic.write_bytes(path, packets.changed(packet, changes))
    return bool(changes) or is_new


def _changes(
    fields: Fields, photo: _Photo, caption: str, source: str, is_inside: bool = False
) -> dict[str, str]:
    """Return the metadata `fields` that must change to hold `caption`. "" deletes a field."""
    fills = bool(caption) and photo.is_free

    def is_writable(name: str) -> bool:
        return fills or (name in fields and photo.described.is_ours(fields[name]))

    texts = {"description": caption, "alt_text": metadata.as_alt_text(caption)}
    new = {name: text for name, text in texts.items() if is_writable(name)}
    duplicates = [name for name in DUPLICATES if name in fields]
    if "exif" in photo.inside and not is_inside:  # Immich would show that before the description
        duplicates.append("tiff")
    description = new.get("description", fields.get("description", ""))
    new |= {name: description for name in duplicates if is_writable(name)}
    # A mark without a description records that a person deleted it, so that mark stays.
    if fills or (new and "description" in fields):
        new |= {"ours": caption, "source": source if caption else ""}
    return {name: text for name, text in new.items() if text != fields.get(name, "")}
