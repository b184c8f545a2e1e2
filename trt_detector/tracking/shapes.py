"""Carries each track's mask, keypoints and oriented box from its last detection to a later frame.

They follow points called marks: the keypoints, or a mesh over a mask or an oriented box. A mark
moves with its track's box, and further by the flow around it, so that limbs swing and objects
turn. Like the boxes, the marks are kept with each frame, and are complex numbers.
"""

from __future__ import annotations

import dataclasses
import functools
from typing import Any, Iterator

import numpy as np

from trt_detector.core.detections import Detections
from trt_detector.core.geometry.boxes import upright_bounds
from trt_detector.core.geometry.pixel_geometry import clip_boxes, clip_points
from trt_detector.core.masks import SIDE, Masks
from trt_detector.tracking import meshes
from trt_detector.tracking.history import Moment
from trt_detector.tracking.motion import area, centres, closeness, sample, sizes

_BOX_FIELDS = ("xyxy", "scores", "class_ids")
_REACH = 0.1  # of a box's diagonal: a part that moves further in a frame is likely another object
_RESOLVED = 24  # vectors across a box. In a smaller one, the flow blurs with the background.
_STIFFNESS = 0.2  # the weight of the box's motion, against 1 for a vector on the object
_CROSSWISE = 4.0  # evidence against a thin box that lies across its track's last one
# After more results in a row without masks or keypoints, the model is taken to have none.
_MOST_LOST = 2


class Shapes:
    """What each track's last detection had besides a box. For plain boxes it does nothing."""

    def __init__(self) -> None:
        self._found: Detections | None = None  # a row for each track
        self._trust = np.zeros((0, 0), np.float32)  # how surely each mark lies on its object
        self._lost = 0  # results in a row that lacked the masks or keypoints

    def keep(self, kept: np.ndarray) -> None:
        if self._found is not None:
            self._found, self._trust = self._found[kept], self._trust[kept]

    def note(
        self, rows: np.ndarray, columns: np.ndarray, found: Detections, xyxy: np.ndarray, at: Moment
    ) -> None:
        """Give these tracks these detections, whose boxes were `xyxy` in the frame `at`."""
        if self._found is None and len(found.columns()) == len(_BOX_FIELDS):
            return
        old = self._found
        if old is None or _layout(old) != _layout(found):
            if old is not None and len(old) and not len(found):
                return  # An empty message does not tell which fields its model has.
            if old is not None and self._lost < _MOST_LOST and _lacks_a_part(found, old):
                self._go_on_without(old, at)
                return
            if len(found.columns()) == len(_BOX_FIELDS):
                self._found = at.marks = None
                return
            old = _blank(found, at.followed)
            at.marks, self._trust = _marks(old)
        self._lost = 0
        marks, trust = _marks(found)
        marks += (centres(xyxy) - centres(found.xyxy))[:, None]
        latest = np.arange(len(at.followed))
        latest[rows] = len(old) + columns
        self._found = Detections.join([old, found])[latest]
        # A frame that came while there were no tracks has no marks.
        at.marks = (marks if at.marks is None else np.concatenate([at.marks, marks]))[latest]
        self._trust = np.concatenate([self._trust, trust])[latest]

    def _go_on_without(self, old: Detections, at: Moment) -> None:
        """A message was lost, so the tracks keep their carried shapes. New ones have none."""
        new = _blank(old, at.followed[len(old) :])
        marks, trust = _marks(new)
        self._found, self._trust = Detections.join([old, new]), np.concatenate([self._trust, trust])
        at.marks = marks if at.marks is None else np.concatenate([at.marks, marks])
        self._lost += 1

    def evidence(self, rows: np.ndarray, columns: np.ndarray, found: Detections) -> Any:
        """Return a penalty for each pair of oriented boxes that point different ways.

        Two long objects that cross have the same upright bounds, so only this tells them apart.
        """
        if self._found is None or self._found.xywhr is None or found.xywhr is None:
            return 0.0
        difference = _orientation(self._found.xywhr)[rows] - _orientation(found.xywhr)[columns]
        return -_CROSSWISE * abs(difference / 2) ** 2

    def carry(self, before: Moment, after: Moment) -> None:
        """Work out the marks of `after`, whose boxes are known."""
        if self._found is None or before.marks is None:
            after.marks = None
            return
        marks, middle, size = before.marks, centres(before.followed), sizes(before.followed)
        twist = abs(sizes(after.followed)) / abs(size) - 1 + 1j * after.background.twist.imag
        moves = (centres(after.followed) - middle)[:, None]
        moves = moves + twist[:, None] * (marks - middle[:, None])
        if after.field is not None:
            (width, height), x, y = after.field.size_wh, marks.real, marks.imag
            is_inside = (x >= 0) & (x < width) & (y >= 0) & (y < height)
            vectors, is_known = sample(after.field, x * is_inside, y * is_inside)
            errors = np.where(is_known, vectors - moves, 0)
            weights = closeness(errors, (_REACH * abs(size[:, None])) ** 2)
            pixels = area(size)[:, None]
            detail = pixels / (pixels + (_RESOLVED * after.field.step) ** 2)
            weights *= self._trust * (is_known & is_inside) * detail**2
            spin = _spin(marks, errors, weights, abs(size[:, None]))
            moves, errors = moves + spin, errors - spin
            for name, span in _spans(self._found):
                pull, weight = weights[:, span] * errors[:, span], weights[:, span]
                if name != "keypoints":
                    pull, weight = meshes.smoothed(pull), meshes.smoothed(weight)
                moves[:, span] += pull / (weight + _STIFFNESS)
        after.marks = marks + moves

    def at(
        self, marks: np.ndarray | None, rows: np.ndarray, size_wh: tuple[int, int] | None
    ) -> dict[str, Any]:
        """Return the further fields of these tracks, by name, for the frame with these marks."""
        if self._found is None:
            return {}
        found = self._found[rows]
        if self._lost and not found.scores.all():
            return {}  # A new track's empty mask would say that nothing is there.
        fields = {name: each for name, each in found.columns().items() if name not in _BOX_FIELDS}
        for name, span in _spans(found):
            last = fields[name]
            own = np.zeros((0, span.stop - span.start), complex)
            if marks is not None:
                own = marks[rows, span]
            if name == "masks":
                fields[name] = meshes.bent(last, own).clipped(size_wh or last.size_wh)
            elif name == "keypoints":
                points = np.dstack([own.real, own.imag, last[:, :, 2]]).astype(np.float32)
                fields[name] = _in_view(points, size_wh) if size_wh else points
            else:
                fields[name] = meshes.turned(last, own)
                bounds = upright_bounds(fields[name])
                fields["xyxy"] = clip_boxes(bounds, size_wh) if size_wh else bounds
        return fields


