"""The picture that says which part of a camera's frames is ignored: the black part."""

from __future__ import annotations

import functools
import io
import os
from pathlib import Path
from typing import Any, Sequence

import cv2
import numpy as np
from PIL import Image, ImageOps

from trt_detector.core.detections import Detections
from trt_detector.core.errors import FrameError, MisfitError, UsageError
from trt_detector.core.files import read_bytes, user_path
from trt_detector.core.frame import check_size
from trt_detector.core.geometry.boxes import areas, cell_grid, oriented_points
from trt_detector.core.geometry.input_region import InputRegion
from trt_detector.core.geometry.view import Crop
from trt_detector.core.limits import MAX_FRAME_BYTES

MOSTLY = 0.501  # A box that is just half black stays, however the sums are rounded.
SAMPLES = 8  # An oriented box is judged by this many small upright ones along each side.
_MOST_CELLS = 512  # along a side of `sums`
_ASPECT_TOLERANCE = 0.01
_MOST_SHADOWS = 10
_MASKS_REMEMBERED = 8  # one for each camera
_PAINT_IT = "Paint what should be ignored black, and the rest white."


class IgnoreMask:
    """It lies over the whole source frame, before any rotation or region, at any resolution.

    Attributes:
        sums: Element (y, x) adds up the black of the cells above and left of it, 255 for each
            full one. So any box costs a few look-ups, in detection/cuda/ignore_mask.cuh too.
    """

    def __init__(self, watched: np.ndarray, name: str = "given") -> None:
        """`watched` is (H, W), and false where the frame is ignored."""
        self.name, self.size_wh = name, (watched.shape[1], watched.shape[0])
        if not watched.any():
            raise UsageError(f"The `ignore_mask` {name} is all black: it ignores all.", _PAINT_IT)
        black = np.where(watched, np.uint8(0), np.uint8(255))
        self._resized = functools.lru_cache(8)(functools.partial(_watched_at, black))
        shrink = min(_MOST_CELLS / max(self.size_wh), 1)
        columns, rows = (max(round(side * shrink), 1) for side in self.size_wh)
        self.sums = cv2.integral(cv2.resize(black, (columns, rows), interpolation=cv2.INTER_AREA))

    @classmethod
    def read(cls, path: str | os.PathLike[str]) -> IgnoreMask:
        return cls(_watched_in(*_decode(path), str(path)), str(path))

    @classmethod
    def from_array(cls, picture: np.ndarray) -> IgnoreMask:
        """It is read as a file of the same pixels would be."""
        pixels = np.atleast_3d(np.asarray_chkfinite(picture, np.float32))
        is_clear = np.zeros(pixels.shape[:2], bool)
        if pixels.shape[2] in (2, 4):
            pixels, is_clear = pixels[..., :-1], pixels[..., -1] <= pixels[..., -1].max() / 2
        return cls(_watched_in(pixels, is_clear, "array"), "array")

    def check_fits(self, source_wh: tuple[int, int], roi: Sequence[int] = ()) -> None:
        if not self._has_aspect(*source_wh):
            is_turned = self._has_aspect(*source_wh[::-1])
            raise MisfitError(
                "The `ignore_mask` {} is {}x{}, which is not the aspect ratio of the {}x{} "
                "frame.".format(self.name, *self.size_wh, *source_wh),
                "Draw it over a whole frame as the camera gives it"
                + (", before any `rotation`." if is_turned else "."),
            )
        if roi and self._covers(Crop(*roi), source_wh):
            raise MisfitError(
                f"The `ignore_mask` {self.name} is black all over the `roi` "
                f"{','.join(map(str, roi))}, so nothing could be found.",
                "Give both in the whole frame's pixels, as the camera sends it.",
            )

    def _covers(self, crop: Crop, source_wh: tuple[int, int]) -> bool:
        """Tell whether all the cells that lie inside the crop are black."""
        corners = np.reshape(crop.xyxy, (2, 2)) * (np.array(self.sums.shape[::-1]) - 1)
        (left, top), (right, bottom) = -(-corners[0] // source_wh), corners[1] // source_wh
        sums = self.sums[top : bottom + 1, left : right + 1]
        if min(sums.shape) < 2:
            return False
        black = sums[-1, -1] - sums[-1, 0] - sums[0, -1] + sums[0, 0]
        return bool(black == 255 * (len(sums) - 1) * (sums.shape[1] - 1))

    def _has_aspect(self, width: int, height: int) -> bool:
        tolerance = max(_ASPECT_TOLERANCE, 0.5 / min(self.size_wh))  # Its sides were rounded.
        return abs(self.size_wh[0] * height / (self.size_wh[1] * width) - 1) <= tolerance

    def watched(
        self, source_wh: tuple[int, int], size_wh: tuple[int, int] | None = None
    ) -> np.ndarray:
        """Return read-only (H, W) bools, false where ignored, at `size_wh` or the frame's size."""
        self.check_fits(source_wh)
        return self._resized(tuple(size_wh or source_wh))

    def hides(self, found: Detections, source_wh: tuple[int, int]) -> np.ndarray:
        """Tell for each box, in source pixels, whether its part in the frame is mostly black."""
        return self._hides(found, (0, 0, *source_wh), self._scale(source_wh) * np.eye(2, 3))

    def hides_in_input(self, found: Detections, where: InputRegion) -> np.ndarray:
        """The same for boxes in the pixels of the network's input."""
        return self._hides(found, *self.seen_from(where))

    def seen_from(self, where: InputRegion) -> tuple[tuple[int, ...], np.ndarray]:
        """Return the corners of the input's filled part, and the 2x3 map from there to cells."""
        limits = where.left, where.top, where.left + where.width, where.top + where.height
        return limits, self._scale(where.source_wh) * where.source_matrix

    def _scale(self, source_wh: tuple[int, int]) -> np.ndarray:
        self.check_fits(source_wh)
        return ((np.array(self.sums.shape[::-1]) - 1) / source_wh)[:, None]

    def _hides(self, found: Detections, limits: tuple[int, ...], matrix: np.ndarray) -> np.ndarray:
        parts = found.xyxy[:, None] if found.xywhr is None else _samples(found.xywhr)
        corners = np.clip(parts.reshape(*parts.shape[:2], 2, 2), limits[:2], limits[2:])
        corners[..., 1, :] = corners.max(axis=2)  # A box of negative size is empty.
        corners = corners @ matrix[:, :2].T + matrix[:, 2]
        boxes = np.concatenate([corners.min(axis=2), corners.max(axis=2)], axis=2)
        left, top, right, bottom = np.moveaxis(boxes, 2, 0)
        black = self._sum_to(right, bottom) - self._sum_to(left, bottom)
        black -= self._sum_to(right, top) - self._sum_to(left, top)
        area = areas(boxes).sum(axis=1)
        return (area > 0) & (black.sum(axis=1) > MOSTLY * 255 * area)

    def _sum_to(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        sums = self.sums
        column = np.clip(x.astype(int), 0, sums.shape[1] - 2)
        row = np.clip(y.astype(int), 0, sums.shape[0] - 2)
        across, down = x - column, y - row
        upper = sums[row, column] * (1 - across) + sums[row, column + 1] * across
        lower = sums[row + 1, column] * (1 - across) + sums[row + 1, column + 1] * across
        return upper * (1 - down) + lower * down


def load_mask(value: str | IgnoreMask) -> IgnoreMask | None:
    """Return the mask that a value of `ignore_mask` stands for."""
    if isinstance(value, IgnoreMask):
        return value
    return IgnoreMask.read(value) if value else None


def remembered_mask(value: Any) -> Any:
    """Return the mask of a path or an array, which is read again only once it has changed.

    Any other value is returned as it is, for the setting's own parser to judge.
    """
    if isinstance(value, np.ndarray) and value.ndim in (2, 3) and value.size:
        return _mask_of_pixels(value.tobytes(), value.shape, value.dtype)
    if isinstance(value, (str, os.PathLike)) and os.path.isfile(path := user_path(value)):
        now = path.stat()
        return _mask_of_file(path, (now.st_dev, now.st_ino, now.st_size, now.st_ctime_ns))
    return value


@functools.lru_cache(_MASKS_REMEMBERED)
def _mask_of_pixels(content: bytes, shape: tuple[int, ...], dtype: np.dtype) -> IgnoreMask:
    return IgnoreMask.from_array(np.frombuffer(content, dtype).reshape(shape))


@functools.lru_cache(_MASKS_REMEMBERED)
def _mask_of_file(path: Path, version: tuple[int, ...]) -> IgnoreMask:
    return IgnoreMask.read(path)


def _samples(xywhr: np.ndarray) -> np.ndarray:
    """(N, 5) oriented boxes to (N, SAMPLES², 4) upright squares that are spread over each."""
    centres = oriented_points(xywhr, cell_grid(SAMPLES))
    half = np.sqrt(np.maximum(xywhr[:, None, 2:4], 0).prod(axis=2, keepdims=True)) / (2 * SAMPLES)
    return np.concatenate([centres - half, centres + half], axis=2)


def _watched_at(black: np.ndarray, size_wh: tuple[int, int]) -> np.ndarray:
    watched = cv2.resize(black, size_wh, interpolation=cv2.INTER_AREA) < 128
    watched.flags.writeable = False
    return watched


def _watched_in(colours: np.ndarray, is_clear: np.ndarray, name: str) -> np.ndarray:
    brightness = functools.reduce(np.maximum, np.moveaxis(colours, 2, 0))
    # An array of truths is often saved as 0 and 1. Otherwise black has room for a JPEG's noise.
    highest = float(brightness.max())
    white = 1 if highest == 1 else max(highest, 255)
    is_black = (brightness <= white / 8) & ~is_clear
    if _is_a_photo(brightness, is_black, is_clear, white):
        raise UsageError(
            f"The `ignore_mask` {name} looks like a photo, whose shadows cannot be told from "
            "black paint.",
            _PAINT_IT,
        )
    if not is_black.any() and (is_clear.any() or np.ptp(colours, axis=(0, 1)).max() > white / 8):
        drawn = "transparent parts" if is_clear.any() else "colours or greys"
        raise UsageError(f"The `ignore_mask` {name} has {drawn}, but no black.", _PAINT_IT)
    return ~is_black


def _is_a_photo(
    brightness: np.ndarray, is_black: np.ndarray, is_clear: np.ndarray, white: float
) -> bool:
    """A drawing is mostly a few flat shades, and has few dark spots that are not its paint."""
    shades = np.histogram(brightness[~is_black & ~is_clear], 64, (0, white))[0]
    if np.sort(shades)[-3:].sum() < 0.6 * shades.sum():
        return True
    if not is_black.any():
        return False
    count, spots = cv2.connectedComponents(is_black.astype(np.uint8))
    is_paint = is_black & (brightness <= np.median(brightness[is_black]) + white / 32)
    return count - 1 - len(np.unique(spots[is_paint])) > _MOST_SHADOWS


def _decode(path: str | os.PathLike[str]) -> tuple[np.ndarray, np.ndarray]:
    """Return the (H, W, channels) colours as a viewer shows them, and where it is transparent."""
    content = read_bytes(path, "`ignore_mask`", MAX_FRAME_BYTES)
    try:
        with Image.open(io.BytesIO(content)) as stored:
            check_size(*stored.size)
            picture = ImageOps.exif_transpose(stored) or stored
            if picture.mode[0] in "IF":  # more than 8 bits, which `convert` would cut off
                grey = np.asarray_chkfinite(picture)
                return grey[..., None], np.zeros(grey.shape, bool)
            pixels = np.asarray(picture.convert("RGBA"))
    except FrameError as error:
        raise UsageError(f"The `ignore_mask` {path}: {error.cause}", "Scale it down.") from None
    except Exception:  # Pillow's parsers share no exception class.
        raise UsageError(
            f"The `ignore_mask` {path} is damaged, too large, or not a picture.", "Save it as PNG."
        ) from None
    return pixels[..., :3], pixels[..., 3] < 128
