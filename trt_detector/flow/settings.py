"""What a user can choose about optical flow."""

from __future__ import annotations

from dataclasses import dataclass

from trt_detector.core.options import Choice, Integer, Settings, option
from trt_detector.gpu.discovery import binding_option

PRESETS = ("fast", "accurate")


@dataclass(frozen=True)
class FlowSettings(Settings):
    device: str = option(
        "auto", Choice("auto", "gpu", "cpu"), "Where flow runs; auto takes the GPU, else the CPU."
    )
    preset: str = option(
        "fast", Choice(*PRESETS), "fast works at a quarter of the resolution, accurate at half."
    )
    flow_step: int = option(4, Integer(1, 64), "The side, in pixels, of each vector's cell.")
    cuda_binding: str = binding_option()
