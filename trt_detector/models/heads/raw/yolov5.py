"""YOLOv5 and v7 before their grid and anchors are applied."""

from __future__ import annotations

import dataclasses
import math
from typing import Any, Iterator, Mapping, Sequence

import numpy as np

from trt_detector.core.detections import Detections
from trt_detector.core.errors import ModelError
from trt_detector.core.geometry.boxes import xyxy_from_centres
from trt_detector.core.tensors import TensorSpec
from trt_detector.models.anchors import SET_THE_ANCHORS, STANDARD_ANCHORS, usual_anchors
from trt_detector.models.heads.base import Layout, above, best_class
from trt_detector.models.heads.further import Run
from trt_detector.models.heads.stock import StockHead
from trt_detector.models.heads.tasks import (
    RowContents,
    prototypes_of,
    row_contents,
    without_prototypes,
)

DECODE_ANCHOR_MAPS = """
__device__ Candidate decode(const Tensor* outputs, int index, float threshold) {
  const int row = index, level = find_level(LEVEL_SIZES, index), columns = COLUMNS[level];
  const int cells = LEVEL_SIZES[level] / PER_CELL, anchor = index / cells, cell = index % cells;
  const int step = VALUES_LAST ? 1 : cells;
  const int at = VALUES_LAST ? (IS_TABLE ? row : index) * ROW_WIDTH
                             : anchor * ROW_WIDTH * cells + cell;
  const Tensor map = outputs[IS_TABLE ? 0 : level];
  const float objectness = probability(map[at + 4 * step]);
  if (objectness <= threshold) return no_candidate();
  const Best best = best_of(map, at + FIRST_CLASS * step, step, CLASS_COUNT);
  const float x = (probability(map[at]) - 0.5f) * SCALE_XY[level] + 0.5f + cell % columns;
  const float y = (probability(map[at + step]) - 0.5f) * SCALE_XY[level] + 0.5f + cell / columns;
  const float* size = ANCHORS + 2 * (level * PER_CELL + anchor);
  return from_centre(x * STRIDES[level], y * STRIDES[level],
                     size_in_anchors(map[at + 2 * step]) * size[0],
                     size_in_anchors(map[at + 3 * step]) * size[1],
                     objectness * probability(best.score), best.class_id);
}"""
_USUAL_PER_CELL = 3
_FACE_VALUES = 5 * 2 + 1


def _grid_wh(output: TensorSpec) -> tuple[int, int]:
    return output.shape[3], output.shape[2]


