"""The settings that shape an engine."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from trt_detector.core.options import Choice, Flag, Integer, Settings, Text, option


class PoolSize(Integer):
    def __init__(self, high: int) -> None:
        super().__init__(0, high)
        self.expects = f"a power of two from 4 to {high}, or 0 for TensorRT's default"

    def parse(self, value: Any) -> int:
        size = super().parse(value)
        if size & (size - 1) or size in (1, 2):
            raise ValueError
        return size


@dataclass(frozen=True)
class EngineOptions(Settings):
    precision: str = option(
        "fp16", Choice("fp32", "fp16", "int8"), "The engine's arithmetic. The CPU uses fp32."
    )
    calibration_cache: str = option(
        "", Text("a file's path, or empty"), "TensorRT's calibration cache, for int8."
    )
    allow_gpu_fallback: bool = option(
        True, Flag(), "Let the GPU run the layers that the DLA cannot."
    )
    dla_native_formats: bool = option(
        True, Flag(), "Write and read the DLA's own tensor formats, so that none is converted."
    )
    dla_sram_kib: int = option(0, PoolSize(1 << 12), "The DLA's SRAM for each piece, in KiB.")
    dla_local_dram_kib: int = option(
        0, PoolSize(1 << 24), "The DLA's memory for each piece's inner tensors, in KiB."
    )
    dla_global_dram_kib: int = option(
        0, PoolSize(1 << 24), "The DLA's memory for each piece's weights, in KiB."
    )
