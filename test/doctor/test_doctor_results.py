"""What doctor says of results and pictures, without ROS."""

import numpy as np
import pytest

from trt_detector import Detector
from trt_detector.core.frame import Frame
from trt_detector.doctor.observations import Arrivals, SeenOutput, SeenSystem
from trt_detector.doctor.results import _check_output, _try_frames

RAMP = np.linspace(0, 1, 64 * 64).reshape(64, 64)


@pytest.mark.parametrize("order", ["<", ">"])
@pytest.mark.parametrize(
    ("peak", "fault"), [(1023, "data_in_low_bits"), (3, "blank_frames"), (65535, "nothing_in_view")]
)
def test_a_mono16_picture_without_boxes(patch_model, order, peak, fault):
    frame = Frame.from_array((RAMP * peak).astype(f"{order}u2"))
    with Detector(patch_model, "cpu") as detector:
        assert _try_frames(detector, [frame], detector.settings, True).fault == fault


def test_one_message_has_no_rate():
    output = SeenOutput("/detections", Arrivals([1.0]), boxes=1)
    finding = _check_output(output, SeenSystem("rmw", None), None)
    assert finding.message.startswith("/detections brought 1 message, 1 box.")
