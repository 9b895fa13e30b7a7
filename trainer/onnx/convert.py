"""From a SavedModel's search to ONNX, with tf2onnx."""

import hashlib
import json
import shutil
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import tf2onnx

from captions.errors import ShowtellError
from captions.storage import checksums
from trainer.captioners.served import ServedModel
from trainer.confidence import calibration, reasons
from trainer.confidence.decision import Numbers
from trainer.hardware.freeze import freeze
from trainer.onnx import graphs, runtime
from trainer.onnx.quantize import quantize
from trainer.stored import card, manifest

OPSET = 18
CALIBRATION = "calibration"  # the name of the constant that holds the `Numbers`
_KEPT = (card.VOCABULARY, card.TRAINED_HASHES, card.PHOTO_IDS)


def write(model: ServedModel, source: Path, folder: Path, int8: bool) -> None:
    """`model` was loaded from `source`."""
    functions = model.without_strings()
    converted, weights = _convert(functions["search_pixels"])
    graphs.hoist_invariants(converted.graph)
    fitted = model.card.calibration
    if model.card.alternatives:  # a model of an earlier release cannot be calibrated again
        _name_calibration(converted.graph, weights, fitted)
        fitted = None if int8 else fitted
        uncalibrated = Numbers(reason=reasons.INT8) if int8 else Numbers()
        numbers = calibration.numbers(fitted) if fitted else uncalibrated
        converted.graph.initializer.append(_tensor(numbers))
    if int8:
        quantize(converted, weights)
    graphs.store_weights(converted.graph, weights, folder / runtime.WEIGHTS)
    onnx.save(converted, folder / runtime.GRAPH)

    (folder / card.EXTRAS).mkdir()
    for name in (*_KEPT, card.TOKENIZER) if model.card.context else _KEPT:
        shutil.copyfile(source / card.EXTRAS / name, folder / card.EXTRAS / name)
    spellings = functions["spellings"]()["spellings"].numpy()
    texts = [each.decode(errors="surrogateescape") for each in spellings]
    (folder / runtime.SPELLINGS).write_text(json.dumps(texts))
    made = card.Onnx(int8=int8, made_from=model.card.model_id)
    name = made.model_id
    if int8:  # its captions depend on how it was quantized, and not on the SavedModel's promise
        rounded = checksums.sha256_of(folder / runtime.WEIGHTS)
        name = hashlib.sha256(f"{model.card.uncalibrated_id} {rounded}".encode()).hexdigest()
    changes = {"onnx": made, "model_id": name, "uncalibrated_id": name, "calibration": fitted}
    about = model.card.model_copy(update=changes | {"features": None, "has_attention": False})
    (folder / card.EXTRAS / card.CARD).write_text(json.dumps(about.model_dump(), indent=1))
    manifest.write(folder)


def attach(folder: Path, fitted: card.Calibration) -> None:
    """Give an export this calibration in place, so that its bare graph decides by it too."""
    model = onnx.load(folder / runtime.GRAPH, load_external_data=False)
    [stored] = (each for each in model.graph.initializer if each.name == CALIBRATION)
    stored.CopyFrom(_tensor(calibration.numbers(fitted)))
    about = card.read_card(folder).with_calibration(fitted)
    manifest.replace(folder, about, {runtime.GRAPH: model.SerializeToString()})


def _tensor(numbers: Numbers) -> onnx.TensorProto:
    return onnx.numpy_helper.from_array(np.array(numbers, np.float32), CALIBRATION)


def _name_calibration(
    graph: onnx.GraphProto, weights: dict[str, np.ndarray], fitted: card.Calibration | None
) -> None:
    """Make the graph read CALIBRATION in place of the weight that holds these numbers."""
    numbers = np.array(calibration.numbers(fitted) if fitted else Numbers(), np.float32)
    [name] = (n for n, w in weights.items() if w.shape == numbers.shape and np.allclose(w, numbers))
    graphs.replace(graph, {name: CALIBRATION})


def _convert(function: Any) -> tuple[onnx.ModelProto, dict[str, np.ndarray]]:
    """The graph, with its weights as inputs."""
    graph, weights = freeze(function)
    inputs, outputs = ([t.name for t in each] for each in (function.inputs, function.outputs))
    names = dict(zip(inputs, sorted(function.structured_input_signature[1]), strict=False))
    names |= zip(outputs, sorted(function.structured_outputs), strict=True)
    converted, _ = tf2onnx.convert.from_graph_def(
        graph, "showtell", inputs, outputs, OPSET, tensors_to_rename=names
    )
    known = {schema.name for schema in onnx.defs.get_all_schemas()}
    if lacking := {node.op_type for node in graphs.nodes(converted.graph)} - known:
        raise ShowtellError(f"The model uses ops that ONNX lacks: {', '.join(sorted(lacking))}.")
    return converted, weights
