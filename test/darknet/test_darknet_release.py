"""The released YOLOv4-tiny."""

import shutil

import numpy as np
import pytest

from support.darknet_release import released_weights  # noqa: F401
from support.data import model_path, street_frames
from trt_detector import Detector
from trt_detector.models.model import load_model
from trt_detector.models.options import ModelOptions


@pytest.fixture
def cached_weights(released_weights, empty_cache):  # noqa: F811
    """The weights, where a user without a network is told to put them."""
    (empty_cache / "models").mkdir(parents=True)
    shutil.copy(released_weights, empty_cache / "models")
    return released_weights


@pytest.mark.parametrize("size", ["", "640x352"])
def test_the_built_in_architecture_is_the_released_cfg(cached_weights, size):
    options = ModelOptions(input_size=size)
    built_in, released = (load_model(m, options) for m in ("yolov4-tiny", str(cached_weights)))
    same_graph = built_in.proto.graph == released.proto.graph  # too large for pytest to explain
    assert same_graph
    assert built_in.head.anchors.tolist() == released.head.anchors.tolist()
    assert built_in.head.scale_xy == released.head.scale_xy
    assert built_in.preprocessing == released.preprocessing


def test_the_default_model_finds_what_another_exporter_finds(cached_weights):
    (frame,) = street_frames(1)
    with Detector(device="cpu") as ours, Detector(model_path("yolov4-tiny"), "cpu") as theirs:
        found, expected = ours.detect(frame), theirs.detect(frame)
        assert ours.model.name == "yolov4-tiny"
        assert [ours.labels[index] for index in found.class_ids].count("person") >= 3
    assert found.class_ids.tolist() == expected.class_ids.tolist()
    np.testing.assert_allclose(found.xyxy, expected.xyxy, atol=0.05)
    np.testing.assert_allclose(found.scores, expected.scores, atol=1e-3)
