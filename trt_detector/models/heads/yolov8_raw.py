"""YOLOv8 and 11, raw: for each grid, distances [1,4*BINS,H,W] and class logits [1,C,H,W].

The distances run from a cell's centre to the box's sides. With several bins, each is the mean of
a softmax over 0, 1, 2... cells (DFL).
"""

from __future__ import annotations

from typing import Any, Mapping, Sequence

import numpy as np

from trt_detector.core.detections import Detections
from trt_detector.models.heads.base import above, best_class, sigmoid
from trt_detector.models.heads.split_maps import SplitMaps

BOX_FROM_DISTANCES = """
__device__ float side_distance(const Tensor& boxes, int side, int cell, int cells) {
  const int first = side * BINS * cells + cell;
  if (BINS == 1) return boxes[first];
  const float highest = best_of(boxes, first, cells, BINS).score;
  float total = 0, weighted = 0;
  for (int bin = 0; bin < BINS; bin++) {
    const float weight = expf(boxes[first + bin * cells] - highest);
    total += weight;
    weighted += weight * bin;
  }
  return weighted / total;
}

__device__ Candidate box_at(const Tensor* outputs, int level, int cell, float score,
                            float class_id) {
  const Tensor boxes = outputs[2 * level];
  const int cells = CELLS[level], columns = COLUMNS[level];
  const float x = cell % columns + 0.5f, y = cell / columns + 0.5f, stride = STRIDES[level];
  return {(x - side_distance(boxes, 0, cell, cells)) * stride,
          (y - side_distance(boxes, 1, cell, cells)) * stride,
          (x + side_distance(boxes, 2, cell, cells)) * stride,
          (y + side_distance(boxes, 3, cell, cells)) * stride, score, class_id};
}
"""


class YoloV8Raw(SplitMaps):
    name = "yolov8_raw"
    roles = ("boxes", "classes")
    cuda_decode = (
        BOX_FROM_DISTANCES
        + """
    __device__ Candidate decode(const Tensor* outputs, int index, float threshold) {
      const int level = find_level(CELLS, index);
      const Tensor classes = outputs[2 * level + 1];
      const Best best = best_of(classes, index, CELLS[level], CLASS_COUNT);
      const float score = sigmoid(best.score);
      if (score <= threshold) return no_candidate();
      return box_at(outputs, level, index, score, best.class_id);
    }"""
    )

    @classmethod
    def takes(cls, channels: Sequence[int]) -> bool:
        return channels[0] % 4 == 0

    @property
    def bins(self) -> int:
        return self.outputs[0].shape[1] // 4

    def decode(self, outputs: Sequence[np.ndarray], threshold: float) -> Detections:
        levels = []
        for level, (boxes, classes) in self.levels(outputs):
            cells, scores, class_ids = self.candidates(classes, threshold)
            distances = _distances(boxes[:, cells].T.reshape(-1, 4, self.bins))
            centres = self.cell_xy(level, cells) + 0.5
            xyxy = np.hstack([centres - distances[:, :2], centres + distances[:, 2:]])
            levels.append((xyxy * self.strides[level], scores, class_ids))
        return Detections(*map(np.concatenate, zip(*levels)))

    def candidates(self, logits: np.ndarray, threshold: float) -> tuple[np.ndarray, ...]:
        """(C, cells) logits to the cells, scores and classes of the candidates."""
        cells = above(sigmoid(logits.max(axis=0)), threshold)
        best, class_ids = best_class(logits[:, cells].T)
        return cells, sigmoid(best), class_ids

    def cuda_constants(self) -> Mapping[str, Any]:
        return {**super().cuda_constants(), "BINS": self.bins}


def _distances(bins: np.ndarray) -> np.ndarray:
    """(N, 4, BINS) to (N, 4)."""
    if bins.shape[2] == 1:
        return bins[..., 0]
    weights = np.exp(bins - bins.max(axis=2, keepdims=True))
    return (weights * np.arange(bins.shape[2], dtype=np.float32)).sum(axis=2) / weights.sum(axis=2)
