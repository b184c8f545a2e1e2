"""Writes symmetric INT8 Q/DQ pairs into a model, where TensorRT fuses them."""

from __future__ import annotations

from typing import Mapping

import numpy as np
import onnx
from onnx import helper, numpy_helper

from trt_detector.models.graph import GraphView, replace_all
from trt_detector.models.precision import raise_opset, to_float32
from trt_detector.models.quantization.sites import int8_convolutions

_PER_CHANNEL_OPSET = 13


def quantize(proto: onnx.ModelProto, ranges: Mapping[str, float]) -> onnx.ModelProto:
    """Return a float32 copy with Q/DQ pairs. `ranges` are `measure_ranges`' of the same model."""
    proto = raise_opset(to_float32(proto), _PER_CHANNEL_OPSET)
    graph = proto.graph
    view = GraphView(graph)
    convolutions = {node.output[0] for node in int8_convolutions(view)}
    nodes: list[onnx.NodeProto] = []
    pairs: dict[str, str] = {}

    def through_int8(name: str, limits: np.ndarray, **axis: int) -> str:
        if name not in pairs:
            scale, zero, coded, pairs[name] = (f"{name}/{p}" for p in ("scale", "zero", "q", "dq"))
            graph.initializer.append(numpy_helper.from_array(_scales(limits), scale))
            graph.initializer.append(numpy_helper.from_array(np.zeros(limits.shape, np.int8), zero))
            nodes.append(
                helper.make_node("QuantizeLinear", [name, scale, zero], [coded], coded, **axis)
            )
            nodes.append(
                helper.make_node(
                    "DequantizeLinear", [coded, scale, zero], [pairs[name]], pairs[name], **axis
                )
            )
        return pairs[name]

    for node in list(graph.node):
        if (
            node.output[0] in convolutions
            and node.input[0] in ranges
            and node.input[1] in view.initializers
        ):
            weights = numpy_helper.to_array(view.initializers[node.input[1]])
            node.input[0] = through_int8(node.input[0], np.array(ranges[node.input[0]]))
            node.input[1] = through_int8(
                node.input[1], np.abs(weights).reshape(len(weights), -1).max(axis=1), axis=0
            )
        elif node.op_type == "Add":
            for index, name in enumerate(node.input):
                node.input[index] = pairs.get(name, name)
        nodes.append(node)
    replace_all(graph.node, nodes)
    return proto


def _scales(limits: np.ndarray) -> np.ndarray:
    """Return scales that float16 holds exactly, so that `to_float16` changes none."""
    scales = np.clip(limits / 127, 2.0**-20, 500).astype(np.float16)
    return np.asarray(scales, np.float32)
