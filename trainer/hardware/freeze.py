"""This module converts a TensorFlow function to a graph that takes its weights as plain inputs.

TensorFlow's own freezing fails on a look-up inside nested loops. It also puts the weights into the
graph, which holds at most 2 GB and which tf2onnx copies at every step.
"""

from collections.abc import Iterable
from typing import Any

import numpy as np
import tensorflow as tf

# A `tf.cond` with this name is frozen to its first branch. The other only speeds up some CPUs.
PORTABLE_BRANCH = "portable_branch"
_RESOURCE, _FLOAT = tf.resource.as_datatype_enum, tf.float32.as_datatype_enum


def freeze(function: Any) -> tuple[Any, dict[str, np.ndarray]]:
    """Return the function's GraphDef, and the value of each weight that it had captured."""
    captured = function.captured_inputs
    weights = {
        tensor.name: _value(handle)
        for tensor, handle in zip(function.inputs[-len(captured) :], captured, strict=False)
    }
    graph = function.graph.as_graph_def()
    _without_resources(graph.node)
    for node in graph.node:
        if (array := weights.get(f"{node.name}:0")) is not None:
            node.attr["shape"].shape.CopyFrom(tf.TensorShape(array.shape).as_proto())
    for each in graph.library.function:
        _function_without_resources(each)
    return graph, weights


def _value(tensor: tf.Tensor) -> np.ndarray:
    if tensor.dtype == tf.resource:
        tensor = tf.raw_ops.ReadVariableOp(resource=tensor, dtype=tf.float32)
    return np.asarray(tensor)


def _function_without_resources(function: Any) -> None:
    _drop(function.attr, "_noinline")  # tf2onnx converts no calls
    reads = {
        f"{n.name}:value:0": f"{n.name}:output:0"
        for n in function.node_def
        if n.op == "ReadVariableOp"
    }
    _without_resources(function.node_def)
    for node in function.node_def:
        node.input[:] = [reads.get(name, name) for name in node.input]
    for key, name in list(function.ret.items()):
        function.ret[key] = reads.get(name, name)
    for place, argument in enumerate(function.signature.input_arg):
        if argument.type == _RESOURCE:
            _drop(function.arg_attr, place)
            if "_input_shapes" in function.attr:
                _forget(function.attr["_input_shapes"].list.shape[place])
    for argument in (*function.signature.input_arg, *function.signature.output_arg):
        if argument.type == _RESOURCE:
            argument.type = _FLOAT
            argument.ClearField("handle_data")


def _without_resources(nodes: Iterable[Any]) -> None:
    for node in nodes:
        attr = node.attr
        if node.op == "StatelessIf" and PORTABLE_BRANCH in node.name:
            node.op = "PartitionedCall"
            attr["f"].CopyFrom(attr["then_branch"])
            _drop(attr, "Tcond", "then_branch", "else_branch", "output_shapes")
            del node.input[0]
        elif node.op in ("ReadVariableOp", "PlaceholderWithDefault"):
            node.op = "Identity"
            attr["T"].type = attr["dtype"].type
            _drop(attr, "dtype", "shape")
        elif node.op == "ResourceGather" and not attr["batch_dims"].i:
            node.op = "Gather"
            attr["Tparams"].type = attr["dtype"].type
            _drop(attr, "dtype", "batch_dims")
        # A resource handle has a scalar shape, which is wrong for the weight that replaces it.
        types = next(
            (attr[k] for k in ("Tout", "T", "dtype") if k in attr), tf.compat.v1.AttrValue()
        )
        for key in {"_output_shapes", "output_shapes"} & set(attr):
            for dtype, shape in zip(
                types.list.type or [types.type], attr[key].list.shape, strict=False
            ):
                if dtype == _RESOURCE:
                    _forget(shape)
        _drop(attr, "_handle_dtypes", "_handle_shapes", "_read_only_resource_inputs", "_class")
        _drop(attr, "_noinline")
        _drop(attr, "_lower_using_switch_merge")  # or loops are taken apart too early
        for value in attr.values():
            if value.type == _RESOURCE:
                value.type = _FLOAT
            elif _RESOURCE in value.list.type:
                value.list.type[:] = [_FLOAT if t == _RESOURCE else t for t in value.list.type]


def _forget(shape: Any) -> None:
    shape.CopyFrom(tf.TensorShape(None).as_proto())


def _drop(fields: Any, *keys: object) -> None:
    for key in set(keys) & set(fields):
        del fields[key]
