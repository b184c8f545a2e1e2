"""Which detection belongs to which track."""

from __future__ import annotations

import numpy as np
from scipy.optimize import linear_sum_assignment

from trt_detector.core.boxes import iou_matrix
from trt_detector.core.detections import Detections

_LEAST_IOU = 0.2
_LEAST_IOU_OF_WEAK = 0.4  # A weak box is often no object at all.
_LEAST_IOU_OF_WIDENED = 0.25
_MISS_DISCOUNT = 0.8


def assign(affinity: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the rows and columns of the pairs with the greatest sum. Zero forbids a pair."""
    rows, columns = linear_sum_assignment(-affinity)
    allowed = affinity[rows, columns] > 0
    return rows[allowed], columns[allowed]


def match(
    followed: np.ndarray,
    coasted: np.ndarray,
    class_ids: np.ndarray,
    is_missed: np.ndarray,
    found: Detections,
    is_strong: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the indices of the matched tracks, and those of their detections.

    Either guess at a track's place may earn it a box, and a track whose guesses agree wins a
    contested one: the flow drags a hidden track along with the object in front of it.
    """
    same_class = class_ids[:, None] == found.class_ids
    taken = np.full(len(class_ids), -1)

    def pair(wanted: np.ndarray, least_iou: float, margin: float = 0.0) -> None:
        tracks = np.flatnonzero(taken < 0)
        boxes = np.setdiff1d(np.flatnonzero(wanted), taken)
        if not (len(tracks) and len(boxes)):
            return
        targets = _widened(found.xyxy[boxes], margin)
        by_flow = iou_matrix(_widened(followed[tracks], margin), targets)
        by_speed = iou_matrix(_widened(coasted[tracks], margin), targets)
        affinity = (by_flow + by_speed) / 2
        affinity *= np.where(is_missed[tracks], _MISS_DISCOUNT, 1)[:, None]
        allowed = (np.maximum(by_flow, by_speed) >= least_iou) & same_class[np.ix_(tracks, boxes)]
        rows, columns = assign(affinity * allowed)
        taken[tracks[rows]] = boxes[columns]

    pair(is_strong, _LEAST_IOU)
    pair(~is_strong, _LEAST_IOU_OF_WEAK)
    pair(is_strong, _LEAST_IOU_OF_WIDENED, margin=0.5)  # for tracks that drifted while hidden
    matched = np.flatnonzero(taken >= 0)
    return matched, taken[matched]


def _widened(xyxy: np.ndarray, margin: float) -> np.ndarray:
    extra = (xyxy[:, 2:] - xyxy[:, :2]) * margin
    return xyxy + np.concatenate([-extra, extra], axis=1)
