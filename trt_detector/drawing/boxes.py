"""Boxes with their names and scores."""

from __future__ import annotations

import colorsys
import unicodedata
from typing import Sequence

import cv2
import numpy as np

from trt_detector.core.detections import Detections

_FONT = cv2.FONT_HERSHEY_SIMPLEX
_GOLDEN_RATIO = 0.618034  # spreads neighbouring classes over the hues
_LONGEST_NAME = 40


def class_colour(class_id: int) -> tuple[int, ...]:
    """Return BGR, bright enough for black text."""
    rgb = colorsys.hsv_to_rgb((0.3 + class_id * _GOLDEN_RATIO) % 1, 0.65, 1.0)
    return tuple(round(255 * part) for part in reversed(rgb))


def draw_boxes(bgr: np.ndarray, found: Detections, labels: Sequence[str]) -> np.ndarray:
    """Return a copy of the picture with the boxes on it, the best on top."""
    picture = bgr.copy()
    unit = max(1.0, min(picture.shape[:2]) / 540)
    scale, weight, margin = 0.5 * unit, round(unit), round(2 * unit)
    for box, score, class_id in zip(found.xyxy[::-1], found.scores[::-1], found.class_ids[::-1]):
        left, top, right, bottom = (round(float(side)) for side in box)
        colour = class_colour(int(class_id))
        cv2.rectangle(picture, (left, top), (right, bottom), colour, margin)

        text = f"{_drawable(labels[class_id])} {score:.2f}"
        (width, height), descent = cv2.getTextSize(text, _FONT, scale, weight)
        width, height = width + 2 * margin, height + descent + margin
        x, y = max(0, min(left, picture.shape[1] - width)), max(top, height)
        cv2.rectangle(picture, (x, y - height), (x + width, y), colour, cv2.FILLED)
        origin = (x + margin, y - descent)
        cv2.putText(picture, text, origin, _FONT, scale, (0, 0, 0), weight, cv2.LINE_AA)
    return picture


def _drawable(name: str) -> str:
    """OpenCV 4's fonts have ASCII only."""
    letters = unicodedata.normalize("NFKD", name[:_LONGEST_NAME])
    return "".join(c if " " <= c <= "~" else "?" for c in letters if not unicodedata.combining(c))
