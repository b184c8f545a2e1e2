"""Anchor boxes, which a model with raw heads does not carry."""

from __future__ import annotations

import re
from typing import Any, Mapping

from trt_detector.core.options import Words
from trt_detector.models.onnx.graph import GraphView, attributes_of

_V5 = (10, 13, 16, 30, 33, 23, 30, 61, 62, 45, 59, 119, 116, 90, 156, 198, 373, 326)
_V7 = (12, 16, 19, 36, 40, 28, 36, 75, 76, 55, 72, 146, 142, 110, 192, 243, 459, 401)
_FACE = (4, 5, 8, 10, 13, 16, 23, 29, 43, 55, 73, 105, 146, 217, 231, 300, 335, 433)

# Widths and heights in input pixels, from the finest grid to the coarsest.
STANDARD_ANCHORS: dict[str, tuple[float, ...]] = {
    "yolov5": _V5,
    "yolov5-face": _FACE,
    "yolov7": _V7,
    "yolov7-tiny": _V5,
}
SET_THE_ANCHORS = (
    "Set `anchors` (and a Darknet model's `scale_xy`) to those it was trained with, or to one of "
    f"{', '.join(STANDARD_ANCHORS)}; or export it with its decoding."
)


def usual_anchors(graph: GraphView, metadata: Mapping[str, str], class_columns: range) -> str:
    """Name the family whose standard anchors a raw model of three grids has, if that is known."""
    pools = [attributes_of(node) for node in graph.graph.node if node.op_type == "MaxPool"]
    shrinking_pools = sum(max(pool.get("strides", [1])) > 1 for pool in pools)
    # YOLOv7 and Darknet models have these. YOLOv5's light forms shrink by a pool once at most.
    if graph.op_types & {"LeakyRelu", "Softplus", "Mish"} or shrinking_pools > 1:
        return ""
    if class_columns == range(15, 16):  # one class, after five landmarks
        return "YOLOv5-face"
    # Training on other classes fits the anchors to them.
    is_coco = len(class_columns) == 80 and "person" in metadata.get("names", "person")
    # Format 1 leaves out anchors that were assumed, for any classes, and must keep opening.
    return "YOLOv5" if is_coco or "trt_detector" in metadata else ""


class Anchors(Words):
    def __init__(self) -> None:
        super().__init__(f"width,height pairs in pixels, or one of {', '.join(STANDARD_ANCHORS)}")

    def parse(self, value: Any) -> tuple[float, ...]:
        words = re.findall(r"[^\s,;\[\]()]+", ",".join(super().parse(value)).lower())
        if len(words) == 1 and words[0] in (*STANDARD_ANCHORS, "auto"):
            return STANDARD_ANCHORS.get(words[0], ())
        sides = tuple(map(float, words))
        if len(sides) % 2 or not all(0 < side < 1e9 for side in sides):
            raise ValueError
        return sides
