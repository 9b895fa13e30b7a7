"""This module decodes one annotation file as text or JSON, and defines the readers' errors."""

import base64
import hashlib
import json
import re
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any, NamedTuple

from charset_normalizer import from_bytes

from captions.errors import InputError, explaining
from captions.limits import MAX_ANNOTATION_BYTES, MAX_JSON_DEPTH
from captions.readers.resolver import Resolver
from captions.readers.suggestions import Option, as_options
from captions.settings import DataSettings
from captions.storage.files import FileInfo, Files, suffix

# charset_normalizer misreads short Western files if it may choose from every encoding.
_ENCODINGS = ["utf_8", "utf_16", "utf_32", "cp1252"]
_WITHOUT_A_MARK = ["utf_16_le", "utf_16_be"]  # without a BOM, tried only if the data has a NUL
_UTF_8_ACCENT = re.compile("[ÂÃ][\xa0-\xbf]|â€|\\Aï»¿")  # as Windows-1252 shows one
# How JPEG, PNG, WebP and GIF begin in base64. JSON may escape a slash or a line break.
_STARTS = (b"/9j/", b"_9j_", b"/9j\\/", b"iVBORw0KGg", b"UklGR", b"R0lGOD")
_BASE64 = re.compile(
    rb"""(?<![^\s,;|"'])(?<!=["'])(?<!=["\\]")"""  # a whole value, but not an HTML attribute's
    rb"(?:data:image\\?/\w+;base64,)?(\\?(?:%b)[\w+/=\\-]{40,}(?<!\\))"
    % b"|".join(map(re.escape, _STARTS))
)
_VISIBLE = re.compile(r"[^\s\ufeff\x1a]")


class Unclear(InputError):
    """The data cannot be read as configured, but one of the settings in `options` may help."""

    def __init__(self, message: str, options: Sequence[Option] = ()) -> None:
        super().__init__(message)
        self.options = options
        self.suggested_settings: Option = {}  # an option that `dataset.load` has found to work

    def __str__(self) -> str:
        advice = f" It can be read with {as_options(self.suggested_settings)}"
        return super().__str__() + (advice if self.suggested_settings else "")


class Unmapped(Unclear):
    """A file is valid, but showtell cannot tell where its photos or captions are."""


class NoCaptions(Unclear):
    """No file of the data holds captions in any known format."""


class Note(NamedTuple):
    """A warning that something in the data was repaired, guessed or left out, and where."""

    what: str
    place: str
    option: Option | None = None


