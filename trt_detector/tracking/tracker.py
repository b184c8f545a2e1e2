"""Current boxes with stable ids, from late detections and the flow since."""

from __future__ import annotations

import collections
import itertools
import math
from typing import Any, Iterator

import numpy as np

from trt_detector.core.boxes import areas
from trt_detector.core.detections import Detections
from trt_detector.core.errors import UsageError
from trt_detector.core.flow_field import FlowField
from trt_detector.tracking.history import History, Moment, thinned
from trt_detector.tracking.matching import match, overlaps
from trt_detector.tracking.motion import centres, follow, moved, sizes, within
from trt_detector.tracking.settings import TrackerSettings
from trt_detector.tracking.tracks import Tracks

_FACTS = np.dtype(
    [
        ("id", np.int64),
        ("class_id", np.int32),
        ("score", np.float32),
        ("hits", np.int64),
        ("misses", np.int64),  # results in a row without it
        ("seen", np.float64),  # the stamp of its last detection
        ("heard", np.float64),  # the newest frame's stamp when that detection came
        ("stalled", np.float64),  # seconds without a detection for which the stamp has stood still
        ("velocity", np.complex128),  # pixels a second against the background
        ("has_velocity", np.bool_),
    ],
    align=True,
)
_MOST_WAITING = 32
_SPEED_MEMORY = 0.5  # seconds
_SIZE_KEPT = 0.4  # of a track's size, where it agrees with its detection
_LEAST_IN_VIEW = 0.2


class Tracker:
    """Follows the objects of one camera. Use it from any thread, but from one at a time.

    The keywords are `TrackerSettings`. Trackers that share `ids` give no id twice between them.
    """

    def __init__(self, *, ids: Iterator[int] | None = None, **settings: Any) -> None:
        self.settings = TrackerSettings.from_mapping(settings)
        self.unused_results = 0  # detector results whose stamps fitted no kept frame
        self._ids = itertools.count(1) if ids is None else ids
        self._waiting: collections.deque[tuple[float, Detections]] = collections.deque()
        self.reset()

    def reset(self) -> None:
        """Forget the flow and the tracks. Their ids are not given again."""
        self._history = History()
        self._facts = np.zeros(0, _FACTS)
        self._size_wh: tuple[int, int] | None = None
        self._corrected_at = -math.inf

    def advance(self, field: FlowField | None, stamp: float) -> Tracks:
        """Move on to a new frame. Without a field, each box goes on at its own speed."""
        stamp = _seconds(stamp)
        if field is not None:
            field = thinned(_checked(field))
        if self._is_break(field, stamp):
            self.reset()
        if field is not None:
            self._size_wh = field.size_wh

        moment = Moment(stamp, field, np.zeros((0, 4)), np.zeros((0, 4)))
        self._keep(stamp - self._facts["heard"] <= self.settings.track_max_age)
        if len(self._facts):
            if stamp > self._history.moments[-1].stamp:
                self._facts["stalled"] = 0
            self._carry(self._history.moments[-1], moment)
        self._history.add(moment)

        waiting, self._waiting = self._waiting, collections.deque()
        for result_stamp, found in waiting:
            if stamp < result_stamp <= stamp + self.settings.max_frame_gap:
                self._waiting.append((result_stamp, found))
            elif not self._take(found, result_stamp):
                self.unused_results += 1
        return self.tracks()

    def stall(self, seconds: float) -> None:
        """Age the tracks by time that passed while the frames' stamp stood still."""
        self._facts["stalled"] += _seconds(seconds)
        self._keep(self._facts["stalled"] <= self.settings.track_max_age)

    def correct(self, found: Detections, stamp: float) -> Tracks:
        """Take in the detections of the frame at `stamp`, and return the newest frame's tracks.

        That frame may be one that `advance` never got, or has yet to get.
        """
        stamp, found = _seconds(stamp), _usable(found)
        if not self._take(found, stamp):
            self._waiting.append((stamp, found))
            if len(self._waiting) > _MOST_WAITING:
                self._waiting.popleft()
                self.unused_results += 1
        return self.tracks()

    def tracks(self) -> Tracks:
        """Return the newest frame's tracks, oldest first and cut to the frame."""
        if not len(self._facts):
            return Tracks.empty()
        whole = xyxy = self._history.moments[-1].followed
        if self._size_wh is not None:
            xyxy = within(whole, self._size_wh)
        shown = areas(xyxy) > _LEAST_IN_VIEW * areas(whole)
        shown &= self._facts["misses"] <= self.settings.track_shown_misses
        scores, class_ids, ids = (self._facts[name][shown] for name in ("score", "class_id", "id"))
        return Tracks(xyxy[shown].astype(np.float32), scores, class_ids, ids)

    def _is_break(self, field: FlowField | None, stamp: float) -> bool:
        if not self._history.moments:
            return False
        is_resized = field is not None and self._size_wh not in (None, field.size_wh)
        seconds = stamp - self._history.moments[-1].stamp
        return is_resized or not 0 <= seconds <= self.settings.max_frame_gap

    def _carry(self, before: Moment, after: Moment) -> None:
        """Work out the boxes of `after` from those of `before`."""
        seconds, background, facts = after.stamp - before.stamp, after.background, self._facts
        if after.field is None:
            after.followed = moved(before.followed, facts["velocity"] * seconds, 0)
        else:
            expected, is_new = facts["velocity"] * seconds, ~facts["has_velocity"]
            after.followed = follow(after.field, background, before.followed, expected)
            if seconds > 0 and is_new.any():
                start = centres(before.followed)
                own = centres(after.followed) - start - background.at(start)
                facts["velocity"][is_new], facts["has_velocity"] = own[is_new] / seconds, True
        shifts = background.at(centres(before.coasted)) + facts["velocity"] * seconds
        after.coasted = moved(before.coasted, shifts, background.growth * sizes(before.coasted))

    def _keep(self, kept: np.ndarray) -> None:
        if not kept.all():
            self._facts = self._facts[kept]
            for moment in self._history.moments:
                moment.followed, moment.coasted = moment.followed[kept], moment.coasted[kept]

    def _take(self, found: Detections, stamp: float) -> bool:
        """Match at the detections' own time and replay the frames since, if that time is kept."""
        if stamp < self._corrected_at or not self._history.covers(stamp):
            return False
        self._corrected_at = stamp
        self._history.start_at(stamp)
        moments = list(self._history.moments)
        start, following = moments[0], moments[min(1, len(moments) - 1)]

        # A frame that the flow skipped lies part of the way from `start` to the following one.
        share = (stamp - start.stamp) / (following.stamp - start.stamp or 1)
        ahead = share * (following.followed - start.followed)
        followed = start.followed + ahead
        coasted = start.coasted + share * (following.coasted - start.coasted)

        facts, is_strong = self._facts, found.scores >= np.float32(self.settings.track_start_score)
        rows, columns = match(
            followed, coasted, facts["class_id"], facts["misses"] > 0, found, is_strong
        )
        boxes = _blended(followed[rows], found.xyxy[columns])
        self._learn_speed(rows, centres(boxes - coasted[rows]), stamp)
        start.followed[rows] = start.coasted[rows] = boxes - ahead[rows]
        facts["misses"] += 1
        self._note(facts, rows, found.scores[columns], stamp)
        self._keep(facts["misses"] <= self.settings.track_max_misses)

        is_strong[columns] = False
        if is_strong.any():
            self._start(found[is_strong], stamp, following, share)
        for before, after in zip(moments, moments[1:]):
            self._carry(before, after)
        return True

    def _learn_speed(self, rows: np.ndarray, errors: np.ndarray, stamp: float) -> None:
        """`errors` is how far the detections are from where their tracks coasted to."""
        facts = self._facts
        seconds = stamp - facts["seen"][rows]
        gain = np.maximum(1 - np.exp(-seconds / _SPEED_MEMORY), 1 / (facts["hits"][rows] + 1))
        gain[~facts["has_velocity"][rows]] = 1
        facts["velocity"][rows] += errors * (gain / np.where(seconds > 1e-3, seconds, np.inf))
        facts["has_velocity"][rows] = True

    def _start(self, found: Detections, stamp: float, following: Moment, share: float) -> None:
        """Add tracks to the oldest frame. The replay gives them to the others."""
        facts = np.zeros(len(found), _FACTS)
        facts["id"] = list(itertools.islice(self._ids, len(found)))
        facts["class_id"] = found.class_ids
        self._note(facts, np.arange(len(found)), found.scores, stamp)
        self._facts = np.concatenate([self._facts, facts])
        start, boxes = self._history.moments[0], _taken_back(found.xyxy, following, share)
        start.followed = np.concatenate([start.followed, boxes])
        start.coasted = np.concatenate([start.coasted, boxes])

    def _note(self, facts: np.ndarray, rows: np.ndarray, scores: np.ndarray, stamp: float) -> None:
        facts["hits"][rows] += 1
        facts["misses"][rows] = facts["stalled"][rows] = 0
        facts["score"][rows] = scores
        facts["seen"][rows], facts["heard"][rows] = stamp, self._history.moments[-1].stamp