class YoloV5Raw(StockHead):
    """Logits for each grid, as [1,A*(5+C),H,W] or [1,A,H,W,5+C].

    yolov5-face has its landmarks before the classes, in anchor sizes from their cell's corner. Mask
    coefficients follow the classes, and their prototypes are the last output.
    """

    name = "yolov5_raw"
    box_format = ""
    has_logits = True
    first_class = 5
    cuda_decode = (
        "__device__ float size_in_anchors(float value) { return square(2 * probability(value)); }"
        + DECODE_ANCHOR_MAPS
    )
    usual_scale_xy = 2.0

    def __init__(self, layout: Layout, outputs: Sequence[TensorSpec]) -> None:
        super().__init__(layout, outputs)
        held = row_contents(layout)
        self._maps = outputs = outputs[: -1 if held.prototypes else None]
        self.strides = self.find_strides(layout)
        self._grids = [layout.grid_wh(stride) for stride in self.strides]
        levels, cells = len(self.strides), sum(map(math.prod, self._grids))
        self._per_cell = len(layout.anchors) // (2 * levels) or _USUAL_PER_CELL
        self.candidate_count = self._per_cell * cells
        width, left_over = divmod(sum(output.size for output in outputs), self.candidate_count)
        has_width = outputs[0].rank == 4 or outputs[0].shape[-1] == width
        if len(layout.anchors) % (2 * levels) or left_over or width < 6 or not has_width:
            count = len(layout.anchors) // 2 or self._per_cell * levels
            raise ModelError(
                f"{count} anchors do not fit its outputs ({layout.shapes}).",
                "Set `anchors` to the width,height pairs of every grid, from the finest.",
            )
        has_landmarks = held.task == "pose" and self.has_logits and self.name == YoloV5Raw.name
        self.divide_row(
            layout, held if held.prototypes or has_landmarks else RowContents("detect"), width
        )
        anchors = layout.anchors or self.assume_anchors(layout)
        is_unsaid = not (layout.graph.nodes or layout.label_count or self.form.class_columns)
        if is_unsaid and self.class_count == _FACE_VALUES and self.name == YoloV5Raw.name:
            self.refusal = ModelError(  # Only a graph can be probed for raw landmarks.
                f"Its outputs ({layout.shapes}) may hold {_FACE_VALUES} classes, or a face's five "
                "landmarks and one class.",
                "Set `labels` for the classes, or `keypoint_shape` to 5,2.",
            )
        self.anchors = np.array(anchors, np.float32).reshape(levels, -1, 2)
        scale_xy = layout.scale_xy or (self.usual_scale_xy,)
        self.scale_xy = scale_xy * levels if len(scale_xy) == 1 else scale_xy
        if len(self.scale_xy) != levels:
            raise ModelError(
                f"It has {levels} grids, but `scale_xy` has {len(scale_xy)} numbers.",
                "Set `scale_xy` to one number, or one for each grid.",
            )
        if points := self.keypoints:
            is_known = points.width == 2 and self.first_further < self.first_class
            sizes = map(tuple, self.anchors.reshape(-1, 2).tolist())
            runs = [dataclasses.replace(run, scale=size) for run, size in zip(points.runs, sizes)]
            self.keypoints = dataclasses.replace(points, runs=tuple(runs)) if is_known else None

    def runs_from(self, first: int) -> tuple[Run, ...]:
        """Return one for each anchor of each grid."""
        runs = []
        for level, ((columns, rows), stride) in enumerate(zip(self._grids, self.strides)):
            cells = columns * rows
            row_step, step = (1, cells) if self._maps[0].rank == 4 else (self.row_width, 1)
            for anchor in range(self._per_cell):
                at = anchor * cells * self.row_width + first * step
                runs.append(Run(level, cells, at, row_step, step, columns=columns, stride=stride))
        return tuple(runs)

    def find_strides(self, layout: Layout) -> list[int]:
        return [layout.stride_of(_grid_wh(output)) for output in self._maps]

    def assume_anchors(self, layout: Layout) -> Sequence[float]:
        family = self.anchor_family(layout)
        if family:
            self.assumptions.append(
                f"The model's raw heads are read with {family}'s standard anchors. If it was "
                "trained with others, set `anchors`."
            )
            return STANDARD_ANCHORS[family.lower()]
        self.refusal = ModelError(
            f"Its raw outputs ({layout.shapes}) do not say their anchors, and training on other "
            "classes or with another family changes them.",
            SET_THE_ANCHORS,
        )
        return np.repeat(self.strides, 2 * self._per_cell).tolist()  # enough for the probes

    def anchor_family(self, layout: Layout) -> str:
        if self.strides != [8, 16, 32]:
            return ""
        columns = range(self.first_class, self.first_class + self.class_count)
        return usual_anchors(layout.graph, layout.metadata, columns)

    @classmethod
    def select(cls, layout: Layout) -> Sequence[TensorSpec]:
        others, prototypes = without_prototypes(layout)
        maps = [output for output in layout.of_rank(4) or layout.of_rank(5) if output in others]
        strides = {layout.stride_of(_grid_wh(output)) for output in maps}
        depths = {(output.shape[1], *output.shape[4:]) for output in maps}
        if not len(others) == len(maps) == len(strides - {0}) or len(depths) != 1:
            return ()
        return () if layout.has_dfl_maps else sorted(maps, key=lambda out: -out.size) + prototypes

    @classmethod
    def is_likely(cls, layout: Layout, outputs: Sequence[TensorSpec]) -> bool:
        channels = outputs[0].size // math.prod(_grid_wh(outputs[0]))
        # A raw YOLOv8 map has 64 box channels before its classes: 144 is not 3 x (5 + 43).
        raw_v8 = channels == 64 + (layout.label_count or 80) != 3 * (5 + layout.label_count)
        return bool(layout.anchors) or (channels % 3 == 0 and not raw_v8)

    def levels(self, outputs: Sequence[np.ndarray]) -> Iterator[np.ndarray]:
        """Yield each grid's values as (anchors, cells, `row_width`)."""
        for output in outputs[: len(self.strides)]:
            if output.ndim == 4:
                yield output.reshape(self._per_cell, self.row_width, -1).transpose(0, 2, 1)
            else:
                yield output.reshape(self._per_cell, -1, self.row_width)

    def score_columns(self, outputs: Sequence[np.ndarray]) -> np.ndarray:
        end = self.first_class + self.class_count
        return np.vstack([rows for level in self.levels(outputs) for rows in level[..., 4:end]])

    def decode(self, outputs: Sequence[np.ndarray], threshold: float) -> Detections:
        found, start = [], 0
        for level, values in enumerate(self.levels(outputs)):
            objectness = self.probability(values[..., 4])
            kept = above(objectness, threshold)
            anchor, cell = np.divmod(kept, objectness.shape[1])
            rows = values[anchor, cell]
            cells = np.stack(np.divmod(cell, self._grids[level][0])[::-1], 1).astype(np.float32)
            centres = (self.probability(rows[:, :2]) - 0.5) * self.scale_xy[level] + 0.5 + cells
            sizes = self.size_in_anchors(rows[:, 2:4]) * self.anchors[level, anchor]
            best, class_ids = best_class(self.class_scores(rows))
            found.append(
                Detections(
                    xyxy=xyxy_from_centres(centres * self.strides[level], sizes),
                    scores=objectness[anchor, cell] * self.probability(best),
                    class_ids=class_ids,
                    ids=start + kept if self.task != "detect" else None,
                )
            )
            start += objectness.size
        return Detections.join(found)

    def size_in_anchors(self, values: np.ndarray) -> np.ndarray:
        return (2 * self.probability(values)) ** 2

    def stored_options(self) -> Mapping[str, Any]:
        # Assumed anchors are assumed again on loading, with their warning.
        anchors = () if self.assumptions else self.anchors.ravel().tolist()
        return {**super().stored_options(), "anchors": anchors, "scale_xy": self.scale_xy}

    def cuda_constants(self) -> Mapping[str, Any]:
        return {
            "VALUES_LAST": int(self.outputs[0].rank != 4),
            "PER_CELL": self._per_cell,
            "LEVEL_SIZES": [self._per_cell * math.prod(grid) for grid in self._grids],
            "COLUMNS": [columns for columns, _ in self._grids],
            "SCALE_XY": self.scale_xy,
            "STRIDES": self.strides,
            "ANCHORS": self.anchors.ravel().tolist(),
        }

    def form_constants(self) -> Mapping[str, Any]:
        return {**super().form_constants(), "IS_TABLE": int(self.outputs[0].rank == 3)}


class YoloV5Undecoded(YoloV5Raw):
    """[1,N,5+C]: the rows of all grids after their sigmoid."""

    name = "yolov5_undecoded"
    is_settled_by_probes = True
    has_logits = False

    def find_strides(self, layout: Layout) -> list[int]:
        return list(layout.strides_for(self.outputs[0].shape[1], _USUAL_PER_CELL))

    @classmethod
    def select(cls, layout: Layout) -> Sequence[TensorSpec]:
        tables = layout.of_rank(3)
        fits = len(tables) == 1 and layout.strides_for(tables[0].shape[1], _USUAL_PER_CELL)
        return tables if fits and tables[0].shape[2] > 5 and not prototypes_of(layout) else ()

    @classmethod
    def is_likely(cls, layout: Layout, outputs: Sequence[TensorSpec]) -> bool:
        return False  # The shape is that of a decoded YOLOv5.

    def levels(self, outputs: Sequence[np.ndarray]) -> Iterator[np.ndarray]:
        ends = np.cumsum([self._per_cell * math.prod(grid) for grid in self._grids])
        return super().levels(np.split(outputs[0], ends[:-1], axis=1))
