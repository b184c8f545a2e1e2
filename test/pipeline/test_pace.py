"""Whether a device is blamed for a camera's rate, and the remedy."""

import itertools

import pytest

from support.tiny_models import raw_patch_finder, save
from trt_detector import Detector
from trt_detector.pipeline.monitoring.pace import Pace, remedy_for, with_tiles
from trt_detector.pipeline.monitoring.status import Fault, Level, Status


def camera(offered, kept, latency_ms, topic="/eye", fault=None):
    values = {"input_hz": offered, "output_hz": kept, "latency_ms": latency_ms}
    return Status(topic, Level.OK, "Running", {k: str(v) for k, v in values.items()}, fault)


def after(seconds, *cameras, max_rate=0):
    pace = Pace(itertools.count().__next__)
    max_rates = [max_rate] * len(cameras)
    return [pace.review(cameras, "dla:0", max_rates, "Do so.") for _ in range(seconds + 1)][-1]


def test_a_slow_device_gets_both_figures_and_the_remedy_once_it_lasts():
    slow = camera(30, 14.2, 85)
    assert after(4, slow) == [slow]
    (status,) = after(5, slow)
    assert (status.level, status.fault.name) == (Level.WARN, "device_too_slow")
    assert status.message == (
        "The camera gives 30.0 frames a second, and dla:0 keeps 14.2. "
        "Do so. To accept that rate, set `max_rate` to 14."
    )
    assert "14.2 of the 20 that `max_rate` allows" in after(5, slow, max_rate=20)[0].message


def test_cameras_share_the_device():
    cameras = [camera(30, 10, 30, f"/{number}") for number in range(4)]
    assert all(status.fault for status in after(5, *cameras))


@pytest.mark.parametrize(
    ("status", "max_rate"),
    [
        (camera(30, 29.5, 40), 0),
        (camera(30, 14, 71), 14),
        (camera(9, 9, 110), 0),
        (camera(30, 10, 4), 0),
        (camera(30, 0, "nan"), 0),
        (camera(30, 14, 85, fault=Fault("unreadable_frames", "")), 0),
    ],
    ids=["keeps up", "max_rate", "lost in DDS", "bursts", "no result yet", "another fault"],
)
def test_other_causes_are_not_held_against_the_device(status, max_rate):
    assert after(9, status, max_rate=max_rate) == [status]


@pytest.mark.parametrize(
    ("cores", "settings", "has_tried_int8", "remedy"),
    [
        (2, {}, False, "Set `calibration` to camera, for INT8, or set `device` to dla:0,dla:1."),
        (1, {}, True, "Set `device` to gpu."),
        (0, {"precision": "fp32"}, False, "Set `precision` to fp16."),
        (0, {"calibration": "drive"}, False, "Set `precision` to int8."),
        (0, {}, True, "Use a smaller model or `input_size`."),
        (0, {"precision": "int8"}, False, "Not using gpu: int8 needs scales."),
    ],
)
def test_the_remedy_fits_the_case(jetson, tmp_path, cores, settings, has_tried_int8, remedy):
    jetson(dla_cores=cores)
    with Detector(save(raw_patch_finder(), tmp_path), verify=False, **settings) as detector:
        assert remedy_for(detector, has_tried_int8).startswith(remedy)
        tiled = with_tiles(remedy_for(detector, has_tried_int8))
    assert "`tiles_per_frame`" in tiled
    assert "input_size" not in tiled
    assert (remedy in tiled) != ("input_size" in remedy)
