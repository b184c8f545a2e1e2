"""YOLOv5 and v7, decoded: [1,N,5+C] with centre, size, objectness and class scores."""

from __future__ import annotations

from typing import Sequence

import numpy as np

from trt_detector.core.boxes import xyxy_from_centres
from trt_detector.core.detections import Detections
from trt_detector.core.tensors import TensorSpec
from trt_detector.models.heads.base import Head, Layout, above, best_class

DECODE_ROWS = """
__device__ Candidate decode(const Tensor* outputs, int index, float threshold) {
  const Tensor rows = outputs[0];
  const int at = index * (5 + CLASS_COUNT);
  const float objectness = rows[at + 4];
  if (objectness <= threshold) return no_candidate();
  const Best best = best_of(rows, at + 5, 1, CLASS_COUNT);
  return box_of_row(rows, at, index, objectness * best.score, best.class_id);
}"""


class YoloV5(Head):
    name = "yolov5"
    cuda_decode = (
        """
    __device__ Candidate box_of_row(const Tensor& rows, int at, int index, float score,
                                    float class_id) {
      return from_centre(rows[at], rows[at + 1], rows[at + 2], rows[at + 3], score, class_id);
    }"""
        + DECODE_ROWS
    )

    def __init__(self, layout: Layout, outputs: Sequence[TensorSpec]) -> None:
        super().__init__(layout, outputs)
        self.candidate_count, self.class_count = outputs[0].shape[1], outputs[0].shape[2] - 5

    @classmethod
    def select(cls, layout: Layout) -> Sequence[TensorSpec]:
        rows = layout.of_rank(3)
        # Older exports list the raw heads as well.
        if len(rows) != 1 or len(layout.of_rank(5)) != len(layout.outputs) - 1:
            return ()
        _, count, width = rows[0].shape
        return rows if width > 5 and not (count < width and layout.strides_for(width)) else ()

    @classmethod
    def is_likely(cls, layout: Layout, outputs: Sequence[TensorSpec]) -> bool:
        return bool(layout.strides_for(outputs[0].shape[1], 3)) and not layout.selects_boxes

    def decode(self, outputs: Sequence[np.ndarray], threshold: float) -> Detections:
        kept = above(outputs[0][0, :, 4], threshold)
        rows = outputs[0][0, kept]
        scores, classes = best_class(rows[:, 5:])
        return Detections(self.boxes(rows, kept), rows[:, 4] * scores, classes)

    def boxes(self, rows: np.ndarray, indices: np.ndarray) -> np.ndarray:
        return xyxy_from_centres(rows[:, :2], rows[:, 2:4])
