"""How one camera's parameters are named, launched and checked. It needs no ROS."""

import pytest

from trt_detector.core.errors import UsageError
from trt_detector.launching.arguments import check_arguments
from trt_detector.launching.plan import plan
from trt_detector.nodes.parameters.image_topics import ImageTopics
from trt_detector.nodes.parameters.launch_overrides import read_overrides
from trt_detector.nodes.parameters.settings import DetectorNodeSettings

TWO = "/front/image_raw,/rear/image_raw"


@pytest.mark.parametrize(
    ("topics", "names"),
    [
        ("image_raw", ["image_raw"]),
        ("/camera/color/image_raw/compressed", ["camera.color"]),
        ("left,right/compressed", ["left", "right"]),
        ("/camera,/camera/rear", ["camera", "camera.rear"]),
        ("/fisheye/left,/fisheye/right,~/top/image", ["fisheye.left", "fisheye.right", "top"]),
    ],
)
def test_a_camera_is_named_as_its_results_are(topics, names):
    settings = ImageTopics(topics)
    assert [settings.camera_name(each) for each in settings.image_topics] == names


def test_an_empty_value_is_a_cameras_own_and_inherit_is_not():
    values = {"image_topics": TWO, "classes": "car", "rear.classes": "''", "front.max_rate": 5}
    settings = DetectorNodeSettings.from_mapping({**values, "front.classes": " Inherit"})
    own = [settings.for_camera(each) for each in settings.image_topics]
    assert [(each.classes, each.max_rate) for each in own] == [(("car",), 5), ((), 0)]
    assert settings.detector_cameras() == {"front": {}, "rear": {"classes": ()}}


def test_one_launch_argument_reaches_each_node_that_reads_it():
    own = {"rear.rotation": "-90", "rear.ignore_mask": "arm.png", "front.tiles": "2 X 2"}
    given = {"image_topics": TWO, **own}
    assert not list(check_arguments(given, given, ()))
    got = {each.executable: read_overrides(each.environment) for each in plan(given, {})}
    shared = {"image_topics": TWO, "rear.rotation": 270, "rear.ignore_mask": "arm.png"}
    assert got["detector_node"] == {**shared, "front.tiles": "2x2"}
    assert got["overlay_node"] == got["flow_node"] == shared


@pytest.mark.parametrize(
    ("name", "value", "cause"),
    [
        ("raer.rotation", "90", "not in `image_topics`. Did you mean 'rear.rotation'"),
        ("rear.image_raw.rotation", "90", "Did you mean 'rear.rotation'"),
        ("/rear/image_raw.rotation", "90", "Did you mean 'rear.rotation'"),
        ("rear/rotation", "90", "Did you mean 'rear.rotation'"),
        ("rear_rotation", "90", "Did you mean 'rear.rotation'"),
        ("rear.rotaton", "90", "Did you mean 'rear.rotation'"),
        ("rear.rotate", "90", "Did you mean 'rear.rotation'"),
        ("rear.conf", "0.5", "Did you mean 'rear.confidence_threshold'"),
        ("rear.model", "best.onnx", "All cameras share `model`"),
        ("rear.rotation", "45", "`rear.rotation` is '45'"),
    ],
)
def test_a_wrong_launch_argument_for_one_camera(name, value, cause):
    given = {"image_topics": TWO, name: value}
    with pytest.raises(UsageError, match=cause):
        list(check_arguments(given, given, ()))