class Document:
    """One annotation file, which is read and parsed on first use.

    If `needs_captions` is False, it lists photos to be captioned, and its rows go into the output.
    """

    def __init__(
        self,
        info: FileInfo,
        files: Files,
        settings: DataSettings,
        resolver: Resolver | None = None,
        needs_captions: bool = True,
    ) -> None:
        self.path, self.size, self.mtime = info.path, info.size, info.mtime
        self.files, self.settings = files, settings
        self._resolver, self.needs_captions = resolver, needs_captions
        self.base64: dict[str, tuple[str, bytes]] = {}
        """The file position and hash of each base64 photo, by the name that replaces it."""
        self.base64_texts: dict[str, str] = {}
        """The original text of each base64 photo, kept so that rows can be written back."""
        self.photo: str | None = None
        """The photo with the same folder and name as this file, which it describes, if any."""
        self.notes: list[Note] = []

    @classmethod
    def at(cls, path: str, files: Files, settings: DataSettings) -> "Document":
        if not (info := files.stat(path)):
            raise InputError(f"There is no file {path}.")
        return cls(info, files, settings)

    def is_photo(self, name: str) -> bool:
        if not self._resolver or (self.base64 and not self._resolver.real):
            return name in self.base64
        return name in self.base64 or self._resolver.knows(name)

    def read(self) -> bytes:
        if self.size > MAX_ANNOTATION_BYTES:
            limit = MAX_ANNOTATION_BYTES // 10**9
            raise InputError(f"{self.path} is larger than the limit of {limit} GB. Split the file.")
        with explaining(f"{self.path} cannot be read"):
            return self.files.read(self.path)

    @cached_property
    def text(self) -> str:
        data = self.read()
        if any(start in data for start in _STARTS):
            data = _BASE64.sub(self._name_for, data)
        return self.decode(data, self.path)

    def _name_for(self, photo: re.Match[bytes]) -> bytes:
        name, where = f"base64-{photo.start()}.jpg", f"{photo.start(1)}+{len(photo[1])}.base64"
        self.base64[name] = where, hashlib.sha1(photo[1], usedforsecurity=False).digest()
        if not self.needs_captions:
            self.base64_texts[name] = photo[0].decode().replace("\\/", "/").replace("\\n", "\n")
        return name.encode()

    def decode(self, data: bytes, place: str) -> str:
        """Decode bytes in the given or detected encoding, and turn every line ending into `\\n`."""
        given = self.settings.encoding
        offered = _ENCODINGS + _WITHOUT_A_MARK if b"\0" in data else _ENCODINGS
        found = None if given else from_bytes(data, cp_isolation=offered).best()
        encoding = given or (found.encoding if found else "UTF-8")
        try:
            text = data.decode(encoding)
            if not given and encoding == "cp1252" and _UTF_8_ACCENT.search(text):
                text = data.decode(encoding := "UTF-8")  # fails where the two are mixed
        except UnicodeDecodeError as error:
            line, guess = data.count(b"\n", 0, error.start) + 1, from_bytes(data).best()
            raise Unclear(
                f"{place}, line {line}, is not {encoding} text. Save it as UTF-8, "
                "or set data.encoding to its encoding, such as cp1251, gbk or shift_jis.",
                [{"encoding": guess.encoding}] if guess and guess.coherence else [],
            ) from None
        if not given and encoding == "cp1252":
            what = "Text that is not Unicode is read as Windows-1252, unless data.encoding is set"
            self.notes.append(Note(what, place))
        if "\0" in text:
            line = text.count("\n", 0, text.index("\0")) + 1
            raise InputError(
                f"{place}, line {line}, holds a NUL character. Remove it or, if the file is "
                "in another encoding, set data.encoding."
            )
        return text.replace("\ufeff", "").replace("\r\n", "\n").replace("\r", "\n").rstrip("\x1a")

    def is_json(self) -> bool:
        if suffix(self.path) in (".json", ".jsonl", ".ndjson", ".csv", ".tsv"):
            return "json" in suffix(self.path)
        return re.match(r'\s*(\[\s*)?\{\s*"', self.text) is not None

    def values(self) -> list[tuple[int, Any]]:
        """Return each top-level JSON value with its line number. JSON Lines has one per line."""
        text = self.text
        del self.text  # hundreds of megabytes, for COCO
        return parse_json(text, self.path)


def from_base64(text: bytes) -> bytes:
    text = text.replace(b"\\n", b"").translate(bytes.maketrans(b"-_", b"+/"), b"\\=")
    return base64.b64decode(text + b"=" * (-len(text) % 4))


def base64_in(value: str) -> bytes:
    """Return the base64 text if the whole value is a base64 photo, or else b""."""
    found = _BASE64.fullmatch(value.encode()) if len(value) > 40 else None
    return found[1] if found else b""


def parse_json(text: str, place: str) -> list[tuple[int, Any]]:
    try:
        values = list(_json_values(text))
    except json.JSONDecodeError as error:
        where = f"line {error.lineno}, column {error.colno}"
        raise InputError(f"{place} is not valid JSON at {where}: {error.msg}.") from None
    except ValueError as error:
        raise InputError(f"{place} is not valid JSON: {error}.") from None
    except RecursionError:
        values = None
    if values is None or _too_deep([value for _, value in values]):
        raise InputError(
            f"{place} is nested past the limit of {MAX_JSON_DEPTH} levels. Flatten the JSON."
        )
    return values


def _json_values(text: str) -> Iterator[tuple[int, Any]]:
    decoder = json.JSONDecoder(strict=False, object_hook=_without_tokens)
    start, end, line = 0, 0, 1
    while found := _VISIBLE.search(text, end):
        line += text.count("\n", start, found.start())
        start = found.start()
        value, end = decoder.raw_decode(text, start)
        yield line, value


def _without_tokens(value: dict[str, Any]) -> dict[str, Any]:
    """Remove each caption's `tokens` in Karpathy's files, since they would treble the memory."""
    if "raw" in value:
        value.pop("tokens", None)
    return value


def _too_deep(level: list[Any]) -> bool:
    for _ in range(MAX_JSON_DEPTH):
        level = [
            child
            for value in level
            if isinstance(value, dict | list)
            for child in (value.values() if isinstance(value, dict) else value)
            if type(child) in (dict, list)
        ]
    return bool(level)
