"""Turns a model into a `StaticGraph`: float32, with every shape found and every constant folded."""

from __future__ import annotations

import copy
from typing import Any, Mapping

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper, version_converter

from trt_detector.core.errors import ModelError, one_line
from trt_detector.models.dla.static_graph import StaticGraph
from trt_detector.models.graph import inputs_of, replace_all
from trt_detector.models.model import Model
from trt_detector.models.precision import to_float32
from trt_detector.models.session import open_session

_OLDEST_OPSET = 11  # From here on, Slice, Pad and Resize have the form that the rewrites know.
_DATA_DEPENDENT_OPS = {"NonMaxSuppression", "NonZero", "Unique", "Compress"}
_SEQUENCE_OPS = {"SplitToSequence", "SequenceConstruct", "SequenceEmpty", "SequenceInsert"}
_QUANTISING_OPS = {"QuantizeLinear", "DequantizeLinear"}


def fold(model: Model) -> StaticGraph:
    proto = _with_known_opset(to_float32(model.proto))
    graph = proto.graph
    if model.input.dtype == np.float16:
        graph.input[0].type.tensor_type.elem_type = TensorProto.FLOAT
    outputs = [value.name for value in graph.output]
    nodes, varying = _picture_nodes(graph)
    made = [name for node in nodes if node.op_type not in _SEQUENCE_OPS for name in node.output]

    read = {name for node in nodes for name in inputs_of(node)}.union(outputs)
    constants = {t.name: numpy_helper.to_array(t) for t in graph.initializer if t.name in read}
    kept = {name for node in nodes for name in node.output}
    folded = read - kept
    to_fold = [name for node in graph.node for name in node.output if name in folded]
    types = _element_types(proto)
    values, shapes = _trace(proto, model, to_fold, list(filter(None, made)))
    constants.update(values)
    for name, array in constants.items():
        shapes[name], types[name] = array.shape, helper.np_dtype_to_tensor_dtype(array.dtype)
    shapes[model.input.name] = model.input.shape
    for name in kept:
        shapes.setdefault(name, ())
        types.setdefault(name, TensorProto.FLOAT)

    opsets = {_domain(entry): entry.version for entry in proto.opset_import}
    static = StaticGraph(
        opsets, model.input.name, outputs, nodes, constants, shapes, types, varying
    )
    _drop_idle_nodes(static)
    return static


def run(session: Any, feed: Mapping[str, np.ndarray]) -> list[np.ndarray]:
    try:
        return session.run(None, feed)
    except Exception as error:  # Its exception classes have no common base.
        raise ModelError(
            f"ONNX Runtime cannot run it ({one_line(error, 200)}). Export it again."
        ) from None


def _domain(entry: onnx.OperatorSetIdProto) -> str:
    return "" if entry.domain == "ai.onnx" else entry.domain


def _with_known_opset(proto: onnx.ModelProto) -> onnx.ModelProto:
    opset = max(entry.version for entry in proto.opset_import if not _domain(entry))
    if opset >= _OLDEST_OPSET:
        return proto
    try:
        return version_converter.convert_version(proto, _OLDEST_OPSET)
    except Exception as error:  # It raises whatever its C++ code throws.
        raise ModelError(
            f"Its opset {opset} cannot be upgraded ({one_line(error, 200)}). Export it with opset "
            f"{_OLDEST_OPSET} or newer."
        ) from None


def _picture_nodes(graph: onnx.GraphProto) -> tuple[list[onnx.NodeProto], set[str]]:
    """Return copies of the nodes that cannot be folded, and the tensors of no fixed shape."""
    quantised = any(node.op_type == "QuantizeLinear" for node in graph.node)
    variable, nodes = {graph.input[0].name}, []
    varying: set[str] = set()
    for node in graph.node:
        read = set(inputs_of(node))
        if node.op_type in _DATA_DEPENDENT_OPS or read & varying:
            varying.update(node.output)
        elif node.op_type in ("Shape", "Size"):
            continue
        if read & variable or (quantised and node.op_type in _QUANTISING_OPS):
            variable.update(node.output)
            nodes.append(copy.deepcopy(node))
    return nodes, varying


def _element_types(proto: onnx.ModelProto) -> dict[str, int]:
    graph = onnx.shape_inference.infer_shapes(proto).graph
    values = (*graph.input, *graph.value_info, *graph.output)
    return {v.name: v.type.tensor_type.elem_type or TensorProto.FLOAT for v in values}


def _trace(
    proto: onnx.ModelProto, model: Model, values_of: list[str], shapes_of: list[str]
) -> tuple[dict[str, np.ndarray], dict[str, tuple[int, ...]]]:
    """Run `proto`, which is used up. ONNX's own inference gives up on shape arithmetic."""
    graph = proto.graph
    probes = [f"{name}/traced_shape" for name in shapes_of]
    graph.node.extend(helper.make_node("Shape", [n], [p]) for n, p in zip(shapes_of, probes))
    replace_all(graph.output, map(helper.make_empty_tensor_value_info, values_of + probes))
    dtype = helper.tensor_dtype_to_np_dtype(graph.input[0].type.tensor_type.elem_type)
    arrays = run(open_session(proto), {model.input.name: np.zeros(model.input.shape, dtype)})
    shapes = [tuple(array.tolist()) for array in arrays[len(values_of) :]]
    return dict(zip(values_of, arrays)), dict(zip(shapes_of, shapes))


def _drop_idle_nodes(graph: StaticGraph) -> None:
    for node in graph.find("Identity", "Dropout", "Cast", "Concat"):
        source, result = node.input[0], node.output[0]
        same = (graph.types[source], graph.shapes[source]) == (
            graph.types[result],
            graph.shapes[result],
        )
        alone = node.op_type != "Concat" or len(node.input) == 1
        renames_interface = result in graph.outputs and source in (graph.input, *graph.outputs)
        if same and alone and not renames_interface:
            graph.redirect(result, source)
    graph.tidy()
