"""EfficientNMS's four outputs: a count, corners [1,K,4], scores [1,K] and classes [1,K]."""

from __future__ import annotations

import re
from typing import Sequence

import numpy as np

from trt_detector.core.detections import Detections
from trt_detector.core.tensors import TensorSpec
from trt_detector.models.heads.base import Layout
from trt_detector.models.heads.final_boxes import FinalBoxes


class EfficientNms(FinalBoxes):
    name = "efficient_nms"
    cuda_decode = """
    __device__ Candidate decode(const Tensor* outputs, int index, float threshold) {
      const Tensor boxes = outputs[0];
      const int at = 4 * index;
      if (at >= boxes.size || index >= outputs[3][0]) return no_candidate();
      return {boxes[at], boxes[at + 1], boxes[at + 2], boxes[at + 3], outputs[1][index],
              outputs[2][index]};
    }"""

    @classmethod
    def select(cls, layout: Layout) -> Sequence[TensorSpec]:
        boxes = [out for out in layout.outputs if out.rank == 3 and out.shape[::2] == (1, 4)]
        if len(layout.outputs) != 4 or len(boxes) != 1:
            return ()
        others = [output for output in layout.outputs if output is not boxes[0]]
        count = next((output for output in others if output.size == 1), None)
        columns = [out for out in others if out is not count and out.size == boxes[0].shape[1]]
        if count is None or len(columns) != 2:
            return ()
        scores, classes = sorted(columns, key=_looks_like_classes)
        return boxes[0], scores, classes, count

    def decode(self, outputs: Sequence[np.ndarray], threshold: float) -> Detections:
        boxes, scores, classes, count = outputs
        rows = Detections(boxes[0], scores.ravel(), classes.ravel())
        return rows[~(np.arange(len(rows)) >= count.item())]


def _looks_like_classes(output: TensorSpec) -> tuple[bool, bool]:
    return output.dtype.kind in "iu", bool(re.search("class|label", output.name.lower()))