def _blended(tracked: np.ndarray, detected: np.ndarray) -> np.ndarray:
    """Take the detected place. Damp the jitter of the size, unless the track has gone wrong."""
    agreement = np.maximum(np.minimum(2 * overlaps(tracked, detected) - 0.6, 1), 0)
    return moved(detected, 0, _SIZE_KEPT * agreement * sizes(tracked - detected))


def _taken_back(xyxy: np.ndarray, following: Moment, share: float) -> np.ndarray:
    """Return where boxes were at the last frame, given `share` of the way to the following one."""
    earlier = xyxy
    if share and following.field is not None:
        unknown = np.zeros(len(xyxy))
        for _ in range(2):
            later = follow(following.field, following.background, earlier, unknown)
            earlier = xyxy - share * (later - earlier)
    return earlier


def _seconds(stamp: float) -> float:
    try:
        if math.isfinite(stamp):
            return float(stamp)
    except TypeError:
        pass
    raise UsageError(f"The stamp is {stamp!r}: use a finite number of seconds.")


def _checked(field: FlowField) -> FlowField:
    is_field = isinstance(field, FlowField)
    if not (is_field and field.vectors.shape[2:] == (2,) and field.vectors.size and field.step > 0):
        raise UsageError("`advance` takes a FlowField with (rows, columns, 2) vectors, or None.")
    return field


def _usable(found: Detections) -> Detections:
    """Return a copy without the boxes that are empty or not numbers."""
    if not isinstance(found, Detections):
        raise UsageError(f"`correct` takes Detections, not {type(found).__name__}.")
    xyxy = np.ascontiguousarray(found.xyxy, np.float64)
    scores = np.asarray(found.scores, np.float32)
    if xyxy.shape != (len(scores), 4) or np.shape(found.class_ids) != scores.shape:
        raise UsageError("Detections need (N, 4) boxes, N scores and N class ids.")
    is_sound = (np.abs(xyxy) < 1e6).all(axis=1) & (xyxy[:, 2:] > xyxy[:, :2]).all(axis=1)
    return Detections(xyxy, scores, np.asarray(found.class_ids))[is_sound & np.isfinite(scores)]
