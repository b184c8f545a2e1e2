"""Opens a model on the device that the settings name."""

from __future__ import annotations

import contextlib
import functools
from typing import Sequence

from trt_detector.core.devices import Opened, dla_cores, open_device
from trt_detector.core.errors import TrtDetectorError, UsageError
from trt_detector.detection.backend import Backend
from trt_detector.detection.cpu import CpuBackend
from trt_detector.detection.cuda import CudaBackend
from trt_detector.detection.settings import DetectorSettings
from trt_detector.engines.dla import board_has_dla, check_cores
from trt_detector.engines.prepared import prepared_model
from trt_detector.engines.recipe import Recipe
from trt_detector.engines.runner import TensorRtNetwork
from trt_detector.engines.store import load_engine
from trt_detector.engines.tensorrt_api import load_tensorrt
from trt_detector.gpu.discovery import gpu_is_present, open_gpu
from trt_detector.imaging.upload import Uploads
from trt_detector.models.model import Model


def open_backends(
    model: Model, settings: DetectorSettings, uploads: Uploads | None = None
) -> Opened[Sequence[Backend]]:
    """Return one warmed-up backend, or one for each DLA core."""
    asked = settings.device
    if settings.onnx_providers:
        if asked not in ("auto", "cpu"):
            raise UsageError(
                f"`onnx_providers` runs ONNX Runtime, but `device` {asked} runs TensorRT. Set "
                "`device` to cpu, or leave `onnx_providers` empty."
            )
        asked = "cpu"

    def use(device: str) -> Sequence[Backend]:
        with contextlib.ExitStack() as opened:
            if device == "cpu":
                backend = opened.enter_context(CpuBackend(model, settings.onnx_providers))
                backends: list[Backend] = [backend]
            else:
                backends = _open_engines(model, settings, dla_cores(device), uploads, opened)
            for each in backends:
                each.warm_up()
            opened.pop_all()
        return backends

    return open_device(asked, lambda: _devices_on_board(settings), use)


def _open_engines(
    model: Model,
    settings: DetectorSettings,
    cores: Sequence[int],
    uploads: Uploads | None,
    opened: contextlib.ExitStack,
) -> list[Backend]:
    gpu, api = open_gpu(settings.cuda_binding), load_tensorrt()
    backends: list[Backend] = []
    with gpu.current():
        if cores:
            check_cores(api, cores)
            model = prepared_model(model, settings.replace_mish)
        targets: Sequence[int | None] = cores or [None]
        for core in targets:
            recipe = Recipe(api, gpu.info, model, settings, core)
            network = functools.partial(TensorRtNetwork, recipe, load_engine(recipe))
            backends.append(opened.enter_context(CudaBackend(model, gpu, network, uploads)))
    return backends


def _devices_on_board(settings: DetectorSettings) -> list[str]:
    if not gpu_is_present(settings.cuda_binding):
        return []
    has_dla = board_has_dla()
    with contextlib.suppress(TrtDetectorError), open_gpu(settings.cuda_binding).current():
        has_dla = has_dla or load_tensorrt().dla_core_count() > 0
    return ["dla:0", "gpu"] if has_dla else ["gpu"]
