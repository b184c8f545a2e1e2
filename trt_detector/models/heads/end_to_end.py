"""One row for each final box: YOLOv10 and 26, and exports with NMS inside."""

from __future__ import annotations

from typing import Any, Mapping, Sequence

import numpy as np

from trt_detector.core.detections import Detections
from trt_detector.core.tensors import TensorSpec
from trt_detector.models.heads.base import Layout
from trt_detector.models.heads.final_boxes import FinalBoxes


class EndToEnd(FinalBoxes):
    """[1,K,6] or [K,6]: corners, score, class."""

    name = "end_to_end"
    cuda_decode = """
    __device__ Candidate decode(const Tensor* outputs, int index, float threshold) {
      const Tensor rows = outputs[0];
      if (index * ROW_WIDTH >= rows.size) return no_candidate();
      const int at = index * ROW_WIDTH, box = at + BOX_COLUMN;
      return {rows[box], rows[box + 1], rows[box + 2], rows[box + 3], rows[at + SCORE_COLUMN],
              rows[at + CLASS_COLUMN]};
    }"""
    row_width, box_column, score_column, class_column = 6, 0, 4, 5

    @classmethod
    def select(cls, layout: Layout) -> Sequence[TensorSpec]:
        shape = layout.outputs[0].shape
        fits = len(shape) >= 2 and shape[:-2] in ((), (1,)) and shape[-1] == cls.row_width
        return layout.outputs if fits and len(layout.outputs) == 1 else ()

    @classmethod
    def is_likely(cls, layout: Layout, outputs: Sequence[TensorSpec]) -> bool:
        # A decoded YOLOv5 of one or two classes has rows as wide, but one for every anchor.
        rows = outputs[0].shape[-2]
        on_a_grid = layout.strides_for(rows) or layout.strides_for(rows, 3)
        return layout.selects_boxes or (rows <= 1000 and not on_a_grid)

    def decode(self, outputs: Sequence[np.ndarray], threshold: float) -> Detections:
        rows = outputs[0].reshape(-1, self.row_width)
        boxes = rows[:, self.box_column : self.box_column + 4]
        return Detections(boxes, rows[:, self.score_column], rows[:, self.class_column])

    def cuda_constants(self) -> Mapping[str, Any]:
        names = ("row_width", "box_column", "score_column", "class_column")
        return {name.upper(): getattr(self, name) for name in names}


class YoloV7Nms(EndToEnd):
    """[K,7]: batch index, corners, class, score."""

    name = "yolov7_nms"
    row_width, box_column, score_column, class_column = 7, 1, 6, 5

    @classmethod
    def is_likely(cls, layout: Layout, outputs: Sequence[TensorSpec]) -> bool:
        return outputs[0].rank == 2 and super().is_likely(layout, outputs)
