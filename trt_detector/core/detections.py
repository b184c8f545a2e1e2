"""The boxes found in one frame."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np


@dataclass(frozen=True, eq=False)
class Detections:
    xyxy: np.ndarray  # (N, 4) float32: left, top, right, bottom
    scores: np.ndarray  # (N,) float32
    class_ids: np.ndarray  # (N,) int32

    @classmethod
    def empty(cls) -> Detections:
        return cls(np.zeros((0, 4), np.float32), np.zeros(0, np.float32), np.zeros(0, np.int32))

    def __len__(self) -> int:
        return len(self.scores)

    def __getitem__(self, selection: Any) -> Detections:
        """Select boxes by a mask, indices, a slice or one index."""
        if isinstance(selection, (int, np.integer)):
            selection = [selection]
        return Detections(self.xyxy[selection], self.scores[selection], self.class_ids[selection])
