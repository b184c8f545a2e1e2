"""A raw model keeps the standard anchors only if its boxes fit the shapes that it is shown."""

import dataclasses
from types import SimpleNamespace

import cv2
import numpy as np
import onnx
import pytest

from support import exports
from support.data import data_path, model_path
from trt_detector.core.detections import Detections
from trt_detector.core.errors import ModelError
from trt_detector.core.geometry.boxes import xyxy_from_centres
from trt_detector.detection.cpu import CpuBackend
from trt_detector.detection.verify.plausibility import check_plausible, revealing
from trt_detector.models.anchors import STANDARD_ANCHORS
from trt_detector.models.checking.anchors import check_anchors
from trt_detector.models.dla.prepare import prepare_for_dla
from trt_detector.models.model import describe_interface, describe_model, load_model
from trt_detector.models.options import ModelOptions

HEAD = SimpleNamespace(input_wh=(320, 192), class_count=80)


def finder(scale, score=0.9):
    """Finds each oval exactly, and then scales its box as wrong anchors would."""

    def find(bgr):
        is_drawn = np.abs(bgr.astype(int) - bgr[0, 0]).sum(axis=2) > 150
        corners, sizes = np.hsplit(
            cv2.connectedComponentsWithStats(is_drawn.astype(np.uint8))[2][1:, :4], 2
        )
        xyxy = xyxy_from_centres(corners + sizes / 2, sizes * scale(sizes))
        return Detections(xyxy, np.full(len(xyxy), score), np.zeros(len(xyxy), int))

    return find


@pytest.mark.parametrize(
    "scale",
    [lambda _: 1 / 1.23, lambda _: 1.23, lambda _: (1, 0.7), lambda sizes: 1 + (sizes > 50) / 2],
)
def test_boxes_of_another_size_are_refused(scale):
    check_anchors(HEAD, finder(lambda _: 1))
    with pytest.raises(ModelError, match=r"miss the test shapes' sizes.*Set `anchors`"):
        check_anchors(HEAD, finder(scale))


def test_a_model_that_finds_nothing_is_refused():
    blind = finder(lambda _: 1, score=0.001)
    with pytest.raises(ModelError, match="too few of the test shapes"):
        check_anchors(HEAD, blind)


def test_a_yolov5_that_was_trained_with_yolov7s_anchors_is_refused():
    def retrained():
        cut = exports.Surgery(onnx.load(data_path("wild/yolov5-lite-e_320_undecoded.onnx")))
        sizes = cut("Div", cut.columns(2, 4), np.sqrt([1.23]))  # They are squared in decoding.
        return cut.give_table(cut.columns(0, 2), sizes, cut.columns(4))

    with pytest.raises(ModelError, match="miss the test shapes' sizes"):
        describe_model(retrained(), "m.onnx")
    assert not describe_model(
        retrained(), "m.onnx", ModelOptions(anchors="yolov7")
    ).head.assumptions


def test_a_model_that_we_stored_opens_with_its_warning(monkeypatch):
    prepared = prepare_for_dla(load_model(model_path("yolov5n-raw"))).model.proto
    monkeypatch.setitem(STANDARD_ANCHORS, "yolov5", STANDARD_ANCHORS["yolov7"])
    assert describe_model(prepared, "m.onnx").head.assumptions


def test_an_engine_file_is_checked_too(monkeypatch):
    model = load_model(model_path("yolov5n-raw"))

    def check():
        outputs = model.head.outputs
        engine = describe_interface(onnx.ModelProto(), "e", model.input, outputs, ModelOptions())
        trial = CpuBackend(dataclasses.replace(revealing(engine), proto=model.proto))
        check_plausible(engine, trial, True)

    check()
    monkeypatch.setitem(STANDARD_ANCHORS, "yolov5", STANDARD_ANCHORS["yolov7"])
    with pytest.raises(ModelError, match=r"^e: .*miss the test shapes' sizes"):
        check()
