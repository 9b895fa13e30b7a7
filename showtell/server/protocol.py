"""Parse and answer TensorFlow Serving's REST requests for the `serving_default` signature.

TensorFlow Serving accepts every request that this module accepts, but not always the reverse.
"""

import base64
import json
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from captions.errors import InputError
from showtell.inference.items import Item
from trainer.captioners.captioner import OUTPUTS
from trainer.request import Row
from trainer.stored.card import ModelCard

SIGNATURE = "serving_default"
MAX_PHOTOS = 1000

_MAGIC = (b"\xff\xd8\xff", b"\x89PNG\r\n\x1a\n")
_NONE = {"confidence": -1.0, "reason": ""}  # a tensor cannot hold null


def signature(card: ModelCard) -> dict[str, Any]:
    """Describe the model's inputs and outputs, as TensorFlow Serving's metadata route does."""

    def column(name: str, *sizes: int) -> dict[str, Any]:
        dtype = "DT_FLOAT" if name in ("log_prob", "confidence") else "DT_STRING"
        shape = {"dim": [{"size": str(n), "name": ""} for n in (-1, *sizes)], "unknown_rank": False}
        return {"dtype": dtype, "tensor_shape": shape, "name": name}

    outputs = OUTPUTS[:2] if card.format_version == 1 else OUTPUTS
    context = {"context": column("context", len(card.context))} if card.context else {}
    return {
        "inputs": {"image": column("image")} | context,
        "outputs": {name: column(name) for name in outputs},
        "method_name": "tensorflow/serving/predict",
    }


def decoded(body: bytes, most_values: int, need: str) -> Any:
    # Parsing millions of values would block every other thread, and take a gigabyte.
    if sum(map(body.count, (b"[", b"{", b","))) > most_values:
        raise InputError(f"JSON Parse error: it has more values than {need}.")
    try:
        return json.loads(body.decode())
    except (ValueError, RecursionError) as error:
        raise InputError(f"JSON Parse error: {error}") from None


def parse(
    body: bytes, columns: Sequence[str], strict: bool
) -> tuple[list[tuple[bytes, dict[str, Any]]], bool]:
    """Return a request's photos with their column values, and whether it is in row format.

    With `strict`, the values must be a list in the order of `columns`, as TensorFlow Serving
    requires. Otherwise they may also be an object, and may stand beside `b64`.
    """
    request = decoded(body, 10 * (1 + len(columns)) * MAX_PHOTOS, f"{MAX_PHOTOS:,} photos need")
    if not isinstance(request, dict) or ("instances" in request) == ("inputs" in request):
        raise InputError("The request must be an object with either 'instances' or 'inputs'.")
    if request.get("signature_name", "") not in ("", SIGNATURE):
        raise InputError(f"This server answers only the signature {SIGNATURE}.")
    if "context" in request:
        raise InputError("'context' belongs in each of 'instances', or in 'inputs'.")
    in_rows = "instances" in request
    values, contexts = (request["instances"], None) if in_rows else _parts(request["inputs"])
    if not isinstance(values, list) or not 1 <= len(values) <= MAX_PHOTOS:
        raise InputError(f"'image' must be a list of 1 to {MAX_PHOTOS:,} photos.")
    if in_rows and (not strict or all(map(_is_named, values))):  # all or none, never a mix
        values, contexts = map(list, zip(*map(_parts, values), strict=True))
    contexts = [None] * len(values) if contexts is None else contexts
    if not isinstance(contexts, list) or len(contexts) != len(values):
        raise InputError("'context' must be a list with an item for each photo.")
    if strict and any(isinstance(value, dict) and "context" in value for value in values):
        raise InputError(_how_to_give(columns))
    return [
        (_photo(value, number), _context(context, columns, strict))
        for number, (value, context) in enumerate(zip(values, contexts, strict=True))
    ], in_rows


def checked(item: Item) -> Item:
    """Return the photo, marked as failed unless it is JPEG or PNG, as in TensorFlow Serving."""
    if isinstance(item.held, bytes) and item.held.startswith(_MAGIC):
        return item
    return replace(item, problem="it is neither JPEG nor PNG. Convert it first.")


def answer(rows: list[Row], in_rows: bool, described: dict[str, Any]) -> dict[str, Any]:
    """Build the `predict` response in row or column format, with the outputs in `described`."""
    for number, row in enumerate(rows):
        if "error" in row:
            raise InputError(f"Photo {number}: {row['error']}")
    names = [name for name in OUTPUTS if name in described["outputs"]]
    rows = [{n: _NONE[n] if row.get(n) is None else row[n] for n in names} for row in rows]
    if in_rows:
        return {"predictions": rows}
    return {"outputs": {name: [row[name] for row in rows] for name in names}}


def status(version: int) -> dict[str, Any]:
    fine = {"error_code": "OK", "error_message": ""}
    entry = {"version": str(version), "state": "AVAILABLE", "status": fine}
    return {"model_version_status": [entry]}


def metadata(name: str, version: int, card: ModelCard) -> dict[str, Any]:
    return {
        "model_spec": {"name": name, "signature_name": "", "version": str(version)},
        "metadata": {"signature_def": {"signature_def": {SIGNATURE: signature(card)}}},
    }


def _is_named(value: Any) -> bool:
    return isinstance(value, dict) and value.keys() - {"context"} == {"image"}


def _parts(value: Any) -> tuple[Any, Any]:
    if not isinstance(value, dict):
        return value, None
    rest = {name: each for name, each in value.items() if name != "context"}
    return value["image"] if _is_named(value) else rest, value.get("context")


def _context(given: Any, columns: Sequence[str], strict: bool) -> dict[str, Any]:
    is_row = isinstance(given, list) and all(isinstance(value, str) for value in given)
    if is_row and columns and len(given) == len(columns):
        return dict(zip(columns, given, strict=True))
    if given is None and not (strict and columns):
        return {}
    if strict or not isinstance(given, dict):
        raise InputError(_how_to_give(columns))
    return given


def _how_to_give(columns: Sequence[str]) -> str:
    if not columns:
        return "This model takes no context, because it was trained without data.context."
    values = ", ".join(f'"<{name}>"' for name in columns)
    return (
        f'Give each photo as {{"image": {{"b64": "..."}}, "context": [{values}]}}, with "" for a '
        "value that is not known. /captions also takes a context by the columns' names."
    )


def _photo(value: Any, number: int) -> bytes:
    if not (isinstance(value, dict) and list(value) == ["b64"] and isinstance(value["b64"], str)):
        raise InputError(f'Photo {number} must have the form {{"b64": "..."}}.')
    try:
        return base64.b64decode(value["b64"], validate=True)
    except ValueError:
        raise InputError(f"Photo {number} is not in standard base64.") from None
