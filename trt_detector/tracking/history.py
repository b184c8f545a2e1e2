"""The recent frames, through which a late detection is carried forward."""

from __future__ import annotations

import collections
import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from trt_detector.core.flow_field import FlowField
from trt_detector.tracking.motion import Background

MOST_SECONDS = 3.0
MOST_BYTES = 128 * 2**20
MOST_FRAMES = 1024
_MOST_CELLS = 150_000  # 1080p at the default step fits


@dataclass(eq=False)
class Moment:
    """One frame, with two guesses at where each track was in it."""

    stamp: float
    field: FlowField | None  # from the frame before
    followed: np.ndarray  # (N, 4): moved by the flow inside the box
    coasted: np.ndarray  # (N, 4): moved with the background, and at its own steady speed

    @cached_property
    def background(self) -> Background:
        return Background() if self.field is None else Background.of(self.field)

    @property
    def nbytes(self) -> int:
        return 0 if self.field is None else self.field.vectors.nbytes


class History:
    def __init__(self) -> None:
        self.moments: collections.deque[Moment] = collections.deque()
        self.nbytes = 0

    def add(self, moment: Moment) -> None:
        self.moments.append(moment)
        self.nbytes += moment.nbytes
        while len(self.moments) > 2 and (
            self.moments[1].stamp <= moment.stamp - MOST_SECONDS
            or self.nbytes > MOST_BYTES
            or len(self.moments) > MOST_FRAMES
        ):
            self._drop_oldest()

    def covers(self, stamp: float) -> bool:
        return bool(self.moments) and self.moments[0].stamp <= stamp <= self.moments[-1].stamp

    def start_at(self, stamp: float) -> None:
        """Forget the frames before the last one that is not after `stamp`."""
        while len(self.moments) > 1 and self.moments[1].stamp <= stamp:
            self._drop_oldest()

    def _drop_oldest(self) -> None:
        self.nbytes -= self.moments.popleft().nbytes


def thinned(field: FlowField) -> FlowField:
    """Return the field, on a coarser grid if a few seconds of it would take too much memory."""
    rows, columns = field.vectors.shape[:2]
    every = min(math.ceil(math.sqrt(rows * columns / _MOST_CELLS)), rows, columns)
    vectors = field.vectors[every // 2 :: every, every // 2 :: every]
    return FlowField(np.ascontiguousarray(vectors, np.float32), field.step * every, field.size_wh)
