"""This module rewrites the ONNX graphs that tf2onnx produces: loops, weight storage and joining."""

from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np
import onnx
from onnx import GraphProto, NodeProto, TensorProto

_ALIGNMENT = 4096  # so that ONNX Runtime maps weights into memory, instead of reading them


def graphs_in(graph: GraphProto) -> Iterator[GraphProto]:
    yield graph
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from graphs_in(attribute.g)


def nodes(graph: GraphProto) -> Iterator[NodeProto]:
    return (node for each in graphs_in(graph) for node in each.node)


def hoist_invariants(graph: GraphProto) -> None:
    """Remove the loop variables that never change, so that loops read them from the outer graph.

    TensorFlow passes weights through a loop as loop variables. They must be constants for ONNX
    Runtime to quantize them and to pack them once for the CPU.
    """
    for loop in (node for node in graph.node if node.op_type == "Loop"):
        body = onnx.helper.get_node_attr_value(loop, "body")
        hoist_invariants(body)
        copies = {node.output[0]: node.input[0] for node in body.node if node.op_type == "Identity"}
        inside, outside = {}, {}
        # Inputs start with a count and a condition, and the body's outputs with a condition.
        for place in reversed(range(2, len(body.input))):
            if _origin(body.output[place - 1].name, copies) == body.input[place].name:
                inside[body.input[place].name] = outside[loop.output[place - 2]] = loop.input[place]
                del body.input[place], body.output[place - 1]
                del loop.input[place], loop.output[place - 2]
        inside |= {
            name: inside[source] for name in copies if (source := _origin(name, copies)) in inside
        }
        replace(body, inside)
        replace(graph, outside)


def store_weights(graph: GraphProto, weights: Mapping[str, np.ndarray], file: Path) -> None:
    """Turn the graph's weight inputs into constants, appending their data to an external file."""
    others = [each for each in graph.input if each.name not in weights]
    del graph.input[:]
    graph.input.extend(others)
    used = {name for node in nodes(graph) for name in node.input}
    file.parent.mkdir(parents=True, exist_ok=True)
    with file.open("ab") as stream:
        for name in sorted(used & weights.keys()):
            array = weights[name]
            stream.write(bytes(-stream.tell() % _ALIGNMENT))
            offset = stream.tell()
            stream.write(array.tobytes())
            tensor = graph.initializer.add(
                name=name, dims=array.shape, data_location=TensorProto.EXTERNAL
            )
            tensor.data_type = onnx.helper.np_dtype_to_tensor_dtype(array.dtype)
            for key, value in {
                "location": file.name,
                "offset": offset,
                "length": array.nbytes,
            }.items():
                tensor.external_data.add(key=key, value=str(value))


def joined(encoder: onnx.ModelProto, search: onnx.ModelProto) -> onnx.ModelProto:
    """Join the encoder's graph and the beam search's graph into one graph that takes pixels.

    The encoder gets one photo at a time, since a batch of large photos would take gigabytes.
    """
    whole, make = onnx.ModelProto.FromString(search.SerializeToString()), onnx.helper.make_node
    features = [each.name for each in encoder.graph.output]
    stacked = [f"scan/{name}" for name in features]  # [photos, 1, ...]
    body = onnx.compose.add_prefix_graph(encoder.graph, "encoder/")
    steps = [
        make("Constant", [], ["scan/axis"], value_ints=[1]),
        make("Unsqueeze", ["pixels", "scan/axis"], ["scan/pixels"]),
        make("Scan", ["scan/pixels"], stacked, body=body, num_scan_inputs=1),
        *(make("Squeeze", [f"scan/{name}", "scan/axis"], [name]) for name in features),
    ]
    del whole.graph.input[:], whole.graph.node[:]
    whole.graph.input.extend(each for each in search.graph.input if each.name not in features)
    whole.graph.node.extend([*steps, *search.graph.node])
    return whole


def _origin(name: str, copies: Mapping[str, str]) -> str:
    while name in copies:
        name = copies[name]
    return name


def replace(graph: GraphProto, names: Mapping[str, str]) -> None:
    """Make the graph read `names[old]` wherever it read the value `old`."""
    for node in nodes(graph):
        node.input[:] = [names.get(name, name) for name in node.input]
    made = {name for node in graph.node for name in node.output}
    for output in graph.output:
        if output.name in names and output.name not in made:
            graph.node.append(
                onnx.helper.make_node("Identity", [names[output.name]], [output.name])
            )
    used = {name for node in nodes(graph) for name in node.input} | {
        each.name for each in graph.output
    }
    for place in reversed(range(len(graph.node))):
        if graph.node[place].op_type == "Identity" and graph.node[place].output[0] not in used:
            del graph.node[place]
