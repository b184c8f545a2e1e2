"""A small BGR copy of a frame. It reads only the pixels that it keeps, whatever the encoding."""

from __future__ import annotations

import math

import cv2
import numpy as np
from numpy.lib.stride_tricks import as_strided

from trt_detector.core.encodings import ENCODINGS, Family
from trt_detector.core.frame import Frame
from trt_detector.imaging.bit_depth import bits_of
from trt_detector.imaging.convert import to_bgr


def thumbnail(frame: Frame, pixels: int) -> np.ndarray:
    """Return a new (H, W, 3) uint8 picture of the whole frame, with at most about `pixels`."""
    frame = frame.reduced(math.sqrt(frame.width * frame.height / pixels), or_finer=True)
    scale, family = math.sqrt(pixels / (frame.width * frame.height)), frame.encoding.family
    if scale >= 1 or min(frame.size_wh) * scale < 4:
        return to_bgr(frame).copy()
    # Where neighbours share their colour, whole squares of four are kept.
    side = 1 if family in (Family.PACKED, Family.PACKED_16) else 2
    columns, rows = (int(each * scale) // side for each in frame.size_wh)
    if frame.encoding is ENCODINGS["bgr8"]:
        return cv2.resize(frame.samples(), (columns, rows), interpolation=cv2.INTER_NEAREST)
    across, down = frame.width // side, frame.height // side

    def pick(start: int, step: int) -> np.ndarray:
        size = side * frame.encoding.bytes_per_pixel
        cells = as_strided(frame.data[start:], (down, across, size), (step, size, 1))
        return cv2.resize(cells, (columns, rows), interpolation=cv2.INTER_NEAREST).reshape(rows, -1)

    data = np.hstack([pick(row * frame.step, side * frame.step) for row in range(side)])
    step = data.shape[1] // side
    if family is Family.YUV420:
        data = np.append(data, pick(frame.height * frame.step, frame.chroma_step))
    small = Frame(data.ravel(), columns * side, rows * side, step, frame.encoding, bits_of(frame))
    return to_bgr(small)
