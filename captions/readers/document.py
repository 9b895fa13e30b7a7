"""One annotation file, as text or as JSON."""

import json
import re
from collections.abc import Iterator
from functools import cached_property
from typing import Any

from captions import progress
from captions.errors import InputError
from captions.files import FileInfo, Files, suffix
from captions.limits import MAX_ANNOTATION_BYTES, MAX_JSON_DEPTH

# Western text has an accent here and there. Other code pages give long runs of such bytes,
# and a pair that is valid UTF-8 means a file of mixed encodings.
_NOT_WESTERN = re.compile(rb"[\x80-\xff]{4}|[\xc2\xc3][\x80-\xbf]|\xe2\x80|\A\xef\xbb\xbf")
_NOT_TEXT = (".zip", ".tar", ".gz", ".tgz", ".xlsx", ".xls", ".ods", ".parquet")
_VISIBLE = re.compile(r"[^\s\ufeff\x1a]")


class Document:
    """Reads and parses when first asked, so that readers can look at it in turn."""

    def __init__(
        self, info: FileInfo, files: Files, encoding: str | None = None, photo: str | None = None
    ) -> None:
        self.path = info.path
        self.photo = photo
        """The photo beside it with the same name, if there is one."""
        self._size, self._files, self._encoding = info.size, files, encoding

    @cached_property
    def text(self) -> str:
        """With `\\n` for every kind of line end."""
        if suffix(self.path) in _NOT_TEXT:
            raise InputError(f"{self.path} is not text. Unpack it, or export it as CSV.")
        if self._size > MAX_ANNOTATION_BYTES:
            limit = MAX_ANNOTATION_BYTES // 10**9
            raise InputError(f"{self.path} is larger than the limit of {limit} GB. Divide it.")
        try:
            text = self._decode(self._files.read(self.path))
        except OSError as error:
            raise InputError(f"{self.path} cannot be read: {error.strerror or error}.") from None
        if "\0" in text:
            line = text.count("\n", 0, text.index("\0")) + 1
            raise InputError(
                f"{self.path}, line {line}, holds a NUL character. Remove it or, if the file is "
                "in another encoding, set data.encoding."
            )
        return text.replace("\ufeff", "").replace("\r\n", "\n").replace("\r", "\n").rstrip("\x1a")

    @cached_property
    def is_json(self) -> bool:
        if self.photo or suffix(self.path) in (".csv", ".tsv"):
            return False
        if suffix(self.path) in (".json", ".jsonl", ".ndjson"):
            return True
        return re.match(r'\s*(\[\s*)?\{\s*"', self.text) is not None

    @cached_property
    def values(self) -> list[tuple[int, Any]]:
        """Each JSON value with its line: one for a JSON file, many for JSON Lines."""
        if not self.is_json:
            return []
        try:
            values = list(_json_values(self.text))
        except json.JSONDecodeError as error:
            place = f"line {error.lineno}, column {error.colno}"
            raise InputError(f"{self.path} is not valid JSON at {place}: {error.msg}.") from None
        except ValueError as error:
            raise InputError(f"{self.path} is not valid JSON: {error}.") from None
        except RecursionError:
            values = None
        if values is None or _too_deep([value for _, value in values]):
            raise InputError(f"{self.path} is nested past the limit of {MAX_JSON_DEPTH} levels.")
        del self.text  # hundreds of megabytes, for COCO
        return values

    @property
    def json(self) -> Any:
        """The file's one JSON value, or None."""
        return self.values[0][1] if len(self.values) == 1 else None

    def _decode(self, data: bytes) -> str:
        try:
            return data.decode(self._encoding or json.detect_encoding(data))
        except UnicodeDecodeError as error:
            line = data.count(b"\n", 0, error.start) + 1
            if self._encoding is None and not _NOT_WESTERN.search(data):
                text = data.decode("cp1252", "replace")
                if "\ufffd" not in text:
                    if not self.photo:
                        progress.warn(
                            f"{self.path} is not UTF-8, and is read as Windows-1252. "
                            "If that is wrong, set data.encoding."
                        )
                    return text
            raise InputError(
                f"{self.path}, line {line}, is not {self._encoding or 'UTF-8'} text. Save it as "
                "UTF-8, or set data.encoding to what it is, such as cp1251, gbk or shift_jis."
            ) from None


def _json_values(text: str) -> Iterator[tuple[int, Any]]:
    decoder = json.JSONDecoder(strict=False, object_hook=_without_tokens)
    start, end, line = 0, 0, 1
    while found := _VISIBLE.search(text, end):
        line += text.count("\n", start, found.start())
        start = found.start()
        value, end = decoder.raw_decode(text, start)
        yield line, value


def _without_tokens(value: dict[str, Any]) -> dict[str, Any]:
    """Karpathy's files repeat each caption as a list of words, which would treble the memory."""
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
