"""Everything that an engine is made from, and so everything that its cache key holds."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any

from trt_detector.core.cache import sha256
from trt_detector.core.errors import UsageError
from trt_detector.core.files import read_bytes
from trt_detector.engines.options import EngineOptions
from trt_detector.engines.tensorrt_api import TensorRt
from trt_detector.gpu.binding import GpuInfo
from trt_detector.models.model import Model

# Raise it when a change to the builder should replace the engines that users have cached.
_BUILDER_VERSION = 1
_DLA_ONLY = ("allow_gpu_fallback", "dla_")


@dataclass(frozen=True)
class Recipe:
    api: TensorRt
    gpu: GpuInfo | None  # Only TensorRT-RTX builds without one.
    model: Model
    options: EngineOptions
    dla_core: int | None = None

    @property
    def for_dla(self) -> bool:
        return self.dla_core is not None

    @property
    def input_limit(self) -> float:
        """The largest magnitude in the network's input, which int8's 127 stands for."""
        how = self.model.preprocessing
        channels = zip(how.pixel_mean, how.pixel_std)
        return max(abs(pixel - mean) / std for mean, std in channels for pixel in (0, 255))

    @cached_property
    def calibration(self) -> bytes:
        path = self.options.calibration_cache
        if not path or self.options.precision != "int8":
            return b""
        content = read_bytes(path, "calibration cache", 64 << 20)
        if not content.startswith(b"TRT-"):
            raise UsageError(f"{path} is not a TensorRT calibration cache. Check the path.")
        return content

    @property
    def machine(self) -> dict[str, Any]:
        gpu = self.gpu and [self.gpu.name, *self.gpu.compute_capability]
        return {"tensorrt": self.api.name, "gpu": gpu}

    @cached_property
    def identity(self) -> dict[str, Any]:
        """The core is left out: an engine that was built on one core runs on the other."""
        options = self.options.values_for(EngineOptions)
        options["calibration_cache"] = self.calibration and sha256(self.calibration)
        return {
            **self.machine,
            "builder": _BUILDER_VERSION,
            "model": sha256(self.model.proto.SerializeToString(deterministic=True)),
            "device": "dla" if self.for_dla else "gpu",
            "input_limit": self.input_limit if self.calibration else None,
            **{
                name: value or None
                for name, value in options.items()
                if self.for_dla or not name.startswith(_DLA_ONLY)
            },
        }
