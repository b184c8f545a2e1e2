"""The cases that the settings ask for, and their results."""

from __future__ import annotations

import functools
import itertools
import logging
from typing import Any, Iterator, Mapping

import cv2
import numpy as np

from trt_detector.bench import in_memory
from trt_detector.bench.accuracy import Accuracy
from trt_detector.bench.results import Case, Result
from trt_detector.bench.settings import BenchSettings
from trt_detector.core.devices import dla_cores, flow_device
from trt_detector.core.errors import TrtDetectorError, UsageError
from trt_detector.core.reporting.urls import without_secrets
from trt_detector.detection.detector import Detector
from trt_detector.detection.devices import all_devices
from trt_detector.detection.settings import DetectorSettings
from trt_detector.engines.engine_files import is_engine_file
from trt_detector.gpu.binding import Gpu
from trt_detector.launching.commands import why_no_ros
from trt_detector.media.sources import open_source
from trt_detector.models.model import load_model

log = logging.getLogger(__name__)

_MOST_FRAMES = 50
_MOST_BYTES = 320 << 20  # more than a CPU's cache, which a camera's next frame is not in either
_IN_MEMORY = {
    "detector": in_memory.measure_detector,
    "flow": in_memory.measure_flow,
    "both": in_memory.measure_both,
    "candidates": in_memory.measure_candidates,
}


def cases_of(settings: BenchSettings, detector: DetectorSettings) -> Iterator[Case]:
    parts = settings.parts or ("detector", "flow", "both", *([] if why_no_ros() else ["ros"]))
    if "ros" in parts and (reason := why_no_ros()):
        raise UsageError(f"ROS 2 cannot be imported ({reason}).", "Source it, or leave out `ros`.")
    devices = _devices_for(detector, needs_model=parts != ("flow",))
    devices = list(settings.devices) or devices

    def precisions(device: str) -> tuple[str, ...]:
        if is_engine_file(detector.model):  # It has a precision of its own, and does not tell it.
            return ("",)
        return ("fp32",) if device == "cpu" else settings.precisions

    for size, part in itertools.product(settings.sizes, parts):
        if part == "detector":
            for device in devices:
                batches = settings.batches if device == "gpu" else (1,)
                streams = (1,) if device == "cpu" else settings.streams
                for choice in itertools.product(precisions(device), batches, streams):
                    yield Case(part, device, size, *choice)
        elif part == "flow":
            for device in dict.fromkeys(map(flow_device, devices)):
                yield Case(part, device, size)
        else:
            for cameras in settings.cameras if part == "ros" else (1,):
                yield Case(part, devices[0], size, precisions(devices[0])[0], cameras=cameras)


def _devices_for(detector: DetectorSettings, needs_model: bool) -> list[str]:
    """Return each DLA core, both, the GPU and the CPU. A wrong model is one error, raised here."""
    devices = all_devices(detector)
    cores = list(filter(dla_cores, devices))
    if len(cores) > 1:
        devices.insert(len(cores), ",".join(cores))
    if needs_model and is_engine_file(detector.model):
        with Detector(**detector.values_for(DetectorSettings)) as opened:
            return [device for device in devices if device[:3] == opened.device[:3]]
    if needs_model:
        load_model(detector.model, detector)
    return devices


def run_cases(
    cases: list[Case],
    settings: BenchSettings,
    detector_settings: Mapping[str, Any],
    flow_settings: Mapping[str, Any],
    gpu: Gpu | None,
) -> Iterator[list[Result]]:
    """A case that cannot run gives a row with the reason, and the others go on."""
    load = functools.partial(_load_frames, settings.video, DetectorSettings(**detector_settings))
    pictures_of = functools.lru_cache(maxsize=1)(load)
    accuracy = Accuracy()
    for number, case in enumerate(cases, 1):
        log.info("[%d/%d] %s", number, len(cases), case)
        pictures = pictures_of(case.size)
        bench = in_memory.Bench(
            pictures, settings.seconds, settings.rate, detector_settings, flow_settings, gpu
        )
        try:
            if case.part == "ros":
                from trt_detector.bench.over_ros import measure_over_ros  # Only it needs ROS.

                rows = measure_over_ros(bench, case)
            else:
                rows = _IN_MEMORY[case.part](bench, case)
            if case.part != "flow" and not rows[0].error:
                accuracy.add_to(rows[0], bench)
        except TrtDetectorError as error:
            rows = [Result(case, "ours", error=without_secrets(str(error)))]
        yield rows


def own_size(video: str, how: DetectorSettings) -> tuple[int, int]:
    with open_source(video, topic=how.bag_topic, image_bits=how.image_bits) as source:
        height, width = next(source.pictures()).shape[:2]
        return width, height


def _load_frames(video: str, how: DetectorSettings, size_wh: tuple[int, int]) -> list[np.ndarray]:
    count = max(2, min(_MOST_FRAMES, _MOST_BYTES // (3 * size_wh[0] * size_wh[1])))
    with open_source(video, topic=how.bag_topic, image_bits=how.image_bits) as source:
        pictures = itertools.islice(source.pictures(), count)
        return [cv2.resize(picture, size_wh) for picture in pictures]
