"""Corner boxes and class scores, in two outputs."""

from __future__ import annotations

from typing import Any, Mapping, Sequence

import numpy as np

from trt_detector.core.detections import Detections
from trt_detector.core.tensors import TensorSpec
from trt_detector.models.heads.base import Head, Layout, above, best_class
from trt_detector.models.preprocessing import Preprocessing


class BoxesScores(Head):
    """[1,N,4] corners in pixels and [1,N,C] scores: what an NMS plugin is fed."""

    name = "boxes_scores"
    cuda_decode = """
    __device__ Candidate decode(const Tensor* outputs, int index, float threshold) {
      const Tensor boxes = outputs[0], scores = outputs[1];
      const Best best = best_of(scores, index * CLASS_COUNT, 1, CLASS_COUNT);
      if (best.score <= threshold) return no_candidate();
      const int at = 4 * index;
      return {boxes[at] * SCALE[0], boxes[at + 1] * SCALE[1], boxes[at + 2] * SCALE[0],
              boxes[at + 3] * SCALE[1], best.score, best.class_id};
    }"""
    box_shape: tuple[int, ...] = (4,)

    def __init__(self, layout: Layout, outputs: Sequence[TensorSpec]) -> None:
        super().__init__(layout, outputs)
        _, self.candidate_count, self.class_count = outputs[1].shape
        self.scale = (1.0, 1.0)

    @classmethod
    def select(cls, layout: Layout) -> Sequence[TensorSpec]:
        pair = layout.of_rank(3, 4)
        if len(pair) != 2 or len(layout.outputs) != 2:
            return ()
        # With four classes, only names and order tell the two apart.
        pair.sort(key=lambda output: "box" not in output.name.lower())
        for boxes, scores in (pair, pair[::-1]):
            if scores.rank == 3 and boxes.shape == (*scores.shape[:2], *cls.box_shape):
                return boxes, scores
        return ()

    @classmethod
    def is_likely(cls, layout: Layout, outputs: Sequence[TensorSpec]) -> bool:
        return False  # Many families export this, each with its own units and preprocessing.

    def decode(self, outputs: Sequence[np.ndarray], threshold: float) -> Detections:
        boxes, scores = outputs[0].reshape(-1, 4), outputs[1][0]
        kept = above(scores.max(axis=1), threshold)
        scale = np.array(self.scale * 2, np.float32)
        return Detections(boxes[kept] * scale, *best_class(scores[kept]))

    def cuda_constants(self) -> Mapping[str, Any]:
        return {"SCALE": self.scale}


class YoloV4(BoxesScores):
    """`boxes` [1,N,1,4] with corners from 0 to 1, and `confs` [1,N,C]."""

    name = "yolov4"
    preprocessing = Preprocessing(resize="stretch")
    box_shape = (1, 4)

    def __init__(self, layout: Layout, outputs: Sequence[TensorSpec]) -> None:
        super().__init__(layout, outputs)
        self.scale = (float(layout.input_wh[0]), float(layout.input_wh[1]))

    @classmethod
    def is_likely(cls, layout: Layout, outputs: Sequence[TensorSpec]) -> bool:
        return True
