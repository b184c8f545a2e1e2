"""Parses `rotation`, `roi`, `tiles` and `ignore_mask`, which several nodes have as settings."""

from __future__ import annotations

import os
import re
from typing import Any, Sequence

import numpy as np

from trt_detector.core.geometry.view import AUTO, MAX_TILES_A_SIDE
from trt_detector.core.limits import MAX_FRAME_SIDE
from trt_detector.core.options import Integer, Kind, Words, camera_setting
from trt_detector.media.ignore_mask import IgnoreMask

_OFF = ("", "off", "none", "false", "no")
_LEAST_ROI_SIDE = 8  # Else 0,0,1,1, meant as fractions, would look at one pixel and find nothing.


def _words(value: Any, separators: str) -> list[str]:
    text = ",".join(Words("").parse(value)).lower().strip("()")
    return [] if text in _OFF else re.split(f"[{separators}]+", text.strip())


class Rotation(Kind):
    expects = "0, 90, 180 or 270: the degrees clockwise that make the picture upright"

    def parse(self, value: Any) -> int:
        degrees = Integer(-360, 360).parse(str(value).strip().rstrip("\u00b0") or 0)
        if degrees % 90:
            raise ValueError
        return degrees % 360


class Roi(Kind):
    expects = f"x,y,width,height in the frame's pixels, {_LEAST_ROI_SIDE} or more a side; or empty"

    def parse(self, value: Any) -> tuple[int, ...]:
        numbers = tuple(map(Integer(0, MAX_FRAME_SIDE).parse, _words(value, r",;\s")))
        if numbers and (len(numbers) != 4 or min(numbers[2:]) < _LEAST_ROI_SIDE):
            raise ValueError
        return numbers

    def plain(self, value: Sequence[int]) -> str:
        return ",".join(map(str, value))


class Tiles(Kind):
    expects = f"auto, COLUMNSxROWS with 1 to {MAX_TILES_A_SIDE} of each, or empty for none"

    def parse(self, value: Any) -> tuple[int, ...]:
        words = _words(value, "x,*\u00d7\\s")
        if words == ["auto"] or value is AUTO:
            return AUTO
        sides = tuple(map(Integer(1, MAX_TILES_A_SIDE).parse, words))
        if len(sides) not in (0, 2):
            raise ValueError
        return sides

    def plain(self, value: Sequence[int]) -> str:
        return "auto" if value == AUTO else "x".join(map(str, value))


class MaskPicture(Kind):
    """A picture's path, which `load_mask` reads later, or an array from a program."""

    expects = "a picture that is black where the frame is ignored, and not all black"

    def parse(self, value: Any) -> str | IgnoreMask:
        if isinstance(value, np.ndarray) and value.ndim in (2, 3) and value.size:
            return IgnoreMask.from_array(value)
        return value if isinstance(value, IgnoreMask) else os.fsdecode(value).strip()

    def plain(self, value: str | IgnoreMask) -> str:
        return value if isinstance(value, str) else value.name


def rotation_option() -> Any:
    return camera_setting(0, Rotation(), "How the camera is turned.", everyday=True)


def roi_option() -> Any:
    return camera_setting((), Roi(), "The part of the frame to look at.")


def ignore_mask_option() -> Any:
    return camera_setting("", MaskPicture(), "Hides a part of the frame, such as the robot's body.")
