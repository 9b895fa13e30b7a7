"""This module converts a SavedModel's encoder and beam search to ONNX, with tf2onnx."""

import hashlib
import json
import os
import shutil
from collections.abc import Sequence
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
from trainer.onnx.quantize_encoder import quantize_encoder
from trainer.stored import card, manifest

OPSET = 18
CALIBRATION = "calibration"  # the name of the constant that holds the `Numbers`
_KEPT = (card.VOCABULARY, card.TRAINED_HASHES, card.PHOTO_IDS)


def write(
    model: ServedModel, source: Path, folder: Path, int8: bool, samples: Sequence[bytes] = ()
) -> None:
    """Export the SavedModel to `folder` as ONNX. int8 needs `samples`, some training photos."""
    functions, fitted = model.without_strings(), model.card.calibration
    is_older = "network" not in functions  # older models have one graph with a fixed calibration
    search, weights = _convert(functions["search_pixels" if is_older else "search_features"])
    if not is_older:
        _name_calibration(search.graph, weights, fitted)
        fitted = None if int8 else fitted
        uncalibrated = Numbers(reason=reasons.INT8) if int8 else Numbers()
        numbers = calibration.numbers(fitted) if fitted else uncalibrated
        search.graph.initializer.append(_tensor(numbers))
    if int8:
        quantize(search, weights)
    graphs.store_weights(search.graph, weights, folder / runtime.WEIGHTS)
    whole = search
    if not is_older:
        encoder, weights = _convert(functions["network"])
        if int8:
            quantize_encoder(encoder, weights, (runtime.pixels(p, model.card) for p in samples))
        graphs.store_weights(encoder.graph, weights, folder / runtime.WEIGHTS)
        whole = graphs.joined(encoder, search)
        if model.card.cpu_precision:
            onnx.save(encoder, folder / runtime.ENCODER)
            onnx.save(search, folder / runtime.SEARCH)
    onnx.save(whole, folder / runtime.GRAPH)

    (folder / card.EXTRAS).mkdir()
    for name in (*_KEPT, card.TOKENIZER) if model.card.context else _KEPT:
        shutil.copyfile(source / card.EXTRAS / name, folder / card.EXTRAS / name)
    spellings = functions["spellings"]()["spellings"].numpy()
    texts = [each.decode(errors="surrogateescape") for each in spellings]
    (folder / runtime.SPELLINGS).write_text(json.dumps(texts))
    made = card.Onnx(int8=int8, made_from=model.card.model_id)
    name = made.model_id
    if int8:  # an int8 model's id depends on its quantized weights, and not on the calibration
        rounded = checksums.sha256_of(folder / runtime.WEIGHTS)
        name = hashlib.sha256(f"{model.card.uncalibrated_id} {rounded}".encode()).hexdigest()
    changes = {"onnx": made, "model_id": name, "uncalibrated_id": name, "calibration": fitted}
    about = model.card.model_copy(update=changes | {"features": None, "has_attention": False})
    (folder / card.EXTRAS / card.CARD).write_text(json.dumps(about.model_dump(), indent=1))
    manifest.write(folder)


def attach(folder: Path, fitted: card.Calibration) -> None:
    """Write a confidence calibration into an ONNX export's metadata and graphs, in place."""
    about, changed = card.read_card(folder).with_calibration(fitted), {}
    for name in (runtime.GRAPH, runtime.SEARCH) if about.cpu_precision else (runtime.GRAPH,):
        model = onnx.load(folder / name, load_external_data=False)
        [stored] = (each for each in model.graph.initializer if each.name == CALIBRATION)
        stored.CopyFrom(_tensor(calibration.numbers(fitted)))
        changed[name] = model.SerializeToString()
    manifest.replace(folder, about, changed)


def _tensor(numbers: Numbers) -> onnx.TensorProto:
    return onnx.numpy_helper.from_array(np.array(numbers, np.float32), CALIBRATION)


def _name_calibration(
    graph: onnx.GraphProto, weights: dict[str, np.ndarray], fitted: card.Calibration | None
) -> None:
    """Give the graph's confidence calibration a fixed name, so that it can be replaced later."""
    numbers = np.array(calibration.numbers(fitted) if fitted else Numbers(), np.float32)
    [name] = (n for n, w in weights.items() if w.shape == numbers.shape and np.allclose(w, numbers))
    graphs.replace(graph, {name: CALIBRATION})


def _convert(function: Any) -> tuple[onnx.ModelProto, dict[str, np.ndarray]]:
    graph, weights = freeze(function)
    inputs, outputs = ([t.name for t in each] for each in (function.inputs, function.outputs))
    names = dict(zip(inputs, sorted(function.structured_input_signature[1]), strict=False))
    names |= zip(outputs, sorted(function.structured_outputs), strict=True)
    # Otherwise tf2onnx copies the whole graph before each of its passes, which is most of its time.
    os.environ.setdefault("TF2ONNX_CATCH_ERRORS", "false")
    converted, _ = tf2onnx.convert.from_graph_def(
        graph, "showtell", inputs, outputs, OPSET, tensors_to_rename=names
    )
    known = {schema.name for schema in onnx.defs.get_all_schemas()}
    if lacking := {node.op_type for node in graphs.nodes(converted.graph)} - known:
        raise ShowtellError(
            f"The model uses ops that ONNX lacks: {', '.join(sorted(lacking))}. Serve the "
            "SavedModel instead."
        )
    graphs.hoist_invariants(converted.graph)
    return converted, weights
