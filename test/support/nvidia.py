"""Marks for tests that need NVIDIA's software, but no GPU."""

import pytest

from trt_detector.core.errors import DeviceUnavailableError
from trt_detector.engines.tensorrt_api import load_tensorrt
from trt_detector.gpu.compiler import Nvrtc


def _works(probe):
    try:
        probe()
    except DeviceUnavailableError:
        return False
    return True


needs_nvrtc = pytest.mark.skipif(not _works(Nvrtc), reason="NVRTC is not installed")
needs_tensorrt = pytest.mark.skipif(not _works(load_tensorrt), reason="TensorRT is not installed")
needs_rtx = pytest.mark.skipif(
    not (_works(load_tensorrt) and load_tensorrt().is_rtx),
    reason="only TensorRT-RTX builds without a GPU",
)
