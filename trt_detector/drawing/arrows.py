"""Motion arrows, from where each track has been."""

from __future__ import annotations

import collections
from typing import Sequence

from trt_detector.drawing.boxes import Mark

ARROW_SECONDS = 0.5  # An arrow ends where its object will be after this long.
_MEMORY = 0.4  # seconds; long enough to hide the small jump that each detection makes


class Arrows:
    def __init__(self) -> None:
        self._past: collections.deque[tuple[float, dict[str, tuple[float, float]]]]
        self._past = collections.deque(maxlen=128)

    def add_to(self, marks: Sequence[Mark], stamp: float) -> list[Mark]:
        """Take one frame's marks, and return them with arrows."""
        if self._past and not 0 <= stamp - self._past[-1][0] <= 10 * _MEMORY:
            self._past.clear()
        while len(self._past) > 1 and self._past[0][0] < stamp - _MEMORY:
            self._past.popleft()
        result = [mark._replace(arrow=self._arrow(mark, stamp)) for mark in marks]
        self._past.append(
            (stamp, {mark.track_id: _centre(mark) for mark in marks if mark.track_id})
        )
        return result

    def _arrow(self, mark: Mark, stamp: float) -> tuple[float, float]:
        for then, centres in self._past:
            if then < stamp and mark.track_id in centres:
                (x, y), (old_x, old_y) = _centre(mark), centres[mark.track_id]
                ahead = ARROW_SECONDS / (stamp - then)
                return (x - old_x) * ahead, (y - old_y) * ahead
        return 0.0, 0.0


def _centre(mark: Mark) -> tuple[float, float]:
    left, top, right, bottom = mark.xyxy
    return (left + right) / 2, (top + bottom) / 2
