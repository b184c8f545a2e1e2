"""YOLOv4-tiny at a chosen width, with anchors for a dataset, and its export."""

from __future__ import annotations

import math
from typing import Mapping, Sequence

import numpy as np

from trt_detector.core.files import save_as
from trt_detector.models.darknet.cfg import parse_sections
from trt_detector.models.darknet.network import Network, parse_network
from trt_detector.models.darknet.weights import Filters
from trt_detector.models.darknet.writer import write_onnx
from trt_detector.models.darknet.yolov4_tiny import yolov4_tiny_cfg
from trt_detector.models.options import ModelOptions
from trt_detector.models.stored import store_options

ANCHOR_COUNT = 6
# A cell reaches half a cell past its edges, so three cells can learn each object.
SCALE_XY = 2


def yolov4_tiny(
    width: float, class_count: int, size_wh: Sequence[int], anchors: np.ndarray
) -> Network:
    """`width` multiplies each layer's channels. `anchors` is (6, 2) pixels, smallest first."""
    masks = iter(["3,4,5", "0,1,2"])
    lines = []
    for section in parse_sections(yolov4_tiny_cfg(), "yolov4-tiny"):
        keys: dict[str, object] = {key: section.text(key) for key in section.entries}
        if section.kind == "yolo":
            sides = ",".join(f"{side:.1f}" for side in anchors.ravel())
            keys.update(anchors=sides, mask=next(masks), classes=class_count, scale_x_y=SCALE_XY)
        elif "batch_normalize" in keys:
            keys["filters"] = 8 * math.ceil(int(section.text("filters")) * width / 8)
        elif section.kind == "convolutional":
            keys["filters"] = ANCHOR_COUNT // 2 * (5 + class_count)
        lines += [f"[{section.kind}]", *(f"{key}={value}" for key, value in keys.items())]
    return parse_network("\n".join(lines), "yolov4-tiny", tuple(size_wh))


def fit_anchors(sizes_wh: np.ndarray) -> np.ndarray:
    """Cluster the boxes' sizes, with the spread that zooming adds in training."""
    random = np.random.default_rng(0)
    logs = np.log(np.maximum(random.choice(sizes_wh, 4096), 2))
    logs += random.normal(0, 0.25, (len(logs), 1)) + random.normal(0, 0.05, logs.shape)
    by_area = logs[np.argsort(logs.sum(axis=1))]
    centres = np.array([part.mean(axis=0) for part in np.array_split(by_area, ANCHOR_COUNT)])
    for _ in range(30):
        nearest = ((logs[:, None] - centres) ** 2).sum(axis=2).argmin(axis=1)
        for index in np.unique(nearest):
            centres[index] = logs[nearest == index].mean(axis=0)
    return np.exp(centres[np.argsort(centres.sum(axis=1))])


def export(
    network: Network, filters: Mapping[int, Filters], labels: Sequence[str], path: str
) -> None:
    proto = write_onnx(network, filters)
    options = ModelOptions(
        labels=tuple(labels),
        head="darknet",
        anchors=tuple(side for head in network.heads for side in head.anchors),
        scale_xy=tuple(head.scale_xy for head in network.heads),
        resize="stretch",
    )
    store_options(proto, options)
    save_as(path, proto.SerializeToString())
