"""The shared models, photos and videos. A test that needs a missing one skips."""

import os
from pathlib import Path

import cv2
import pytest

REPOSITORY = Path(__file__).resolve().parents[2]
DATA = Path(os.environ.get("TRT_DETECTOR_TEST_DATA", REPOSITORY.parent / "shared" / "data"))

MODELS = {
    "yolov4-tiny": "yolov4-tiny_416_dyn.onnx",
    "yolov5n": "yolov5n_640_fp16.onnx",
    "yolov5n-raw": "yolov5n_640_raw3head_fp16.onnx",
    "yolov8n": "yolov8n_640_deq.onnx",
    "yolo26n": "yolo26n_640_e2e_deq.onnx",
    "yolox-nano": "yolox_nano_416.onnx",
}
# COCO AP on the shared photos, measured independently of this package.
REFERENCE_AP = {
    "yolov4-tiny": 0.270,
    "yolov5n": 0.314,
    "yolov5n-raw": 0.314,
    "yolov8n": 0.375,
    "yolo26n": 0.426,
    "yolox-nano": 0.324,
}


def data_path(name):
    path = DATA / name
    if not path.exists():
        pytest.skip(f"{name} is not in the test data; set TRT_DETECTOR_TEST_DATA")
    return path


def model_path(name):
    return data_path(f"models/{MODELS[name]}")


def street_frames(count, first=0):
    """BGR frames of pedestrians, 768x576."""
    video = cv2.VideoCapture(str(data_path("video/vtest.avi")))
    frames = [video.read()[1] for _ in range(first + count)]
    video.release()
    return frames[first:]
