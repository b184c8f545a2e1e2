"""Which detection belongs to which track."""

from __future__ import annotations

import numpy as np
from scipy.optimize import linear_sum_assignment

from trt_detector.core.detections import Detections
from trt_detector.tracking.motion import moved, sizes

_LEAST_IOU = 0.2
_LEAST_IOU_OF_WEAK = 0.4  # A weak box is often no object at all.
_LEAST_IOU_OF_DOUBLED = 0.25
_MISS_DISCOUNT = 0.8


def assign(affinity: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the rows and columns of the pairs with the greatest sum. Zero forbids a pair."""
    rows, columns = linear_sum_assignment(-affinity)
    allowed = affinity[rows, columns] > 0
    return rows[allowed], columns[allowed]


def overlaps(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the IoU of (..., 4) boxes that broadcast. It beats `iou_matrix` on many boxes."""
    (l1, t1, r1, b1), (l2, t2, r2, b2) = (
        [boxes[..., side].astype(np.float32) for side in range(4)] for boxes in (first, second)
    )
    shared = np.maximum(np.minimum(r1, r2) - np.maximum(l1, l2), 0)
    shared *= np.maximum(np.minimum(b1, b2) - np.maximum(t1, t2), 0)
    return shared / ((r1 - l1) * (b1 - t1) + 1e-9 + (r2 - l2) * (b2 - t2) - shared)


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
    taken, is_free = np.full(len(class_ids), -1), np.ones(len(found), bool)

    def pair(wanted: np.ndarray, least_iou: float, doubled: bool = False) -> None:
        (tracks,), (boxes,) = (taken < 0).nonzero(), (wanted & is_free).nonzero()
        if not (len(tracks) and len(boxes)):
            return
        guesses, targets = np.concatenate([followed[tracks], coasted[tracks]]), found.xyxy[boxes]
        if doubled:
            guesses, targets = (moved(each, 0, sizes(each)) for each in (guesses, targets))
        by_flow, by_speed = overlaps(guesses[:, None], targets).reshape(2, len(tracks), -1)
        affinity = by_flow + by_speed
        affinity[is_missed[tracks]] *= _MISS_DISCOUNT
        allowed = np.maximum(by_flow, by_speed) >= least_iou
        allowed &= class_ids[tracks, None] == found.class_ids[boxes]
        rows, columns = assign(affinity * allowed)
        taken[tracks[rows]], is_free[boxes[columns]] = boxes[columns], False

    pair(is_strong, _LEAST_IOU)
    pair(~is_strong, _LEAST_IOU_OF_WEAK)
    pair(is_strong, _LEAST_IOU_OF_DOUBLED, doubled=True)  # for tracks that drifted while hidden
    (matched,) = (taken >= 0).nonzero()
    return matched, taken[matched]
