"""Which labelled objects a detector could not have seen."""

from __future__ import annotations

import numpy as np

from trt_detector.core.detections import Detections
from trt_detector.core.geometry.boxes import areas, intersections
from trt_detector.core.geometry.view import View
from trt_detector.media.ignore_mask import IgnoreMask


def out_of_view(
    xyxy: np.ndarray, roi: tuple[int, ...], mask: IgnoreMask | None, size_wh: tuple[int, int]
) -> np.ndarray:
    """Tell for each box whether it lies mostly outside `roi`, or under the mask."""
    hidden = np.zeros(len(xyxy), bool)
    if roi:
        in_view = intersections(xyxy, np.array(View(roi=roi).check(size_wh).xyxy))
        hidden = areas(in_view) < areas(xyxy) / 2
    if mask:
        hidden |= mask.hides(Detections(xyxy, hidden, hidden), size_wh)  # It reads only the boxes.
    return hidden
