"""Checks an engine file, which has no graph to probe and no float model to compare with."""

from __future__ import annotations

import copy
import dataclasses

import numpy as np

from trt_detector.core.detections import Detections
from trt_detector.core.errors import InferenceError, ModelError, about_model
from trt_detector.core.frame import Frame
from trt_detector.detection.backend import Backend
from trt_detector.detection.verify.comparison import best_candidates
from trt_detector.detection.verify.pictures import generated_pictures
from trt_detector.models import stored
from trt_detector.models.checking.anchors import check_anchors, has_unchecked_anchors
from trt_detector.models.heads import Head
from trt_detector.models.heads.decoded.table import Table
from trt_detector.models.heads.further import MAX_KEYPOINTS, KeypointValues
from trt_detector.models.heads.stock import StockHead
from trt_detector.models.heads.tasks import SET_THE_TASK
from trt_detector.models.model import Model
from trt_detector.models.onnx.reading import metadata_of

_LEAST_REACH = 4  # pixels
_SCORES_COMPARED = 100
_CONFIDENT = 0.25
_ENOUGH_BOXES = 500  # Among so many candidates, any model has small ones.
# Between black and a picture, some score changes sixfold or more. At 1/255 of the light, few do.
_LEAST_CHANGE = 2.5


def revealing(model: Model) -> Model:
    """Return the model with a head whose results show what a wrong reading would hide."""
    head = copy.copy(model.head)
    if stored.KEY in metadata_of(model.proto) or not isinstance(head, StockHead):
        return model
    if _is_taken_for(head, "xyxy"):  # Centres and sizes would be dropped as boxes without area.
        head.box_format = "xywh"
    is_all_classes = head.task == "detect" and not head.form.class_columns
    if isinstance(head, Table) and head.box_format and is_all_classes and head.class_count > 2:
        # A result has only its best class, so fetch the class columns as if they were points.
        pairs = min(head.class_count // 2, MAX_KEYPOINTS)
        head.keypoints = KeypointValues(head.runs_from(head.first_class), pairs, 2)
    return dataclasses.replace(model, head=head)


def check_plausible(model: Model, trial: Backend, is_scale_guessed: bool) -> None:
    """Raise `ModelError` if the head or the pixels' scale is seen to be wrong for this engine.

    `trial` runs the engine as `revealing(model)`.
    """
    head, is_stored = model.head, stored.KEY in metadata_of(model.proto)
    pictures = generated_pictures(model.input.size_wh, 0, 255, seed=0)
    senseless = f"The outputs of {model.name} make no sense as `{head.name}`."
    fix = "Set `model` to its ONNX file, which can be probed, or set"

    def find(picture: np.ndarray) -> Detections:
        return best_candidates(trial, Frame.from_array(picture))

    try:
        found = list(map(find, [0 * pictures[0], *pictures]))
    except InferenceError as error:
        raise ModelError(f"{senseless} {error.cause}", f"{fix} `head`. {SET_THE_TASK}") from None
    joined = Detections.join(found)
    xyxy = joined.xyxy
    if not len(xyxy) and head.needs_nms and not is_stored:
        raise ModelError(
            f"{model.name} scores 0 all over the test pictures, as an INT8 engine does whose "
            "scores share a scale with its boxes.",
            f"{fix} `verify` to false if it does find your objects.",
        )
    are_corners = _could_be_corners(xyxy, model.input.size_wh)
    if _is_taken_for(head, "xyxy") and not is_stored and are_corners.sum() < len(xyxy) / 2:
        raise ModelError(
            f"{senseless} Its boxes look like centres and sizes, not like corners.",
            f"{fix} `head` (rtdetr_top_k for Ultralytics' RT-DETR) or `box_format`.",
        )
    if 0 < xyxy.max(initial=0) < _LEAST_REACH:
        raise ModelError(
            f"{senseless} Its boxes all lie in the input's corner.", f"{fix} `head` or `box_range`."
        )
    if joined.keypoints is not None and len(xyxy):
        if not head.keypoints and _has_a_point_that_follows(joined.keypoints, xyxy):
            raise ModelError(
                f"{senseless} Some of its class scores move with their box, as keypoints do.",
                f"{fix} `keypoint_shape` (5,2 for yolov5-face, 17,3 for COCO's), or "
                "`class_columns` for the boxes alone.",
            )
        if head.keypoints and np.abs(joined.keypoints[..., :2]).max() < _LEAST_REACH:
            raise ModelError(
                f"{senseless} Its keypoints all lie in the input's corner.",
                f"{fix} `task` to detect.",
            )
    if _takes_angles_for_scores(model, found[0]):
        raise ModelError(
            f"{senseless} Its last class scores high all over a black picture, as an angle would.",
            f"{fix} `task`. {SET_THE_TASK}",
        )
    if _is_taken_for(head, "xywh") and len(xyxy) >= _ENOUGH_BOXES and are_corners.all():
        raise ModelError(
            f"{senseless} Its boxes look like corners, not like centres and sizes.",
            f"{fix} `box_format`.",
        )
    if is_scale_guessed and min(map(len, found)) >= _SCORES_COMPARED:
        black, *lit = (boxes.scores[:_SCORES_COMPARED] for boxes in found)
        if np.abs(np.log(np.array(lit) / black)).max() < np.log(_LEAST_CHANGE):
            raise ModelError(
                f"{model.name} answers a picture as it answers black, so it may take 0-255 pixels.",
                f"{fix} `pixel_std` to 1 if it does, and to 255 if not.",
            )
    if has_unchecked_anchors(head, model.proto):
        with about_model(model.name):
            check_anchors(head, find)


def _takes_angles_for_scores(model: Model, on_black: Detections) -> bool:
    head, best = model.head, on_black[:_SCORES_COMPARED]
    if head.task != "detect" or head.form.task != "auto" or head.class_count < 2:
        return False
    is_last = (best.class_ids == head.class_count - 1) & (best.scores > _CONFIDENT)
    return bool(is_last.sum() > _SCORES_COMPARED / 2)


def _is_taken_for(head: Head, box_format: str) -> bool:
    """Whether the head reads its boxes so, and no setting says that it should."""
    is_unsaid = head.form.box_format == "auto"
    return isinstance(head, StockHead) and head.box_format == box_format and is_unsaid


def _could_be_corners(xyxy: np.ndarray, input_wh: tuple[int, int]) -> np.ndarray:
    """A far corner lies beyond the near one. Read as a size, it so exceeds the centre."""
    near, far = xyxy[:, :2], xyxy[:, 2:]
    is_large = far - near >= (near + far) / 2 - 0.002 * xyxy.max(initial=0)  # FP16's rounding
    return np.all(is_large | (far >= input_wh), axis=1)


@np.errstate(all="ignore")  # A column may never change.
def _has_a_point_that_follows(points: np.ndarray, xyxy: np.ndarray) -> bool:
    """Tell whether one column rises with the boxes' x, and the next with their y."""
    columns, centres = points[..., :2].reshape(len(xyxy), -1), xyxy[:, :2] + xyxy[:, 2:]
    with_x, with_y = np.corrcoef(centres.T, columns.T)[:2, 2:] > 0.9
    return len(xyxy) >= _SCORES_COMPARED and bool((with_x[:-1] & with_y[1:]).any())
