"""Marks for tests that need NVIDIA's software, but no GPU."""

import pytest

from trt_detector.core.errors import DeviceUnavailableError
from trt_detector.gpu.compiler import Nvrtc


def _works(probe):
    try:
        probe()
    except DeviceUnavailableError:
        return False
    return True


needs_nvrtc = pytest.mark.skipif(not _works(Nvrtc), reason="NVRTC is not installed")
