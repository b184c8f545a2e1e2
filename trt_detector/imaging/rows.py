"""The bytes of a frame that a crop and a bilinear resize read.

From 1080p to 640x360 that is one row in three.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from trt_detector.core.encodings import Family
from trt_detector.core.frame import Frame
from trt_detector.core.geometry.view import Crop

_LARGEST_SHARE = 0.8  # Above it, gathering rows takes longer than uploading them all.
_NEIGHBOURS = 2  # A Bayer or YUV pixel is made from others up to this far away.
_COLUMN_GRAIN = 16  # Uploads are quicker in whole runs of this. Bayer and YUV need it even.


@dataclass(frozen=True, eq=False)
class Rows:
    indices: np.ndarray  # a group of source rows for every row of the result, in its order
    each: int  # rows in a group: 1, or 2 where the resize blends neighbours
    stride: int  # from one group to the next, or 0 if that varies

    def table(self, frame: Frame) -> np.ndarray:
        """Return the frame's bytes, a row a line, down to the last row that is read."""
        return frame.data[: (int(self.indices[-1]) + 1) * frame.step].reshape(-1, frame.step)

    def groups(self, frame: Frame) -> np.ndarray:
        """Return a view with a line for each group. They must lie evenly apart."""
        shape = len(self.indices) // self.each, self.each * frame.step
        start, strides = int(self.indices[0]) * frame.step, (self.stride * frame.step, 1)
        return np.ndarray(shape, np.uint8, frame.data, start, strides)  # type: ignore[arg-type]


def rows_read(frame: Frame, crop: Crop, target_height: int) -> Rows | None:
    """Return None where the whole crop is needed, or is as quick."""
    if frame.encoding.family not in (Family.PACKED, Family.PACKED_16, Family.YUV422):
        return None  # A pixel of the others is made from several rows.
    rows = _rows_between(crop.y, crop.height, target_height, crop.width / frame.width)
    # The last row may come without its padding.
    return rows if rows and (int(rows.indices[-1]) + 1) * frame.step <= frame.data.size else None


@lru_cache(maxsize=64)
def _rows_between(
    first: int, source_height: int, target_height: int, share_of_row: float
) -> Rows | None:
    """Work out the same rows as `sample_at` in detection/cuda/preprocess.cu."""
    scaled = (2 * np.arange(target_height) + 1) * source_height - target_height
    before, rest = np.divmod(scaled, 2 * target_height)
    each = 2 if rest.any() else 1
    if each * target_height > _LARGEST_SHARE * source_height * share_of_row:
        return None
    stride = 0 if source_height % target_height else source_height // target_height
    return Rows((first + before[:, None] + np.arange(each)).ravel(), each, stride)


def window_around(frame: Frame, crop: Crop) -> Crop:
    """Return a rectangle that holds what a crop's colours come from, in the frame's pattern."""
    is_packed = frame.encoding.family in (Family.PACKED, Family.PACKED_16)
    margin, row_grain = (0, 1) if is_packed else (_NEIGHBOURS, 2)
    x, width = _span_around(crop.x, crop.width, margin, _COLUMN_GRAIN, frame.width)
    y, height = _span_around(crop.y, crop.height, margin, row_grain, frame.height)
    return Crop(x, y, width, height)


def _span_around(start: int, length: int, margin: int, grain: int, side: int) -> tuple[int, int]:
    first = max(start - margin, 0) // grain * grain
    return first, min(math.ceil((start + length + margin) / grain) * grain, side) - first


def planes_of(frame: Frame, window: Crop) -> list[np.ndarray]:
    """Return views of a window's bytes, a row a line. NV12 has a second, for the chroma."""
    x, y, width, height = window
    pixel = frame.encoding.bytes_per_pixel
    planes = [(y * frame.step + x * pixel, (height, width * pixel), frame.step)]
    if frame.encoding.family is Family.YUV420:
        start = frame.height * frame.step + y // 2 * frame.chroma_step + x
        planes.append((start, ((height + 1) // 2, width + width % 2), frame.chroma_step))
    return [
        np.ndarray(shape, np.uint8, frame.data, start, (step, 1))  # type: ignore[arg-type]
        for start, shape, step in planes
    ]
