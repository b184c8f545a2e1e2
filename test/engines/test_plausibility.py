"""An engine file shows only shapes, so its results must show a wrong reading."""

import dataclasses

import numpy as np
import onnx
import pytest

from support.tiny_models import constant_model
from trt_detector.core.errors import ModelError
from trt_detector.core.tensors import TensorSpec
from trt_detector.detection.cpu import CpuBackend
from trt_detector.detection.verify import plausibility
from trt_detector.models.model import describe_interface
from trt_detector.models.onnx.shapes import ImageInput
from trt_detector.models.options import ModelOptions

SIDE, CANDIDATES = 128, 16 * 16 + 8 * 8 + 4 * 4
CENTRES, SIZES = np.random.RandomState(0).uniform(4, 120, (2, 2, CANDIDATES))
CORNERS = np.vstack([CENTRES - SIZES / 2, CENTRES + SIZES / 2])
IMAGE = ImageInput.of(TensorSpec("images", (1, 3, SIDE, SIDE), np.dtype("f4")))


def check(boxes, score=0.01, **options):
    check_table(np.vstack([boxes, np.full((2, CANDIDATES), score)]), **options)


def check_table(table, **options):
    table = table[None].astype(np.float32)
    graph = constant_model({"output0": table}, (1, 3, SIDE, SIDE))
    outputs = [TensorSpec("output0", table.shape, table.dtype)]
    model = describe_interface(onnx.ModelProto(), "m", IMAGE, outputs, ModelOptions(**options))
    trial = CpuBackend(dataclasses.replace(plausibility.revealing(model), proto=graph))
    plausibility.check_plausible(model, trial, False)


def test_corners_are_not_taken_for_centres():
    check(np.vstack([CENTRES, SIZES]))
    check(CORNERS, box_format="xyxy")
    with pytest.raises(ModelError, match=r"look like corners.*`box_format`"):
        check(CORNERS)


def test_an_engine_that_can_never_give_a_box_is_refused():
    with pytest.raises(ModelError, match="scores 0 all over"):
        check(np.vstack([CENTRES, SIZES]), score=0)


def test_an_angle_is_not_taken_for_a_class():
    boxes, scores = np.vstack([CENTRES, SIZES]), np.array([[0.01], [0.6]])
    with pytest.raises(ModelError, match=r"as an angle would.*`task` to obb"):
        check(boxes, scores)
    check(boxes, scores, task="obb")


def yolov5_rows(*after_objectness):
    rows = np.vstack([CENTRES, SIZES, np.full(CANDIDATES, 0.01), *after_objectness]).T
    return np.tile(rows, (3, 1))


@pytest.mark.parametrize("classes", [1, 2])
def test_landmarks_from_0_to_1_are_not_taken_for_classes(classes):
    random = np.random.RandomState(1)
    scores = random.rand(classes + 10, CANDIDATES)
    landmarks = np.tile(CENTRES, (5, 1)) / SIDE + random.normal(0, 0.01, (10, CANDIDATES))
    check_table(yolov5_rows(scores))
    for parts in ([scores[10:], landmarks], [landmarks, scores[10:]]):
        with pytest.raises(ModelError, match=r"move with their box.*`keypoint_shape`"):
            check_table(yolov5_rows(*parts))

    rows = yolov5_rows(landmarks, scores[10:])
    check_table(rows, class_columns=(15, 14 + classes))
    check_table(yolov5_rows(landmarks * SIDE, scores[10:]), keypoint_shape="5,2")
    with pytest.raises(ModelError, match=r"keypoints all lie in the input's corner.*`task`"):
        check_table(rows, keypoint_shape="5,2")
    check_table(rows, keypoint_shape="5,2", task="detect")


def test_raw_landmarks_are_not_taken_for_classes():
    maps = [TensorSpec(f"p{n}", (1, 3, n, n, 16), np.dtype("f4")) for n in (16, 8, 4)]

    def head(**options):
        options = ModelOptions(anchors="yolov5-face", **options)
        return describe_interface(onnx.ModelProto(), "m", IMAGE, maps, options).head

    with pytest.raises(ModelError, match=r"11 classes, or a face's five landmarks"):
        head()
    assert head(keypoint_shape="5,2").class_count == 1
    assert head(labels=list("abcdefghijk")).class_count == 11


@pytest.mark.parametrize("options", [{}, {"box_range": "1,1"}])
@pytest.mark.parametrize("largest", [0.03, 0.6])  # Read as corners, no small box has an area.
def test_an_rt_detr_is_not_read_as_end_to_end(options, largest):
    def rows(boxes):
        return np.vstack([boxes, np.full(CANDIDATES, 0.01), np.zeros(CANDIDATES)]).T[:300]

    detr = rows(np.vstack([CENTRES, largest * SIZES]) / SIDE)
    with pytest.raises(ModelError, match=r"look like centres and sizes.*rtdetr_top_k"):
        check_table(detr, labels="a,b,c", **options)
    check_table(detr, labels="a,b,c", head="rtdetr_top_k")
    check_table(rows(CORNERS / (SIDE if options else 1)), labels="a,b,c", **options)
