"""Current boxes with stable ids, from late detections and the flow since."""

from __future__ import annotations

import collections
import enum
import itertools
import math
from typing import Any, Iterator, NamedTuple

import numpy as np

from trt_detector.core.detections import Detections
from trt_detector.core.flow_field import FlowField
from trt_detector.core.frame import Frame, as_frame
from trt_detector.core.geometry.pixel_geometry import clip_boxes
from trt_detector.imaging.bit_depth import BitDepth
from trt_detector.tracking import steps
from trt_detector.tracking.checks import (
    any_inside,
    checked_size,
    checked_stamp,
    checked_turns,
    sound_boxes,
)
from trt_detector.tracking.clock import FIRST_WAIT, FrameClock, FrameInfo, Period, Tick
from trt_detector.tracking.evidence.appearance import Picture
from trt_detector.tracking.history import History, Moment, thinned
from trt_detector.tracking.matching import overlaps
from trt_detector.tracking.motion import area, centres, sizes
from trt_detector.tracking.mounting import Mounting
from trt_detector.tracking.objects import Objects, Timing
from trt_detector.tracking.settings import TrackerSettings
from trt_detector.tracking.tracks import Tracks

_MOST_WAITING = 32
_SHORTEST_AGE_LIMIT = 2.0  # seconds, unless `track_max_age` is set
_LATEST_RESULT = 10.0  # seconds, unless the age limit is longer
_HIDDEN_SECONDS = 5.0  # for which a hidden track keeps its id, unless `track_max_age` is set
_LEAST_IN_VIEW = 0.2
_LEAST_IOU_AFTER_PAUSE = 0.7


class Unused(enum.Enum):
    """Why a detector's result could not be used."""

    TOO_OLD = enum.auto()
    AHEAD = enum.auto()  # of the frames
    NO_SOUND_BOX = enum.auto()


class Refusal(NamedTuple):
    reason: Unused
    seconds: float  # between the result's stamp and the newest frame's


class _Result(NamedTuple):
    found: Detections
    stamp: float
    turns: int


