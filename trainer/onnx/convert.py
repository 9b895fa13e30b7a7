"""From a SavedModel's search to ONNX, with tf2onnx."""

import json
import shutil
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import tf2onnx

from captions.errors import ShowtellError
from trainer.captioners.served import ServedModel
from trainer.hardware.freeze import freeze
from trainer.onnx import graphs, runtime
from trainer.onnx.quantize import quantize
from trainer.stored import card, manifest

OPSET = 18
_KEPT = (card.VOCABULARY, card.TRAINED_HASHES, card.PHOTO_IDS)


def write(model: ServedModel, source: Path, folder: Path, int8: bool) -> None:
    """`model` was loaded from `source`."""
    functions = model.without_strings()
    converted, weights = _convert(functions["search_pixels"])
    graphs.hoist_invariants(converted.graph)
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
    changes = {
        "onnx": made,
        **dict.fromkeys(("model_id", "uncalibrated_id"), made.model_id),
    }
    about = model.card.model_copy(update=changes | {"features": None, "has_attention": False})
    (folder / card.EXTRAS / card.CARD).write_text(json.dumps(about.model_dump(), indent=1))
    manifest.write(folder)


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
