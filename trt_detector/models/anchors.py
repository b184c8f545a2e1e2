"""Anchor boxes, which a model with raw heads does not carry."""

from __future__ import annotations

import re
from typing import Any

from trt_detector.core.options import Words

_V5 = (10, 13, 16, 30, 33, 23, 30, 61, 62, 45, 59, 119, 116, 90, 156, 198, 373, 326)
_V7 = (12, 16, 19, 36, 40, 28, 36, 75, 76, 55, 72, 146, 142, 110, 192, 243, 459, 401)

# Widths and heights in input pixels, from the finest grid to the coarsest.
STANDARD_ANCHORS: dict[str, tuple[float, ...]] = {"yolov5": _V5, "yolov7": _V7, "yolov7-tiny": _V5}


class Anchors(Words):
    def __init__(self) -> None:
        super().__init__(f"width,height pairs in pixels, or one of {', '.join(STANDARD_ANCHORS)}")

    def parse(self, value: Any) -> tuple[float, ...]:
        words = re.findall(r"[^\s,;\[\]()]+", ",".join(super().parse(value)).lower())
        if len(words) == 1 and words[0] in (*STANDARD_ANCHORS, "auto"):
            return STANDARD_ANCHORS.get(words[0], ())
        sides = tuple(map(float, words))
        if len(sides) % 2 or not all(0 < side < 1e9 for side in sides):
            raise ValueError
        return sides