class Tracker:
    """Follows the objects of one camera. Use it from any thread, but from one at a time.

    Empty tracks mean an empty scene only while `is_current` is true. Before the first result,
    after a break in the frames and once the detector has stopped, it is false and nothing is known.

    The keywords are `TrackerSettings`. Give it the detector's `rotation`, to know which way is up,
    its `roi`, whose edge cuts objects off, and its `ignore_mask`, whose flow is not the camera's
    motion. Trackers that share `ids` give no id twice between them.
    """

    def __init__(self, *, ids: Iterator[int] | None = None, **settings: Any) -> None:
        self._settings = TrackerSettings.from_mapping(settings)
        self._mounting = Mounting(self._settings)
        self.clock = FrameClock()
        self.unused_results = 0
        self.refusal: Refusal | None = None  # of the last result, while that is recent
        self._ids = itertools.count(1) if ids is None else ids
        self._waiting: collections.deque[_Result] = collections.deque()
        self._result_period = Period()
        self._bit_depth = BitDepth()
        self._turns = 1  # of the last result
        self._age = 0.0  # seconds of frames so far
        self.reset()

    def reset(self) -> None:
        """Forget the flow and the tracks. Their ids are not given again."""
        self.is_current = False  # whether a recent result stands behind the tracks
        self.corrected_at = -math.inf  # the stamp of the last result that was used
        self._history = History()
        self._objects = Objects(self._ids)
        self._last_step: Moment | None = None  # the newest frame whose stamp moved on
        self._size_wh: tuple[int, int] | None = None  # of the upright frames
        self._view: np.ndarray | None = None  # the part of them that the detector sees
        self._age_at_use = self._age_at_result = -math.inf

    @property
    def settings(self) -> TrackerSettings:
        """They may be replaced between calls. Another `rotation` ends the tracks."""
        return self._settings

    @settings.setter
    def settings(self, new: TrackerSettings) -> None:
        old = self._settings
        if (new.rotation, new.roi, new.ignore_mask) != (old.rotation, old.roi, old.ignore_mask):
            self._mounting = Mounting(new)
        if new.rotation != old.rotation:
            self.reset()
        self._settings = new

    def check_fits(self, size_wh: tuple[int, int] | None) -> None:
        """Raise FrameError if the `ignore_mask` cannot lie over such frames."""
        self._mounting.check(size_wh)

    def advance(
        self, field: FlowField | None, stamp: float, image: Frame | np.ndarray | None = None
    ) -> Tracks:
        """Move on to a new frame. Without a field, each box goes on at its own speed.

        With the frame's `image`, objects are told apart by their looks too. It is read only
        during the call.
        """
        frame = None if image is None else as_frame(image)
        info = FrameInfo(checked_stamp(stamp), checked_size(field, frame))
        self.check_fits(info.size_wh)
        self.follow(field, self.clock.advance(info, self.settings.max_frame_gap), frame)
        return self.tracks()

    def follow(self, field: FlowField | None, tick: Tick, frame: Frame | None) -> None:
        """The second half of `advance`, for a caller that asks `clock` before it runs the flow."""
        mounting, size_wh = self._mounting, tick.size_wh
        # Without a size, nothing could be turned upright.
        if tick.is_break or (mounting.quarters and size_wh and not self._size_wh):
            self.reset()
        self._size_wh = size_wh and mounting.size(size_wh)
        self._view = mounting.view(size_wh) if size_wh else None
        self._grow_older(tick.ageing)
        no_boxes = np.zeros((0, 4))
        moment = Moment(tick.time, tick.seconds, None, None, no_boxes, no_boxes)
        if frame is not None:
            moment.picture = mounting.picture(Picture.of(self._bit_depth.apply(frame)))
        if field is not None:
            moment.field, moment.probes = mounting.flow(thinned(field))
        if len(self._objects):
            steps.carry(self._objects, self._history.moments[-1], moment, self._view)
        if tick.seconds:
            self._last_step = moment
        self._history.add(moment, max(_LATEST_RESULT, self._age_limit()))

        waiting, self._waiting = self._waiting, collections.deque()
        for result in waiting:
            if 0 < result.stamp - tick.time <= self.clock.gap_limit(self.settings.max_frame_gap):
                self._waiting.append(result)
            elif not self._take(result):
                self._refuse_stamp(result.stamp)

    def correct(self, found: Detections, stamp: float, turns: int = 1) -> Tracks:
        """Take in the detections of the frame at `stamp`, and return the newest frame's tracks.

        That frame may be one that `advance` never got, or has yet to get. With `tiles_per_frame`,
        pass the detector's `turns`: an object is missed only if so many results in a row lack it.
        """
        self.take_result(found, stamp, turns)
        return self.tracks()

    def take_result(self, found: Detections, stamp: float, turns: int = 1) -> None:
        """The first half of `correct`, for a caller that may not need the tracks now."""
        result = _Result(sound_boxes(found), checked_stamp(stamp), checked_turns(turns))
        if len(found) and not len(result.found):
            self._refuse(Refusal(Unused.NO_SOUND_BOX, 0))
        elif not self._take(result):
            self._waiting.append(result)
            if len(self._waiting) > _MOST_WAITING:
                self._refuse_stamp(self._waiting.popleft().stamp)

    def tracks(self) -> Tracks:
        """Return the newest frame's tracks, oldest first and cut to the frame."""
        if not self.is_current:
            return Tracks.empty()
        facts, newest = self._objects.facts, self._history.moments[-1]
        whole = xyxy = newest.followed
        if self._size_wh is not None:
            xyxy = clip_boxes(whole, self._size_wh)
        shown = facts["is_confirmed"] & (facts["misses"] <= self.settings.track_shown_misses)
        (rows,) = (shown & (area(sizes(xyxy)) > _LEAST_IN_VIEW * area(sizes(whole)))).nonzero()
        xyxy, velocities = xyxy.take(rows, axis=0), facts["velocity"][rows]
        if len(rows) and (step := self._last_step):
            velocities += step.background.at(centres(xyxy)) / step.seconds
        columns = {
            "xyxy": xyxy.astype(np.float32),
            "scores": facts["score"][rows],
            "class_ids": facts["class_id"][rows],
            "ids": facts["id"][rows],
            "velocities": velocities.astype(np.complex64).view(np.float32).reshape(-1, 2),
            **self._objects.shapes.at(newest.marks, rows, self._size_wh),
        }
        return self._mounting.as_sent(Tracks(**columns), self._size_wh)

    def _age_limit(self) -> float:
        return self.settings.track_max_age or max(
            _SHORTEST_AGE_LIMIT, self._result_period.patience, self.clock.period.patience
        )

    def _grow_older(self, seconds: float) -> None:
        self._age += seconds
        limit = self._age_limit()
        if self._age - self._age_at_use > limit:
            self.is_current = False
        if self._age - self._age_at_result > limit:
            self.refusal = None
        limit = max(limit, self._result_period.patience * self._turns * (self._turns > 1))
        if not self.settings.track_max_age:
            # A silent detector may just be slower than we knew.
            limit = max(limit, _HIDDEN_SECONDS if self.is_current else FIRST_WAIT)
        self._keep(self._age - self._objects.facts["heard"] <= limit)

    def _end_after_pause(self, found: Detections) -> None:
        """After the detector's pause, only a box right on top of a track is surely its object."""
        iou = overlaps(self._history.moments[0].followed[:, None], found.xyxy)
        was_seen = self._objects.facts["misses"] == 0
        self._keep((iou >= _LEAST_IOU_AFTER_PAUSE).any(axis=1) & was_seen)

    def _note_result(self, refusal: Refusal | None) -> None:
        if self._age_at_result > -math.inf:
            self._result_period.note(self._age - self._age_at_result)
        self._age_at_result, self.refusal = self._age, refusal

    def _refuse(self, refusal: Refusal) -> None:
        self.unused_results += 1
        self._note_result(refusal)

    def _refuse_stamp(self, stamp: float) -> None:
        ahead = stamp - self._history.moments[-1].stamp if self._history.moments else 0
        self._refuse(Refusal(Unused.AHEAD if ahead > 0 else Unused.TOO_OLD, abs(ahead)))

    def _keep(self, kept: np.ndarray) -> None:
        if not kept.all():
            self._objects.keep(kept)
            for moment in self._history.moments:
                moment.keep(kept)

    def _take(self, result: _Result) -> bool:
        """Match at the detections' own time, and replay the frames since.

        Return False, and change nothing, if that time is not among the kept frames.
        """
        (found, stamp, turns), size_wh = result, self._size_wh
        if stamp < self.corrected_at or not self._history.covers(stamp):
            return False
        found = self._mounting.upright(found, size_wh and self._mounting.size(size_wh))
        if len(found) and size_wh and not any_inside(found.xyxy, size_wh):
            self._refuse(Refusal(Unused.NO_SOUND_BOX, 0))  # They are of a larger picture.
            return True
        self._note_result(None)
        self._history.start_at(stamp)
        if self._age - self._age_at_use > self._age_limit():
            self._end_after_pause(found)
        self.is_current, self.corrected_at, self._age_at_use = True, stamp, self._age
        self._turns, moments = turns, list(self._history.moments)
        frames, timing = (moments[0], moments[:2][-1]), Timing(stamp, self._age, turns)
        steps.correct(
            self._objects, found, timing, frames, self._view, self.settings.track_start_score
        )
        for before, after in zip(moments, moments[1:]):
            steps.carry(self._objects, before, after, self._view)
        self._keep(self._objects.are_alive(self.settings.track_max_misses))
        return True
