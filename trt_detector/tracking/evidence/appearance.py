"""What a box looks like: histograms of brightness and colour in its top, middle and bottom."""

from __future__ import annotations

from typing import NamedTuple

import cv2
import numpy as np

from trt_detector.core.frame import Frame
from trt_detector.core.geometry.pixel_geometry import clip_boxes
from trt_detector.imaging.thumbnail import thumbnail

_PIXELS = 20_000
_BANDS, _BINS = 3, 16
LOOK_SIZE = _BANDS * 3 * _BINS
# The samples of a box, in widths and heights from its corner. Its rim is mostly background.
_ACROSS, _DOWN = np.linspace([0.25], 0.75, 6), np.linspace([0.075], 0.925, 6 * _BANDS)
_BAND_STARTS = 3 * _BINS * np.arange(_BANDS)[:, None, None]  # in a look
_SAMPLES = len(_ACROSS) * len(_DOWN)
_COLOUR_EDGES = (-48, -32, -20, -13, -8, -4, -2, 0, 2, 4, 8, 13, 20, 32, 48)
_MOST_EVIDENCE = 8.0  # for equal looks
_NEUTRAL_DISTANCE = 0.2  # as common between two views of one object as between two objects
_VIEWS_REMEMBERED = 10


def _bins_of_levels() -> np.ndarray:
    """Most things are dark or nearly grey, so the bins are narrowest there."""
    levels = np.arange(256)
    brightness = np.sqrt(levels / 256) * _BINS
    colour = _BINS + np.digitize(levels - 127.5, _COLOUR_EDGES)
    return np.dstack([brightness, colour, colour + _BINS]).astype(np.uint8)


_BIN_OF_LEVEL = _bins_of_levels()
_BIN_OF_GREY = (_BIN_OF_LEVEL[:, :, :1] + _BINS * np.arange(3)).astype(np.uint8)


class Picture(NamedTuple):
    """A small copy of a frame, kept until the frame's detections come."""

    bgr: np.ndarray
    size_wh: tuple[int, int]  # of the frame

    @classmethod
    def of(cls, frame: Frame) -> Picture:
        return cls(thumbnail(frame, _PIXELS), frame.size_wh)

    def looks(self, xyxy: np.ndarray) -> np.ndarray:
        """Return the boxes' histograms, (N, LOOK_SIZE). Each row sums to 1."""
        height, width = self.bgr.shape[:2]
        corners = xyxy * ((width / self.size_wh[0], height / self.size_wh[1]) * 2)
        left, top, right, bottom = clip_boxes(corners, (width - 1, height - 1)).T
        # The boxes are the last axis, as NumPy is slow over short ones.
        columns = (left + (right - left) * _ACROSS).astype(np.intp)
        rows = (top + (bottom - top) * _DOWN).astype(np.intp)
        places = (rows * width)[:, None] + columns
        bgr = self.bgr.reshape(-1, 3).take(places.reshape(1, -1), axis=0)  # One row is quickest.
        if self._is_grey():  # Its colours would all agree, and pass for a likeness.
            bins = cv2.LUT(bgr, _BIN_OF_GREY)
        else:
            bins = cv2.LUT(cv2.cvtColor(bgr, cv2.COLOR_BGR2YCrCb), _BIN_OF_LEVEL)
        starts = (_BAND_STARTS + LOOK_SIZE * np.arange(len(xyxy))).repeat(3, axis=2)
        slots = bins.reshape(_BANDS, -1, starts.shape[2]) + starts
        looks = np.bincount(slots.ravel(), minlength=len(xyxy) * LOOK_SIZE).astype(np.float32)
        looks *= np.float32(1 / (3 * _SAMPLES))
        return looks.reshape(-1, LOOK_SIZE)

    def _is_grey(self) -> bool:
        # A few pixels settle it for most pictures in colour.
        if any(max(bgr) - min(bgr) > 4 for bgr in self.bgr[::64, ::64].reshape(-1, 3).tolist()):
            return False
        blue, green, red = self.bgr[::8, ::8].astype(np.int16).transpose(2, 0, 1)
        return bool((abs(blue - green) + abs(red - green)).max() <= 4)


def evidence(looks: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Return how strongly each pair of rows speaks for one object, or against it if negative."""
    distance = 1 - np.sqrt(looks * others).sum(axis=1)  # Hellinger's, squared
    return _MOST_EVIDENCE * (1 - distance / _NEUTRAL_DISTANCE)


def remembered(
    looks: np.ndarray, weights: np.ndarray, new: np.ndarray, covered: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the running means with the new looks in them, and their weights."""
    clear = np.maximum(1 - 2 * covered, 0.02).astype(np.float32)  # A covered box shows another.
    weights = np.minimum(weights + clear, _VIEWS_REMEMBERED)
    return looks + (clear / weights)[:, None] * (new - looks), weights
