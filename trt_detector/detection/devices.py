"""Opens a model on the device that the settings name."""

from __future__ import annotations

from trt_detector.core.devices import Opened, open_device
from trt_detector.detection.backend import Backend
from trt_detector.detection.cpu import CpuBackend
from trt_detector.detection.settings import DetectorSettings
from trt_detector.imaging.upload import Uploads
from trt_detector.models.model import Model


def open_backend(
    model: Model, settings: DetectorSettings, uploads: Uploads | None = None
) -> Opened[Backend]:
    return open_device("cpu", list, lambda _: CpuBackend(model, settings.onnx_providers))