def _in_view(keypoints: np.ndarray, size_wh: tuple[int, int]) -> np.ndarray:
    """Move those that have left the frame to its edge, and give them no score."""
    inside = clip_points(keypoints, size_wh)
    inside[:, :, 2] *= abs(inside - keypoints).max(axis=2) < 1
    return inside


def _spin(
    marks: np.ndarray, errors: np.ndarray, weights: np.ndarray, diagonals: np.ndarray
) -> np.ndarray:
    """Return the part of the errors that a turn of each whole object explains."""
    total = functools.partial(np.sum, axis=1, keepdims=True)
    arms = marks - total(weights * marks) / (total(weights) + 1e-12)
    inertia = total(weights * abs(arms) ** 2) + _STIFFNESS * (diagonals / 2) ** 2
    return 1j * arms * total(weights * (arms.conj() * errors).imag) / inertia


def _orientation(xywhr: np.ndarray) -> np.ndarray:
    """Return a number that is 0 for a square, and goes round once as a thin box turns by half."""
    _, _, width, height, angle = xywhr.T
    return (width - height) / (abs(width) + abs(height) + 1e-6) * np.exp(2j * angle)


def _spans(found: Detections) -> Iterator[tuple[str, slice]]:
    """Yield the fields that have marks, and where those are in a track's row."""
    start = 0
    for name in ("masks", "keypoints", "xywhr"):
        if (rows := getattr(found, name)) is not None:
            count = rows.shape[1] if name == "keypoints" else meshes.POINTS
            yield name, slice(start, start + count)
            start += count


def _marks(found: Detections) -> tuple[np.ndarray, np.ndarray]:
    """Return where the detections' marks are, and how surely each lies on its object."""
    parts = [(np.zeros((len(found), 0), complex), np.zeros((len(found), 0), np.float32))]
    if found.masks is not None:
        parts.append(meshes.over_masks(found.masks))
    if found.keypoints is not None:
        x, y, scores = found.keypoints.transpose(2, 0, 1)
        parts.append((x + 1j * y, scores.clip(0, 1)))
    if found.xywhr is not None:
        parts.append(meshes.over_oriented(found.xywhr))
    marks, trust = zip(*parts)
    return np.hstack(marks), np.hstack(trust)


def _layout(found: Detections) -> tuple[Any, ...]:
    return tuple(found.columns()), tuple(_spans(found))


def _lacks_a_part(found: Detections, old: Detections) -> bool:
    """Masks and keypoints have their own messages, which can be lost. Angles cannot be."""
    return old.xywhr is None and found.columns().keys() < old.columns().keys()


def _blank(like: Detections, xyxy: np.ndarray) -> Detections:
    """Return rows with the fields of `like` for tracks of which only the boxes are known."""
    count, arrays = len(xyxy), dataclasses.replace(like, masks=None).columns()
    fields: dict[str, Any] = {
        name: np.full((count, *rows.shape[1:]), np.nan if rows.dtype == float else 0, rows.dtype)
        for name, rows in arrays.items()
    }
    if like.masks is not None:
        patches = np.zeros((count, SIDE, SIDE), np.uint8)
        fields["masks"] = Masks(patches, xyxy.astype(np.float32), like.masks.size_wh)
    if like.xywhr is not None:
        fields["xywhr"][:, :4] = np.column_stack([centres(xyxy), sizes(xyxy)]).view(float)
    return Detections(**fields)
