import json

import pytest
from trainer.dataset import read_dataset
from trainer.scoring import score

from support.training import make_scenes, run_script
from trt_detector import Detector
from trt_detector.evaluation.coco import SCORING_SETTINGS

pytest.importorskip("rclpy", reason="ROS 2 is not installed")
pytest.importorskip("vision_msgs", reason="vision_msgs is not installed")


@pytest.fixture(scope="module")
def scenes(tmp_path_factory):
    return make_scenes(tmp_path_factory.mktemp("my scenes"), 4)


def test_the_node_scores_what_the_library_does(scenes):
    flags = ["--device", "cpu", "--json", "--least-ap50", "0.9"]
    result = run_script("score_over_ros.py", "self-test", scenes, *flags)
    assert result.returncode == 0, result.stderr
    with Detector("self-test", "cpu", **SCORING_SETTINGS) as detector:
        expected = score(detector.detect, read_dataset(str(scenes), labels=detector.labels))
    figures = json.loads(result.stdout)
    assert {key: figures[key] for key in expected} == pytest.approx(expected)
    assert (figures["device"], figures["pictures"]) == ("cpu", 12)


def test_a_low_score_fails(scenes):
    flags = ["--device", "cpu", "--channel-order", "bgr", "--least-ap50", "0.9"]
    result = run_script("score_over_ros.py", "self-test", scenes, *flags)
    assert result.returncode == 1
    assert "is under 0.9" in result.stderr


def test_a_node_that_cannot_start_ends_it(scenes):
    result = run_script("score_over_ros.py", scenes / "no: such.onnx", scenes)
    assert result.returncode == 1
    assert "no: such.onnx: No such file" in result.stderr
