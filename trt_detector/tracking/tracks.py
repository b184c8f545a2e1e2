"""The objects followed in one frame."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from trt_detector.core.detections import Detections


@dataclass(frozen=True, eq=False)
class Tracks(Detections):
    """Each score is that of the track's last detection."""

    ids: np.ndarray  # (N,) int64

    @classmethod
    def empty(cls) -> Tracks:
        none = Detections.empty()
        return cls(none.xyxy, none.scores, none.class_ids, np.zeros(0, np.int64))

    def __getitem__(self, selection: Any) -> Tracks:
        found = super().__getitem__(selection)
        return Tracks(found.xyxy, found.scores, found.class_ids, self.ids[selection].reshape(-1))
