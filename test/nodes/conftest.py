import importlib.util

import pytest

# These import ROS messages at the top. Without ROS, test_end_to_end.py reports the skip.
if not (importlib.util.find_spec("rclpy") and importlib.util.find_spec("vision_msgs")):
    collect_ignore_glob = ["test_*_node.py"]


@pytest.fixture
def faults(emulated_gpu, tmp_path):
    from support.faults import Faults

    return Faults(tmp_path)


@pytest.fixture(params=["emulated", pytest.param("real", marks=pytest.mark.gpu)])
def any_gpu_faults(request, tmp_path):
    """On the emulator with the TensorRT double, and on a real GPU with the real one."""
    from support.faults import Faults
    from trt_detector.core.errors import DeviceUnavailableError
    from trt_detector.engines.tensorrt_api import load_tensorrt
    from trt_detector.gpu.discovery import open_gpu

    if request.param == "emulated":
        return request.getfixturevalue("faults")
    try:
        open_gpu(), load_tensorrt()
    except DeviceUnavailableError:
        pytest.skip("no GPU with TensorRT")
    return Faults(tmp_path, is_real=True)
