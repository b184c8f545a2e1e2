"""Tells when the detector's device cannot keep a camera's rate, and what would help."""

from __future__ import annotations

import dataclasses
import logging
import time
from typing import Callable, Sequence

from trt_detector.core.devices import dla_cores
from trt_detector.detection.detector import Detector
from trt_detector.detection.devices import all_devices
from trt_detector.engines.engine_files import is_engine_file
from trt_detector.gpu.discovery import board_has_gpu
from trt_detector.pipeline.monitoring.status import Fault, Level, Status

log = logging.getLogger(__name__)

_KEPT_SHARE = 0.9  # of the frames that are wanted
_LEAST_IN_WORK = 0.9  # frames, on average; with fewer, the device has time to spare
_PATIENCE = 5.0  # seconds; longer than the window of the rates, so that one hiccup does not count
_LEAST_RATE = 0.05  # A lower one reads 0.0.
_SMALLER = "Use a smaller model or `input_size`."


def remedy_for(detector: Detector, calibrates_on_camera: bool = False) -> str:
    """Return the steps that are left to take, the best first."""
    settings, cores = detector.settings, dla_cores(detector.device)
    is_fixed = is_engine_file(settings.model)
    if detector.device == "cpu":
        if detector.passed_over:
            return str(detector.passed_over[-1])
        has_gpu = settings.device == "cpu" and not settings.onnx_providers and board_has_gpu()
        return "Set `device` to auto." if has_gpu else _SMALLER
    steps = []
    if settings.precision == "fp32" and not is_fixed:
        steps.append("set `precision` to fp16")
    elif settings.precision == "fp16" and not (is_fixed or calibrates_on_camera):
        has_scales = settings.calibration or settings.calibration_cache
        steps.append(
            "set `precision` to int8" if has_scales else "set `calibration` to camera, for INT8"
        )
    if len(cores) == 1 and "dla:1" in all_devices(settings):
        steps.append("set `device` to dla:0,dla:1")
    elif cores and not (steps or is_fixed):
        steps.append("set `device` to gpu")
    text = ", or ".join(steps)
    return f"{text[0].upper()}{text[1:]}." if steps else _SMALLER


def with_tiles(remedy: str) -> str:
    """Tiles come first. A smaller `input_size` would not help: `auto` then takes more of them."""
    first = "Use fewer `tiles`, or take them in turn with `tiles_per_frame`."
    return first if remedy == _SMALLER else f"{first} {remedy}"


class Pace:
    def __init__(self, now: Callable[[], float] = time.monotonic) -> None:
        self._now = now
        self._behind_since: dict[str, float] = {}
        self._logged: set[str] = set()

    def review(
        self, cameras: Sequence[Status], device: str, max_rates: Sequence[float], remedy: str
    ) -> list[Status]:
        """Return the statuses, with a fault in each that has none and whose camera is too quick.

        Frames that DDS loses never arrive, so they are not held against the device.
        """
        rates = [max(each.number("output_hz"), _LEAST_RATE) for each in cameras]
        latencies = [each.number("latency_ms") / 1000 for each in cameras]
        # Rate times latency is the number of frames in work. Frames that come in bursts are
        # dropped too, but leave the device idle in between.
        in_work = sum(rate * latency for rate, latency in zip(rates, latencies) if latency > 0)
        now, behind_since, reviewed = self._now(), {}, []
        for status, kept, max_rate in zip(cameras, rates, max_rates):
            topic, offered = status.subject, status.number("input_hz")
            wanted = min(offered, max_rate or offered)
            if not status.fault and in_work >= _LEAST_IN_WORK and kept < _KEPT_SHARE * wanted:
                behind_since[topic] = self._behind_since.get(topic, now)
                if now - behind_since[topic] >= _PATIENCE:
                    status = self._with_fault(status, device, kept, wanted, remedy)
            reviewed.append(status)
        self._behind_since = behind_since
        return reviewed

    def _with_fault(
        self, status: Status, device: str, kept: float, wanted: float, remedy: str
    ) -> Status:
        offered = status.number("input_hz")
        cause = f"The camera gives {offered:.1f} frames a second, and {device} keeps {kept:.1f}"
        cause += f" of the {wanted:g} that `max_rate` allows." if wanted < offered else "."
        if status.subject.endswith("/compressed"):
            remedy += " Decoding takes time too, so raw or smaller frames may help."
        limit = round(kept) if kept > 10 else kept
        fix = f"{remedy} To accept that rate, set `max_rate` to {limit:g}."
        fault = Fault("device_too_slow", cause, fix)
        if status.subject not in self._logged:
            self._logged.add(status.subject)
            log.warning("%s: %s", status.subject, fault)
        return dataclasses.replace(status, level=Level.WARN, message=str(fault), fault=fault)
