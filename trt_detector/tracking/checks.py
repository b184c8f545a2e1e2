"""Checks what a program gives the tracker."""

from __future__ import annotations

import math

import numpy as np

from trt_detector.core.detections import Detections
from trt_detector.core.errors import UsageError
from trt_detector.core.flow_field import FlowField
from trt_detector.core.frame import Frame

_FARTHEST = 1e6  # pixels


def checked_stamp(stamp: float) -> float:
    try:
        if math.isfinite(stamp):
            return float(stamp)
    except TypeError:
        pass
    raise UsageError(f"The stamp is {stamp!r}.", "Use a finite number of seconds.")


def checked_turns(turns: int) -> int:
    if isinstance(turns, (int, np.integer)) and turns >= 1:
        return int(turns)
    raise UsageError(f"`turns` is {turns!r}.", "Pass what `Detector.turns` returns: 1 or more.")


def checked_size(field: FlowField | None, frame: Frame | None) -> tuple[int, int] | None:
    if field is None:
        return None if frame is None else frame.size_wh
    is_field = isinstance(field, FlowField)
    if not (is_field and field.vectors.shape[2:] == (2,) and field.vectors.size and field.step > 0):
        raise UsageError(
            "`advance` takes a FlowField with (rows, columns, 2) vectors, or None.",
            "Pass what `FlowEstimator.advance` returns.",
        )
    if field.confidence is not None and field.confidence.shape != field.vectors.shape[:2]:
        raise UsageError(
            "The field's `confidence` fits no `vectors`.", "Give one for each, or None."
        )
    if frame and frame.size_wh != tuple(field.size_wh):
        raise UsageError(
            f"The image is {frame.width}x{frame.height}, but the flow is of "
            f"{field.size_wh[0]}x{field.size_wh[1]} frames.",
            "Pass the image that the flow and the detector got.",
        )
    return field.size_wh


def sound_boxes(found: Detections) -> Detections:
    """Return a copy without the boxes that are empty or not numbers."""
    if not isinstance(found, Detections):
        raise UsageError(
            f"`correct` takes Detections, not {type(found).__name__}.",
            "Pass what `Detector.detect` returns, or Detections(xyxy, scores, class_ids).",
        )
    xyxy = np.ascontiguousarray(found.xyxy, np.float64)
    scores, class_ids = np.asarray(found.scores, np.float32), np.asarray(found.class_ids, np.int32)
    if xyxy.shape != (len(scores), 4) or class_ids.shape != scores.shape:
        raise UsageError(
            f"The detections have boxes of shape {xyxy.shape}, {scores.size} scores and "
            f"{class_ids.size} class ids.",
            "Give (N, 4) boxes, N scores and N class ids.",
        )
    left, top, right, bottom = np.where(np.abs(xyxy) < _FARTHEST, xyxy, np.nan).T
    is_sound = (right > left) & (bottom > top) & np.isfinite(scores)
    fields = {**found.columns(), "xyxy": xyxy, "scores": scores, "class_ids": class_ids}
    fields.update(ids=None, velocities=None)  # The tracker gives its own.
    if found.masks is not None:
        if len(found.masks) != len(xyxy):
            cause = f"The detections have {len(found.masks)} masks for {len(xyxy)} boxes."
            raise UsageError(cause, "Give one for each, or None.")
        is_sound &= (np.abs(found.masks.boxes) < _FARTHEST).all(axis=1)
    if found.keypoints is not None:
        points = _rows("keypoints", found.keypoints, (len(xyxy), "K", 3))
        is_known = (np.abs(points) < _FARTHEST).all(axis=2, keepdims=True)
        fields["keypoints"] = np.where(is_known, points, np.float32(0))  # with a score of 0
    if found.xywhr is not None:
        fields["xywhr"] = _rows("xywhr", found.xywhr, (len(xyxy), 5))
        is_sound &= (np.abs(fields["xywhr"]) < _FARTHEST).all(axis=1)
    (sound,) = is_sound.nonzero()
    return Detections(**{name: rows[sound] for name, rows in fields.items() if rows is not None})


def any_inside(xyxy: np.ndarray, size_wh: tuple[int, int]) -> bool:
    """Tell whether any box reaches into the frame. The first one nearly always does."""
    width, height = size_wh
    return any(x1 < width and y1 < height and x2 > 0 and y2 > 0 for x1, y1, x2, y2 in xyxy)


def _rows(name: str, values: np.ndarray, shape: tuple[int | str, ...]) -> np.ndarray:
    rows = np.asarray(values, np.float32)
    if rows.ndim != len(shape) or (len(rows), rows.shape[-1]) != (shape[0], shape[-1]):
        raise UsageError(
            f"The detections' `{name}` have the shape {rows.shape}.",
            f"Give ({', '.join(map(str, shape))}), or None.",
        )
    return rows
