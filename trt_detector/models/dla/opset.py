"""Brings a graph down to the newest opset that TensorRT 8.5 parses."""

from __future__ import annotations

import copy

import numpy as np
import onnx
from onnx import NodeProto, helper

from trt_detector.models.dla.operators import axis_of
from trt_detector.models.dla.static_graph import StaticGraph, name_of, set_attributes
from trt_detector.models.graph import attributes_of

NEWEST_OPSET = 17


def lower_opset(graph: StaticGraph) -> None:
    """Leave the opset as it is if a node has no older form."""
    if graph.opset <= NEWEST_OPSET:
        return
    for node in graph.find("Mish"):
        name, source = name_of(node), node.input[0]
        gate = graph.add("Tanh", f"{name}/tanh", graph.add("Softplus", f"{name}/softplus", source))
        graph.redirect(node.output[0], graph.add("Mul", f"{name}/mul", source, gate))
    graph.tidy()
    lowered = [_older_form(graph, copy.deepcopy(node)) for node in graph.nodes]
    if all(node is not None for node in lowered):
        graph.nodes = [node for node in lowered if node is not None]
        graph.opsets[""] = NEWEST_OPSET


def _older_form(graph: StaticGraph, node: NodeProto) -> NodeProto | None:
    if node.domain:
        return node
    try:
        old, new = (onnx.defs.get_schema(node.op_type, v) for v in (NEWEST_OPSET, graph.opset))
    except onnx.defs.SchemaError:
        return None

    if node.op_type == "Split" and len(node.input) == 1:
        sizes = np.array([graph.shapes[n][axis_of(graph, node)] for n in node.output], np.int64)
        node.input.append(graph.add_constant(f"{name_of(node)}/sizes", sizes))
        set_attributes(node, num_outputs=None)
    axes = graph.constant_input(node, 1)
    if node.op_type.startswith("Reduce") and "axes" in old.attributes and axes is not None:
        set_attributes(node, axes=axes.tolist() or None)
        del node.input[1:]

    for name, value in attributes_of(node).items():
        if name not in old.attributes:
            default = new.attributes[name].default_value
            idle = name == "dilations" and set(value) == {1}
            if not (idle or (default.type and helper.get_attribute_value(default) == value)):
                return None
            set_attributes(node, **{name: None})
    return node if len(node.input) <= old.max_input else None
