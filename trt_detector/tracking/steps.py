"""The tracker's two steps: carry the tracks to the next frame, and correct them by a result.

`view` is the corners of what the detector sees: the frame, or its `roi`. It is None if unknown.
"""

from __future__ import annotations

import functools

import numpy as np

from trt_detector.core.detections import Detections
from trt_detector.core.geometry.boxes import areas
from trt_detector.tracking.evidence.uncertainty import FLOW_SPEED_VARIANCE
from trt_detector.tracking.history import Moment
from trt_detector.tracking.matching import crowding
from trt_detector.tracking.motion import (
    centres,
    cut_sides,
    follow,
    held_at_edges,
    moved,
    sizes,
)
from trt_detector.tracking.objects import Objects, Sightings, Timing

_CUT_OFF = 0.4  # how much of an object at the view's edge is taken to be outside
_LOWS, _HIGHS = np.array([0, 1, 0, 1]), np.array([2, 3, 2, 3])


def carry(objects: Objects, before: Moment, after: Moment, view: np.ndarray | None) -> None:
    """Work out where the tracks are in `after`, from `before`."""
    seconds, background, facts = after.stamp - before.stamp, after.background, objects.facts
    expected = facts["velocity"] * seconds
    if after.field is None:
        after.followed = moved(before.followed, expected, 0)
    else:
        after.followed, is_known = follow(after.field, background, before.followed, expected)
        if seconds > 0 and (is_new := is_known & ~facts["has_velocity"]).any():
            start = centres(before.followed)
            own = centres(after.followed) - start - background.at(start)
            facts["velocity"][is_new], facts["has_velocity"][is_new] = own[is_new] / seconds, True
            facts["covariance"][is_new, 2] = FLOW_SPEED_VARIANCE
            expected = facts["velocity"] * seconds
    objects.shapes.carry(before, after)  # They must not stretch with a box at the edge.
    if view is not None and (is_cut := facts["is_cut"]).any():
        after.followed = held_at_edges(after.followed, facts["detected"], is_cut, view)
    shifts = background.at(centres(before.coasted)) + expected
    after.coasted = moved(before.coasted, shifts, background.growth * sizes(before.coasted))


def correct(
    objects: Objects,
    found: Detections,
    timing: Timing,
    frames: tuple[Moment, Moment],
    view: np.ndarray | None,
    start_score: float,
) -> None:
    """Correct the tracks in the first of the frames, and add new ones.

    The result's stamp is that frame's, or lies between the two if the flow skipped its own.
    """
    start, following = frames
    is_repeat, covered = crowding(found, functools.partial(objects.own, start.followed))
    if is_repeat.any():
        found, covered = found[~is_repeat], covered[~is_repeat]

    share = (timing.stamp - start.stamp) / (following.stamp - start.stamp or 1)
    both, at_start = np.array([start.followed, start.coasted]), found.xyxy
    if share:
        both += share * (np.array([following.followed, following.coasted]) - both)
        at_start = _taken_back(found.xyxy, following, share)
    looks = start.picture.looks(at_start) if start.picture and len(found) else None
    is_strong = found.scores >= np.float32(start_score)
    is_cut = np.zeros((len(found), 4), bool)
    if view is not None and (is_cut := cut_sides(found.xyxy, view)).any():
        covered = np.maximum(covered, _CUT_OFF * is_cut.any(axis=1))
    seen = Sightings(found, is_strong, is_cut, covered, looks, timing)

    guesses = objects.guesses(_in_view(both, view), timing.stamp)
    rows, columns = objects.match(guesses, seen)
    corrected = objects.correct(rows, columns, guesses, seen)
    for kept, then, new in zip((start.followed, start.coasted), both, corrected):
        kept[rows] = new - (then - kept)[rows] if share else new

    if len(columns) < len(found):
        fresh = np.delete(np.arange(len(found)), columns)
        boxes = at_start[fresh]
        rows = np.concatenate([rows, objects.add(_first_velocities(boxes, start))])
        columns = np.concatenate([columns, fresh])
        start.followed = np.concatenate([start.followed, boxes])
        start.coasted = np.concatenate([start.coasted, boxes])
    objects.note(rows, columns, seen)
    objects.shapes.note(rows, columns, found, at_start, start)


def _in_view(xyxy: np.ndarray, view: np.ndarray | None) -> np.ndarray:
    """Cut boxes to the view, as a detector does. Those outside it stay whole."""
    if view is None:
        return xyxy
    if ((cut := np.minimum(np.maximum(xyxy, view[_LOWS]), view[_HIGHS])) == xyxy).all():
        return cut
    return np.where(areas(cut)[..., None] > 0, cut, xyxy)


def _first_velocities(xyxy: np.ndarray, moment: Moment) -> np.ndarray:
    """Guess how new objects move from the flow that led to their frame."""
    unknown = np.zeros(len(xyxy))
    if moment.field is None or not moment.seconds:
        return unknown
    shifts = centres(follow(moment.field, moment.background, xyxy, unknown)[0] - xyxy)
    return (shifts - moment.background.at(centres(xyxy))) / moment.seconds


def _taken_back(xyxy: np.ndarray, following: Moment, share: float) -> np.ndarray:
    """Return where boxes were at the last frame, given `share` of the way to the following one."""
    earlier = xyxy
    if following.field is not None:
        unknown = np.zeros(len(xyxy))
        for _ in range(2):
            later, _ = follow(following.field, following.background, earlier, unknown)
            earlier = xyxy - share * (later - earlier)
    return earlier
