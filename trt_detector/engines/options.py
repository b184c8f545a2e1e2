"""The settings that shape an engine."""

from __future__ import annotations

from dataclasses import dataclass

from trt_detector.core.options import Choice, Settings, option


@dataclass(frozen=True)
class EngineOptions(Settings):
    precision: str = option(
        "fp16", Choice("fp32", "fp16", "int8"), "The engine's arithmetic. The CPU uses fp32."
    )
