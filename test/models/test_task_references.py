"""Real segmentation, pose and oriented-box models have the figures that others measured."""

import cv2
import numpy as np
import pytest

from support.data import data_path
from support.exports import without_metadata
from support.nvidia import needs_tensorrt
from trt_detector import Detector
from trt_detector.core.errors import DeviceUnavailableError
from trt_detector.evaluation.coco import SCORING_SETTINGS, CocoDataset, score
from trt_detector.gpu.discovery import open_gpu
from trt_detector.models.model import describe_model, load_model

SEGMENT, POSE = "yolov8n-seg_320_deq", "yolo11n-pose_640_deq"
END_TO_END_POSE, OBB = "yolo26n-pose_640_unit", "yolo26n-obb_1024_unit"
AP_SLACK = {"cpu": 0.005, "gpu": 0.01}  # The GPU computes in FP16.


def task_model(name):
    return str(data_path(f"tasks/{name}.onnx"))


@pytest.fixture(params=["cpu", pytest.param("gpu", marks=[pytest.mark.gpu, needs_tensorrt])])
def device(request):
    try:
        if request.param == "gpu":
            open_gpu()
    except DeviceUnavailableError:
        pytest.skip("no GPU")
    return request.param


def scored(name, device, labels):
    with Detector(task_model(name), device, **SCORING_SETTINGS) as detector:
        return score(detector, CocoDataset(str(data_path(f"coco/{labels}.json"))))


def test_boxes_and_masks_have_their_reference_ap(device):
    figures = scored(SEGMENT, device, "instances_masks")
    assert (figures.ap, figures.masks.ap) == pytest.approx((0.321, 0.261), abs=AP_SLACK[device])


@pytest.mark.parametrize(("name", "ap"), [(POSE, 0.362), (END_TO_END_POSE, 0.517)])
def test_keypoints_have_their_reference_ap(device, name, ap):
    figures = scored(name, device, "person_keypoints")
    assert figures.keypoints.ap == pytest.approx(ap, abs=AP_SLACK[device])


def overlap(xywhr, corners):
    ours = cv2.boxPoints((xywhr[:2], xywhr[2:4], np.degrees(xywhr[4])))
    shared = cv2.intersectConvexConvex(ours, corners)[0]
    return shared / (cv2.contourArea(ours) + cv2.contourArea(corners) - shared)


def test_oriented_boxes_find_the_labelled_ones(device):
    boxes, hits = 0, []
    with Detector(
        task_model(OBB), device, confidence_threshold=0.25, max_detections=300
    ) as detector:
        for path in data_path("dota/images").rglob("*.*"):
            picture = cv2.imread(str(path))
            found = detector.detect(picture)
            boxes += len(found)
            (labels,) = data_path("dota/labels").rglob(f"{path.stem}.txt")
            for class_id, *corners in np.loadtxt(labels, ndmin=2):
                corners = (np.reshape(corners, (4, 2)) * picture.shape[1::-1]).astype(np.float32)
                rivals = found.xywhr[found.class_ids == class_id].tolist()
                hits.append(any(overlap(xywhr, corners) > 0.5 for xywhr in rivals))
    share = 0 if device == "cpu" else 0.01  # FP16 may move a score across the threshold.
    assert (boxes, sum(hits), len(hits)) == pytest.approx((164, 132, 133), rel=share)


@pytest.mark.parametrize("name", [SEGMENT, POSE, END_TO_END_POSE, OBB])
def test_they_are_read_alike_without_their_metadata(name):
    bare, model = (
        describe_model(without_metadata(task_model(name)), name),
        load_model(task_model(name)),
    )
    assert bare.head.stored_options() == model.head.stored_options()
    assert (len(bare.labels), bare.preprocessing) == (len(model.labels), model.preprocessing)
