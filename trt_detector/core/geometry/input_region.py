"""Where a frame, or a part of it, lies inside the network's input, and the way back."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property, lru_cache

import numpy as np

from trt_detector.core.detections import Detections
from trt_detector.core.geometry.mask_patches import cut_to
from trt_detector.core.geometry.pixel_geometry import turn_points, turn_size
from trt_detector.core.geometry.view import Crop

RESIZE_MODES = ("letterbox", "top_left", "stretch")


@dataclass(frozen=True)
class InputRegion:
    """The source's `crop`, turned clockwise by `quarters`, fills this rectangle of the input."""

    source_wh: tuple[int, int]
    left: int
    top: int
    width: int
    height: int
    crop: Crop
    quarters: int = 0

    @cached_property
    def resized_wh(self) -> tuple[int, int]:
        """The size that the crop is resized to, before it is turned."""
        return turn_size((self.width, self.height), self.quarters)

    @cached_property
    def is_cropped(self) -> bool:
        return self.crop[2:] != self.source_wh

    @cached_property
    def reduction(self) -> int:
        """The most that a JPEG may shrink without losing detail or moving the crop's edges."""
        most = min(self.crop.width / self.resized_wh[0], self.crop.height / self.resized_wh[1])
        return next(
            by for by in (8, 4, 2, 1) if by <= max(most, 1) and not any(n % by for n in self.crop)
        )

    @cached_property
    def source_matrix(self) -> np.ndarray:
        """The 2x3 matrix from a point of the input to the source's pixels."""
        origin, scale = self._way_back
        points = np.array([(0, 0), (1, 0), (0, 1)], float) - origin
        points = turn_points(points, -self.quarters, (self.width, self.height))
        zero, *units = points * (scale[::-1] if self.quarters % 2 else scale)
        return np.column_stack([*(units - zero), zero + self.crop[:2]])

    def to_source(self, found: Detections) -> Detections:
        """Map objects from input pixels to source pixels, and drop those outside the crop."""
        if len(found.columns()) == 3:  # only boxes, scores and classes
            return self._boxes_to_source(found)
        x, y, width, height = self.crop
        upright_wh = turn_size((width, height), self.quarters)
        found = found.moved(*self._way_back).turned(-self.quarters, upright_wh)
        found = found.clipped((width, height))
        if not self.is_cropped:
            return found
        found = replace(found, masks=found.masks and cut_to(found.masks, found.xyxy))
        return found.moved((-x, -y)).clipped(self.source_wh)

    def _boxes_to_source(self, found: Detections) -> Detections:
        """A shortcut for plain boxes, which turns, scales and moves them in one step."""
        sides, origin, scale, low, high = self._way_back_for_boxes
        xyxy = (found.xyxy.take(sides, axis=1) - origin) * scale + low
        np.minimum(np.maximum(xyxy, low, out=xyxy), high, out=xyxy)
        found = Detections(xyxy, found.scores, found.class_ids)
        has_extent = xyxy[:, 2:] > xyxy[:, :2]
        return found if has_extent.all() else found[has_extent.all(axis=1)]

    @cached_property
    def _way_back_for_boxes(self) -> tuple[np.ndarray, ...]:
        sides = np.roll(np.arange(4), -self.quarters)  # of the input, for each of the source's
        edges = np.array([self.left, self.top, self.left + self.width, self.top + self.height])
        start, end = edges[sides].reshape(2, 2)
        pairs = start, self.crop[2:] / (end - start), self.crop[:2], self.crop.xyxy[2:]
        return (sides, *(np.tile(pair, 2).astype(np.float32) for pair in pairs))

    @cached_property
    def _way_back(self) -> tuple[np.ndarray, np.ndarray]:
        """The origin and scale that lead to the upright crop's pixels."""
        scale = np.divide(self.crop[2:], self.resized_wh).astype(np.float32)
        origin = np.array((self.left, self.top), np.float32)
        return origin, scale[::-1] if self.quarters % 2 else scale


@lru_cache(maxsize=1024)
def place(
    source_wh: tuple[int, int],
    input_wh: tuple[int, int],
    mode: str,
    crop: Crop | None = None,
    rotation: int = 0,
) -> InputRegion:
    """`letterbox` keeps the aspect and centres, `top_left` keeps it in the corner."""
    crop, quarters = crop or Crop(0, 0, *source_wh), rotation // 90
    if mode == "stretch":
        return InputRegion(source_wh, 0, 0, *input_wh, crop, quarters)
    upright_wh = turn_size(crop[2:], quarters)
    scale = min(input_wh[0] / upright_wh[0], input_wh[1] / upright_wh[1])
    width, height = (max(1, round(side * scale)) for side in upright_wh)
    if mode == "top_left":
        return InputRegion(source_wh, 0, 0, width, height, crop, quarters)
    left, top = (input_wh[0] - width) // 2, (input_wh[1] - height) // 2
    return InputRegion(source_wh, left, top, width, height, crop, quarters)
