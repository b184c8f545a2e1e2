"""Compares a new engine with the float model on the CPU."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Sequence

import cv2
import numpy as np

from trt_detector.core.boxes import iou_matrix
from trt_detector.core.errors import InferenceError
from trt_detector.core.frame import Frame
from trt_detector.detection.backend import Backend
from trt_detector.detection.selection import Selection

MOST_FRAMES = 8


@dataclass(frozen=True)
class Verdict:
    passed: bool
    agreement: float
    limit: float
    error: str = ""

    def __str__(self) -> str:
        return self.error or f"agreement {self.agreement:.2f} (at least {self.limit:.2f})"


def verify(
    candidate: Backend, reference: Backend, frames: Sequence[Frame], precision: str
) -> Verdict:
    coarse = np.random.default_rng(0).integers(0, 2, (8, 8, 3), np.uint8) * np.uint8(255)
    generated = cv2.resize(coarse, reference.model.input.size_wh, interpolation=cv2.INTER_NEAREST)
    selection = Selection(1e-4, 1.0, 300, (True,) * len(reference.model.labels))
    limit, overlaps = 0.4 if precision == "int8" else 0.8, []
    for frame in [*frames[:: -(-len(frames) // MOST_FRAMES) or 1], Frame.from_array(generated)]:
        expected = reference.detect(frame, selection)[:20]
        try:
            found = candidate.detect(frame, selection)
        except InferenceError as error:
            return Verdict(False, 0.0, limit, str(error))
        same = expected.class_ids[:, None] == found.class_ids
        overlaps += list((iou_matrix(expected.xyxy, found.xyxy) * same).max(axis=1, initial=0))
    agreement = float(np.mean(overlaps or [1]))
    return Verdict(agreement >= limit, agreement, limit)
