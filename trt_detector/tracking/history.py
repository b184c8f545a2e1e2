"""The recent frames, through which a late detection is carried forward."""

from __future__ import annotations

import collections
import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from trt_detector.core.flow_field import LEAST_CONFIDENCE, FlowField
from trt_detector.tracking.evidence.appearance import Picture
from trt_detector.tracking.motion import Background, Probes

MOST_BYTES = 128 * 2**20
MOST_FRAMES = 1024
_MOST_CELLS = 150_000  # 1080p at the default step fits
_FINE_SECONDS = 3.0  # Few results come later, so older frames keep only coarse flow.
_COARSE_CELLS = 16_000  # MOST_FRAMES such fields fit MOST_BYTES


@dataclass(eq=False)
class Moment:
    """One frame, with two guesses at where each track was in it."""

    stamp: float
    seconds: float  # since the frame before
    field: FlowField | None  # from the frame before
    picture: Picture | None
    followed: np.ndarray  # (N, 4): moved by the flow inside the box
    coasted: np.ndarray  # (N, 4): moved with the background, and at its own steady speed
    marks: np.ndarray | None = None  # (N, P): points that carry the tracks' shapes, if any
    probes: Probes | None = None  # where its background is, unless everywhere

    @cached_property
    def background(self) -> Background:
        return Background() if self.field is None else Background.of(self.field, self.probes)

    def keep(self, kept: np.ndarray) -> None:
        self.followed, self.coasted = self.followed[kept], self.coasted[kept]
        if self.marks is not None:
            self.marks = self.marks[kept]

    @property
    def nbytes(self) -> int:
        flow = (self.field.vectors, self.field.confidence) if self.field else ()
        arrays = (*flow, self.picture and self.picture.bgr)
        return sum(each.nbytes for each in arrays if each is not None)


class History:
    def __init__(self) -> None:
        self.moments: collections.deque[Moment] = collections.deque()
        self._nbytes = 0
        self._coarse = 0  # how many of the oldest moments have the coarser grid

    def add(self, moment: Moment, seconds: float) -> None:
        """Keep the frames of the last `seconds`."""
        self.moments.append(moment)
        self._nbytes += moment.nbytes
        self.start_at(moment.stamp - seconds)
        if len(self.moments) > MOST_FRAMES:
            self._drop_oldest()
        while (old := self.moments[self._coarse]) is not moment and (
            old.stamp < moment.stamp - _FINE_SECONDS or self._nbytes > MOST_BYTES
        ):
            self._nbytes -= old.nbytes
            old.field, old.picture = old.field and _every_nth(old.field, _COARSE_CELLS), None
            self._nbytes += old.nbytes
            self._coarse += 1

    def covers(self, stamp: float) -> bool:
        return bool(self.moments) and self.moments[0].stamp <= stamp <= self.moments[-1].stamp

    def start_at(self, stamp: float) -> None:
        """Forget the frames before the last one that is not after `stamp`."""
        while len(self.moments) > 1 and self.moments[1].stamp <= stamp:
            self._drop_oldest()

    def _drop_oldest(self) -> None:
        self._nbytes -= self.moments.popleft().nbytes
        self._coarse = max(self._coarse - 1, 0)


def thinned(field: FlowField) -> FlowField:
    """Return the field, on a coarser grid if a few seconds of it would take too much memory."""
    if field.vectors.size > 2 * _MOST_CELLS:
        return _every_nth(field, _MOST_CELLS)
    vectors = np.ascontiguousarray(field.vectors, np.float32)
    return FlowField(vectors, field.step, field.size_wh, field.confidence)


def _every_nth(field: FlowField, most_cells: int) -> FlowField:
    """Return a copy with about `most_cells` vectors at the most. Unknown ones become NaN."""
    rows, columns = field.vectors.shape[:2]
    every = min(math.ceil(math.sqrt(rows * columns / most_cells)), rows, columns)
    kept = (slice(every // 2, None, every),) * 2
    vectors = np.array(field.vectors[kept], np.float32, order="C")
    if field.confidence is not None:
        vectors[field.confidence[kept] < LEAST_CONFIDENCE] = np.nan
    return FlowField(vectors, field.step * every, field.size_wh)
