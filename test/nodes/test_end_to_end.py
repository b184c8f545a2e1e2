"""The main job: a real model on real video, from camera_node to /detections."""

import numpy as np
import pytest

from support.boxes import assert_agree
from support.data import data_path, model_path, street_frames
from support.nvidia import needs_tensorrt
from support.ros import corners, stamp_of
from trt_detector import Detections, Detector


def check_boxes_over_ros(ros, model, **parameters):
    from sensor_msgs.msg import Image
    from vision_msgs.msg import Detection2DArray

    images, results = ros.collect(Image, "image_raw"), ros.collect(Detection2DArray, "detections")
    detector = ros.start("detector_node", model=model, **parameters)
    ros.until(lambda: "runs on" in detector.log or detector.process.poll(), timeout=500)
    assert detector.process.poll() is None, detector.log
    status = ros.status("detector_node: device", state="active", device=parameters["device"])
    camera = ros.start("camera_node", video=data_path("video/vtest.avi"))

    def pairs():
        by_stamp = {stamp_of(message): message for message in images}
        return [(by_stamp[stamp_of(r)], r) for r in results if stamp_of(r) in by_stamp]

    ros.until(lambda: len(pairs()) >= 6)
    assert (camera.stop(), detector.stop()) == (0, 0)
    video = street_frames(len(images) + 100)
    with Detector(model, "cpu") as reference:
        for message, result in pairs()[:6]:
            picture = np.frombuffer(message.data, np.uint8).reshape(576, 768, 3)
            assert any(np.array_equal(picture, frame) for frame in video)
            best = [detection.results[0].hypothesis for detection in result.detections]
            found = Detections(
                np.array(corners(result)),
                np.array([each.score for each in best]),
                np.array([reference.labels.index(each.class_id) for each in best]),
            )
            assert sum(each.class_id == "person" for each in best) >= 2
            assert_agree(found, reference.detect(picture))
    print(status["runs_with"])


def test_on_the_cpu(ros):
    check_boxes_over_ros(ros, model_path("yolov8n"), device="cpu")


@needs_tensorrt
@pytest.mark.parametrize("name", ["yolov8n", "yolov4-tiny"])
def test_through_tensorrt(ros, real_gpu, name):
    check_boxes_over_ros(
        ros, model_path(name), device="gpu", batch=1, cuda_binding=real_gpu.binding
    )
