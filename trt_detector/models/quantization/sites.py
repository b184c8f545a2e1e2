"""Which layers of a model run in INT8, and so which tensors need a range."""

from __future__ import annotations

from onnx import NodeProto

from trt_detector.models.graph import GraphView

_REARRANGING = ("Reshape", "Transpose", "Cast", "Identity")


def int8_convolutions(view: GraphView) -> list[NodeProto]:
    """Return the convolutions before the heads' last ones."""

    def ends_the_body(node: NodeProto) -> bool:
        return node.op_type == "Shape" or (node.op_type == "Conv" and not _is_dfl(view, node))

    head = view.upstream((value.name for value in view.graph.output), ends_the_body)
    in_head = {node.output[0] for node in head}
    return [
        node for node in view.graph.node if node.op_type == "Conv" and node.output[0] not in in_head
    ]


def _is_dfl(view: GraphView, convolution: NodeProto) -> bool:
    """Whether it only takes the mean of a softmax over distances, as YOLOv8's very last does."""
    source = view.producers.get(convolution.input[0])
    while source is not None and source.op_type in _REARRANGING:
        source = view.producers.get(source.input[0])
    return source is not None and source.op_type == "Softmax"
