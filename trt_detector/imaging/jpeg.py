"""A JPEG that is decoded only where, and only as finely as, its pixels are needed."""

from __future__ import annotations

import contextlib
import threading

import cv2
import numpy as np

from trt_detector.core.encodings import ENCODINGS
from trt_detector.core.errors import FrameError
from trt_detector.core.frame import Frame
from trt_detector.imaging.jpeg_scan import scan_is_short

_REDUCTIONS = {
    8: cv2.IMREAD_REDUCED_GRAYSCALE_8,  # With IMREAD_COLOR added, these give colour.
    4: cv2.IMREAD_REDUCED_GRAYSCALE_4,
    2: cv2.IMREAD_REDUCED_GRAYSCALE_2,
    1: cv2.IMREAD_GRAYSCALE,
}


def damaged_picture(content: bytes) -> FrameError:
    return FrameError(
        f"The picture ({len(content)} bytes) is cut short or damaged.", "Check its source."
    )


class JpegFrame(Frame):
    """Reading `data` decodes it on the CPU, once, or raises FrameError."""

    content: bytes
    may_have_gaps: bool  # whether it may have lost bytes on its way from a camera
    from_the_gpu: Frame | None = None  # the pixels, if a GPU has decoded and sent them back
    _name: str
    _decoded: dict[int, Frame]  # by reduction
    _lock: threading.Lock

    def __init__(
        self, content: bytes, width: int, height: int, encoding: str, may_have_gaps: bool = True
    ) -> None:
        """`encoding` is bgr8, rgb8 or mono8: how to read the channels that OpenCV would give."""
        pixels = ENCODINGS[encoding]
        vars(self).update(width=width, height=height, step=width * pixels.bytes_per_pixel)
        vars(self).update(encoding=pixels, content=content, may_have_gaps=may_have_gaps)
        vars(self).update(_name=encoding, _decoded={}, _lock=threading.Lock())

    @property
    def data(self) -> np.ndarray:  # type: ignore[override]
        return self.reduced(1).data

    def reduced(self, most: float, or_finer: bool = False) -> Frame:
        width, height = self.size_wh
        by = next(by for by in _REDUCTIONS if by <= max(most, 1) and width % by == height % by == 0)
        with self._lock:
            if or_finer and self.from_the_gpu is not None:
                return self.from_the_gpu
            if or_finer:
                by = min([by, *self._decoded])
            if by not in self._decoded:
                self._decoded[by] = self._decode(by)
            return self._decoded[by]

    def has_gaps(self, pixels: np.ndarray | None = None) -> bool:
        """Tell whether bytes were lost inside it, which no decoder reports."""
        return not self._decoded and scan_is_short(self.content, pixels)

    def keep(self, pixels: np.ndarray) -> None:
        vars(self).update(from_the_gpu=Frame(pixels, *self.size_wh, self.step, self.encoding))

    def _decode(self, by: int) -> Frame:
        colour = cv2.IMREAD_COLOR if self.encoding.bytes_per_pixel == 3 else 0
        flags, pixels = _REDUCTIONS[by] | colour | cv2.IMREAD_IGNORE_ORIENTATION, None
        with contextlib.suppress(cv2.error):
            pixels = cv2.imdecode(np.frombuffer(self.content, np.uint8), flags)
        width, height = self.width // by, self.height // by
        if pixels is None or pixels.shape[:2] != (height, width) or self.has_gaps(pixels):
            raise damaged_picture(self.content)
        return Frame.from_buffer(pixels, width, height, self._name)
