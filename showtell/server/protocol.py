"""The JSON of TensorFlow Serving's REST interface, for the `serving_default` signature.

What is accepted here, the real server accepts too. The reverse need not hold.
"""

import base64
import json
from typing import Any

from captions.errors import InputError
from captions.photos.normalise import PhotoError
from showtell.inference import captioning
from trainer.card import ModelCard
from trainer.export.captioner import OUTPUTS, Captioner
from trainer.request import Row

SIGNATURE = "serving_default"
MAX_PHOTOS = 1000

_MAGIC = (b"\xff\xd8\xff", b"\x89PNG\r\n\x1a\n")
_NONE = {"confidence": -1.0, "reason": ""}  # a tensor cannot hold null


def signature(card: ModelCard) -> dict[str, Any]:
    """For `metadata`. An ONNX model answers as the SavedModel that it was made from."""

    def column(name: str) -> dict[str, Any]:
        dtype = "DT_FLOAT" if name in ("log_prob", "confidence") else "DT_STRING"
        shape = {"dim": [{"size": "-1", "name": ""}], "unknown_rank": False}
        return {"dtype": dtype, "tensor_shape": shape, "name": name}

    outputs = OUTPUTS[:2] if card.format_version == 1 else OUTPUTS
    return {
        "inputs": {"image": column("image")},
        "outputs": {name: column(name) for name in outputs},
        "method_name": "tensorflow/serving/predict",
    }


def parse(body: bytes) -> tuple[list[bytes], bool]:
    """The photos of a predict request, and whether it is in row format."""
    # Parsing millions of values would hold every other thread up, and take a gigabyte.
    if sum(map(body.count, (b"[", b"{", b","))) > 10 * MAX_PHOTOS:
        raise InputError(f"JSON Parse error: it has more values than {MAX_PHOTOS:,} photos need.")
    try:
        request = json.loads(body.decode())
    except (ValueError, RecursionError) as error:
        raise InputError(f"JSON Parse error: {error}") from None
    if not isinstance(request, dict) or ("instances" in request) == ("inputs" in request):
        raise InputError("The request must be an object with either 'instances' or 'inputs'.")
    if request.get("signature_name", "") not in ("", SIGNATURE):
        raise InputError(f"This server answers only the signature {SIGNATURE}.")
    in_rows = "instances" in request
    values = request["instances"] if in_rows else _named(request["inputs"])
    if not isinstance(values, list) or not 1 <= len(values) <= MAX_PHOTOS:
        raise InputError(f"'image' must be a list of 1 to {MAX_PHOTOS:,} photos.")
    if in_rows and all(_is_named(value) for value in values):  # all or none, never a mix
        values = [value["image"] for value in values]
    return [_photo(value, number) for number, value in enumerate(values)], in_rows


def checked(model: Captioner, photo: bytes) -> captioning.Photo:
    """Prepared as for `/caption`, if it is of a kind that the real server takes."""
    if not photo.startswith(_MAGIC):
        return PhotoError("it is neither JPEG nor PNG. Convert it first.")
    return captioning.read(model, photo)


def answer(rows: list[Row], in_rows: bool, described: dict[str, Any]) -> dict[str, Any]:
    """With the outputs that the model's signature has, which are fewer in a model of 0.1."""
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


def metadata(name: str, version: int, described: dict[str, Any]) -> dict[str, Any]:
    return {
        "model_spec": {"name": name, "signature_name": "", "version": str(version)},
        "metadata": {"signature_def": {"signature_def": {SIGNATURE: described}}},
    }


def _is_named(value: Any) -> bool:
    return isinstance(value, dict) and list(value) == ["image"]


def _named(value: Any) -> Any:
    return value["image"] if _is_named(value) else value


def _photo(value: Any, number: int) -> bytes:
    if not (isinstance(value, dict) and list(value) == ["b64"] and isinstance(value["b64"], str)):
        raise InputError(f'Photo {number} is not like {{"b64": "..."}}.')
    try:
        return base64.b64decode(value["b64"], validate=True)
    except ValueError:
        raise InputError(f"Photo {number} is not in standard base64.") from None
