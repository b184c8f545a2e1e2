"""Checks anchors that were only assumed: the model is shown ovals, and its boxes must fit them.

Anchors scale a box's size and leave its centre alone, so each box can be matched to its oval.
The outputs' agreement with each other would not do: YOLOv7's anchors are YOLOv5's, times 1.23.
"""

from __future__ import annotations

from typing import Callable, Iterator

import cv2
import numpy as np
import onnx

from trt_detector.core.detections import Detections
from trt_detector.core.errors import ModelError
from trt_detector.models import stored
from trt_detector.models.anchors import SET_THE_ANCHORS
from trt_detector.models.checking.tail import LOWEST_SCORE
from trt_detector.models.heads import Head
from trt_detector.models.heads.raw.yolov5 import YoloV5Raw
from trt_detector.models.onnx.reading import metadata_of

# The ground's and the ovals', in BGR. A COCO model takes such ovals for balls and frisbees.
_COLOURS = [
    ((90, 110, 70), (160, 190, 235)),
    ((230, 230, 230), (30, 30, 170)),
    ((50, 50, 50), (0, 140, 255)),
]
# The oval, eyes, nose and mouth: x, y, width and height as shares of the oval, and brightness.
_FACE = [
    (0, 0, 1, 1, 1),
    (-0.2, -0.1, 0.2, 0.08, 0.25),
    (0.2, -0.1, 0.2, 0.08, 0.25),
    (0, 0.1, 0.18, 0.06, 0.7),
    (0, 0.27, 0.36, 0.07, 0.5),
]
_FEWEST_BOXES = 20
_USUAL_MARGIN = 1.03  # Trained models draw a box a little larger than its oval.
_MOST_ERRORS = (0.09, 0.2)  # in a box's sides, for half of the boxes and for nine in ten


def has_unchecked_anchors(head: Head, proto: onnx.ModelProto) -> bool:
    """What we stored must keep opening, and may have any classes, which need not answer ovals."""
    is_assumed = isinstance(head, YoloV5Raw) and bool(head.assumptions)
    return is_assumed and stored.KEY not in metadata_of(proto)


def check_anchors(head: Head, find: Callable[[np.ndarray], Detections]) -> None:
    """Raise unless the boxes fit. `find` gives the boxes in a BGR picture, before any NMS."""
    errors = np.concatenate([_size_errors(find(picture), ovals) for picture, ovals in _drawn(head)])
    if len(errors) < _FEWEST_BOXES:
        fault = "it finds too few of the test shapes to confirm the standard ones"
    elif (np.percentile(errors, [50, 90]) > _MOST_ERRORS).any():
        fault = (
            f"with the standard ones its boxes miss the test shapes' sizes by {errors.mean():.0%}"
        )
    else:
        return
    raise ModelError(f"Its raw outputs do not say their anchors, and {fault}.", SET_THE_ANCHORS)


def _size_errors(found: Detections, ovals: np.ndarray) -> np.ndarray:
    """For each box that is centred on an oval, the share by which its worse side is off."""
    near, far = np.hsplit(found.xyxy[found.scores > LOWEST_SCORE], 2)
    offsets = (near + far)[:, None] / 2 - ovals[:, :2]
    box, oval = np.nonzero((abs(offsets) < 0.1 * ovals[:, 2:]).all(axis=2))
    sides = _USUAL_MARGIN * ovals[oval, 2:]
    return np.max((abs((far - near)[box] - sides) - 1) / sides, axis=1, initial=0)  # 1 px is free


def _drawn(head: Head) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield pictures, each with the (N, 4) centres and sizes of its ovals, which do not touch."""
    random, size, has_faces = (
        np.random.RandomState(0),
        np.array(head.input_wh),
        head.class_count == 1,
    )
    for shrink, colours in zip((1, 2, 3, 1, 2, 3), 2 * _COLOURS):
        ground, colour = _COLOURS[0] if has_faces else colours
        picture, ovals = np.full((*size[::-1], 3), ground, np.uint8), np.zeros((0, 4))
        for side in np.geomspace(min(400, 0.7 * size.min()) / shrink, min(16, size.min() / 2), 30):
            sides = side * (np.array([0.8, 1]) if has_faces else random.uniform(0.6, 1, 2))
            centres = random.uniform(0.6 * sides, size - 0.6 * sides, (10, 1, 2))
            is_apart = abs(ovals[:, :2] - centres) > 0.6 * (ovals[:, 2:] + sides) + 8
            for (centre,) in centres[is_apart.any(axis=2).all(axis=1)][:1]:
                ovals = np.vstack([ovals, [*centre, *sides]])
                for x, y, width, height, brightness in _FACE if has_faces else _FACE[:1]:
                    # Smoothing widens an ellipse.
                    axes = np.maximum(sides * (width, height) - 1.5, 0.5)
                    shape = tuple(centre - 0.5 + sides * (x, y)), tuple(axes), 0
                    cv2.ellipse(picture, shape, [brightness * c for c in colour], -1, cv2.LINE_AA)
        yield picture, ovals
