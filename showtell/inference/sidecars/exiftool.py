"""Write metadata into a photo with ExifTool, which leaves its pixels and other fields alone."""

import os
import shutil
import subprocess
from collections.abc import Mapping
from pathlib import Path

from captions.errors import InputError
from captions.readers.containers import metadata
from captions.storage import atomic
from showtell.inference.sidecars.writer import document

_CONFIG = Path(__file__).with_name("exiftool.config")  # defines the fields of showtell's mark
_TAGS = {
    "description": "XMP-dc:Description-x-default",  # naming it keeps the other languages
    "tiff": "XMP-tiff:ImageDescription-x-default",
    "alt_text": "XMP-iptcCore:AltTextAccessibility-x-default",
    "ours": "XMP-showtell:Caption",
    "source": "XMP-showtell:Source",
    "iptc": "IPTC:Caption-Abstract",
    "exif": "IFD0:ImageDescription",
    "png": "PNG:Description",
}
_MOST_IPTC_BYTES = 2000
_IPTC_CHARSET, _UTF_8 = (1, 90), b"\x1b%G"


def require() -> str:
    if not (program := shutil.which("exiftool")):
        raise InputError(
            "--embed needs ExifTool, and there is no `exiftool` on the PATH. Install it with "
            "`apt install libimage-exiftool-perl` or `brew install exiftool`."
        )
    return program


def write(photo: Path, changes: Mapping[str, str]) -> None:
    """Write metadata fields into a photo's file with ExifTool. An empty value deletes a field."""
    if not os.access(photo, os.W_OK):
        raise InputError("the photo is read-only, so its caption cannot be embedded")
    command = [require(), "-config", str(_CONFIG), "-quiet"]
    if "iptc" in changes:
        if not _fits_iptc(photo, changes["iptc"]):
            changes = {**changes, "iptc": ""}  # so that it does not contradict the description
        # Adobe's programs prefer IPTC to XMP when this digest is out of date.
        command += ["-Photoshop:IPTCDigest-=old", "-Photoshop:IPTCDigest=new"]
    assignments = [f"-{_TAGS[name]}={text}".encode() for name, text in changes.items()]
    done = subprocess.run(
        [*command, *assignments, "-"], input=photo.read_bytes(), capture_output=True, check=False
    )
    if done.returncode:
        said = done.stderr.decode(errors="replace").strip().rpartition("\n")[2].removesuffix(" - -")
        raise InputError(f"ExifTool cannot embed its caption ({said}). Leave out --embed for it.")
    with atomic.staged(photo) as stage:
        shutil.copystat(photo, stage)  # with extended attributes, such as a file manager's tags
        stage.write_bytes(done.stdout)
        mark = metadata.inside(document(stage)).get("ours", "")
        if mark != changes.get("ours", mark):
            raise InputError("the photo's format cannot hold a caption. Leave out --embed for it.")


def _fits_iptc(photo: Path, text: str) -> bool:
    is_unicode = metadata.stored_in(document(photo)).get(_IPTC_CHARSET) == _UTF_8
    return (is_unicode or text.isascii()) and len(text.encode()) <= _MOST_IPTC_BYTES
