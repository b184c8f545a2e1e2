"""Changes the floating-point types inside an ONNX model."""

from __future__ import annotations

import copy

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from trt_detector.models.graph import GraphView, attributes_of, prune, replace_all

FLOAT, HALF = TensorProto.FLOAT, TensorProto.FLOAT16
_HALF_SUFFIX = "/fp16"
_HALF_MAX = float(np.finfo(np.float16).max)


def set_input_type(proto: onnx.ModelProto, dtype: np.dtype) -> None:
    """Make the model take `dtype`, under the same input name."""
    graph = proto.graph
    tensor, name = graph.input[0].type.tensor_type, graph.input[0].name
    if tensor.elem_type == helper.np_dtype_to_tensor_dtype(dtype):
        return
    inner = f"{name}/{len(graph.node)}"
    for node in graph.node:
        replace_all(node.input, [inner if used == name else used for used in node.input])
    graph.node.insert(0, helper.make_node("Cast", [name], [inner], to=tensor.elem_type))
    tensor.elem_type = helper.np_dtype_to_tensor_dtype(dtype)


def to_float32(proto: onnx.ModelProto) -> onnx.ModelProto:
    """Return a copy that computes in float32. Its input keeps its type."""
    proto = copy.deepcopy(proto)
    graph = proto.graph
    _widen(graph)
    if graph.input[0].type.tensor_type.elem_type == HALF:
        graph.input[0].type.tensor_type.elem_type = FLOAT
        set_input_type(proto, np.dtype(np.float16))
    return proto


def _widen(graph: onnx.GraphProto) -> None:
    tensors = list(graph.initializer)
    for node in graph.node:
        _retarget_cast(node, HALF, FLOAT)
        for attribute in node.attribute:
            if attribute.HasField("t"):
                tensors.append(attribute.t)
            if attribute.HasField("g"):
                _widen(attribute.g)
    for tensor in tensors:
        if tensor.data_type == HALF:
            values = numpy_helper.to_array(tensor).astype(np.float32)
            tensor.CopyFrom(numpy_helper.from_array(values, tensor.name))
    for value in graph.output:
        if value.type.tensor_type.elem_type == HALF:
            value.type.tensor_type.elem_type = FLOAT
    del graph.value_info[:]


def _retarget_cast(node: onnx.NodeProto, old: int, new: int) -> None:
    for attribute in node.attribute:
        if node.op_type == "Cast" and attribute.name == "to" and attribute.i == old:
            attribute.i = new


def to_float16(proto: onnx.ModelProto) -> onnx.ModelProto:
    """Return a copy that computes in float16 up to its last convolutions.

    What follows them stays float32: half precision cannot hold a box's pixel, nor the class
    offsets of an NMS inside the model. A quantised model keeps the types that it has.
    """
    if "DequantizeLinear" in GraphView(proto.graph).op_types:
        return proto
    proto = to_float32(proto)
    graph = proto.graph
    view, floats = GraphView(graph), _float_tensors(proto)
    body = _body_tensors(view)
    halves: dict[str, str] = {}
    nodes: list[onnx.NodeProto] = []

    def half_of(name: str) -> str:
        if name not in halves:
            halves[name] = name + _HALF_SUFFIX
            if name in view.initializers:
                values = numpy_helper.to_array(view.initializers[name]).clip(-_HALF_MAX, _HALF_MAX)
                half = numpy_helper.from_array(np.asarray(values, np.float16), halves[name])
                graph.initializer.append(half)
            else:
                nodes.append(helper.make_node("Cast", [name], [halves[name]], to=HALF))
        return halves[name]

    for node in list(graph.node):
        casts_back = []
        if node.output[0] in body:
            _retarget_cast(node, FLOAT, HALF)
            for index, name in enumerate(node.input):
                is_scale = index > 0 and node.op_type in ("Resize", "Upsample")
                if name in floats and not is_scale:
                    node.input[index] = half_of(name)
            for index, name in enumerate(node.output):
                if name in floats:
                    node.output[index] = halves[name] = name + _HALF_SUFFIX
                    casts_back.append(helper.make_node("Cast", [halves[name]], [name], to=FLOAT))
        elif node.op_type == "Shape":
            node.input[0] = halves.get(node.input[0], node.input[0])
        nodes += [node, *casts_back]
    replace_all(graph.node, nodes)
    prune(graph)
    return proto


def with_float16_ends(proto: onnx.ModelProto) -> onnx.ModelProto:
    """Return a copy without the casts between float32 and float16 at its input and outputs."""
    proto = copy.deepcopy(proto)
    graph = proto.graph
    image, outputs = graph.input[0], {value.name: value for value in graph.output}
    casts = [node for node in graph.node if node.op_type == "Cast"]
    readers = [node for node in graph.node if image.name in node.input]
    renamed = {}
    if all(node in casts and attributes_of(node)["to"] == HALF for node in readers):
        image.type.tensor_type.elem_type = HALF
        renamed = {node.output[0]: image.name for node in readers}
        removed = readers
    else:
        removed = []
    read = {name for node in graph.node for name in node.input}
    for node in casts:
        if node.input[0].endswith(_HALF_SUFFIX) and node.output[0] in set(outputs) - read:
            outputs[node.output[0]].type.tensor_type.elem_type = HALF
            renamed[node.input[0]] = node.output[0]
            removed.append(node)
    replace_all(graph.node, [node for node in graph.node if node not in removed])
    for node in graph.node:
        for names in (node.input, node.output):
            replace_all(names, [renamed.get(name, name) for name in names])
    return proto


def _float_tensors(proto: onnx.ModelProto) -> set[str]:
    graph = onnx.shape_inference.infer_shapes(proto).graph
    values = (*graph.input, *graph.value_info, *graph.output)
    floats = {value.name for value in values if value.type.tensor_type.elem_type == FLOAT}
    return floats | {tensor.name for tensor in graph.initializer if tensor.data_type == FLOAT}


def _body_tensors(view: GraphView) -> set[str]:
    """Return the tensors that carry the picture from the input to a convolution's output."""
    convolved = [node.output[0] for node in view.graph.node if node.op_type == "Conv"]
    carried = {view.graph.input[0].name}
    for node in view.upstream(convolved):
        if node.op_type != "Shape" and carried.intersection(node.input):
            carried.update(node.output)
    return carried
