"""This module flattens nested rows, including chats and Label Studio tasks."""

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

from captions.readers.document import Document, Note
from captions.readers.mappings.columns import plain
from captions.readers.mappings.values import Rejected, as_list

_FLAGS = {
    **dict.fromkeys(("isrejected", "rejected"), "rejected"),
    **dict.fromkeys(("isprecanned", "precanned", "iscanned"), "canned"),
    **dict.fromkeys(("wascancelled", "cancelled"), "cancelled"),
    **dict.fromkeys(("status", "reviewstatus", "assignmentstatus"), ""),
}
_ROLES = ("from", "role", "speaker")
_ANSWERERS = ("gpt", "assistant", "model", "bot")
_IMG = re.compile(r"<img>([^<>]+)</img>")  # as Qwen-VL's prompts name the photo


def flattened(row: dict[str, Any], place: str, document: Document) -> dict[str, Any]:
    """Flatten a row: `{"a": [{"b": 1}, {"b": 2}]}` becomes `{"a": None, "a.b": [1, 2]}`."""
    if not any(isinstance(value, dict | list) for value in row.values()):
        return row
    flat: dict[str, Any] = {}
    for key, value in row.items():
        if not isinstance(value, dict | list):
            flat[key] = value
            continue
        flat.setdefault(key, None)
        for path, leaf, listed in _leaves(value, key, False, place, document):
            if listed and isinstance(flat.get(path), list):
                flat[path].append(leaf)
            else:
                flat[path] = [leaf] if listed else leaf
    return flat


def rejection(row: dict[str, Any]) -> Rejected | None:
    for key, flag in _flags(tuple(row)):
        value = str(row[key]).lower()
        if value in ("true", "1", "1.0", "yes") if flag else value == "rejected":
            return Rejected(f"the annotation is marked as {flag or value}")
    return None


def label_studio(task: dict[str, Any]) -> dict[str, Any]:
    """Turn a Label Studio task into a row with its annotators' captions, ignoring predictions."""
    annotations = task.get("annotations", task.get("completions"))
    if not (isinstance(task.get("data"), dict) and isinstance(annotations, list)):
        return task
    fields: dict[str, list[Any]] = {}
    annotations = [each for each in annotations if isinstance(each, dict)]
    for annotation in annotations:
        rejected = rejection(annotation)
        for result in as_list(annotation.get("result")):
            if isinstance(result, dict) and result.get("type", "textarea") == "textarea":
                value = result.get("value")
                texts = as_list(value.get("text")) if isinstance(value, dict) else []
                name = str(result.get("from_name", "caption"))
                fields.setdefault(name, []).extend(rejected or text for text in texts)
    only = next(iter(fields.values())) if len(fields) == 1 else []
    cancelled = [] if fields else list(filter(None, map(rejection, annotations)))
    return {**task["data"], "caption": only or cancelled, **fields}


@lru_cache(maxsize=256)
def _flags(keys: tuple[str, ...]) -> list[tuple[str, str]]:
    return [(key, _FLAGS[plain(key)]) for key in keys if plain(key) in _FLAGS]


def _leaves(
    value: Any, path: str, listed: bool, place: str, document: Document
) -> Iterator[tuple[str, Any, bool]]:
    """Yield each scalar in a nested value, with its key path and whether it is inside a list."""
    if isinstance(value, dict):
        yield path, None, False  # so that a setting can name it
        rejected = rejection(value)
        for key, child in value.items():
            for at, leaf, many in _leaves(child, f"{path}.{key}", listed, place, document):
                if leaf is not None or not listed:
                    yield at, rejected if rejected and isinstance(leaf, str) else leaf, many
    elif not isinstance(value, list):
        yield path, value, listed
    elif any(_role(turn) in _ANSWERERS for turn in value):
        yield from _chat(value, path, place, document)
    else:
        for child in value:
            for found in _leaves(child, path, True, place, document):
                if found[2]:
                    yield found


def _role(turn: Any) -> str:
    roles = (turn.get(key) for key in _ROLES) if isinstance(turn, dict) else ()
    return str(next(filter(None, roles), "")).lower()


def _chat(
    turns: list[Any], path: str, place: str, document: Document
) -> Iterator[tuple[str, Any, bool]]:
    """Yield a chat's photos, and its first answer as the caption. Later answers are ignored."""
    answers = []
    for turn in (each for each in turns if isinstance(each, dict)):
        texts = []
        for part in as_list(turn.get("value") or turn.get("content") or turn.get("text")):
            part = part if isinstance(part, dict) else {"text": part}
            texts.append(str(part.get("text") or ""))
            photo = part.get("image") or part.get("image_url") or part.get("url")
            photo = photo.get("url") if isinstance(photo, dict) else photo
            for name in [photo] if photo else _IMG.findall(texts[-1]):
                yield f"{path}.image", name, True
        if _role(turn) in _ANSWERERS:
            answers.append(" ".join(texts))
    if len(answers) > 1:
        document.notes.append(Note("Only a chat's first answer is read as a caption", place))
    yield f"{path}.answer", answers[0], False
