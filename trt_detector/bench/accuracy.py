"""What each case's engine loses against the float model, on the benchmark's own frames."""

from __future__ import annotations

import contextlib
import dataclasses

from trt_detector.bench.in_memory import Bench
from trt_detector.bench.results import Case, Result
from trt_detector.core.detections import Detections
from trt_detector.core.errors import UsageError
from trt_detector.core.frame import Frame
from trt_detector.detection.cpu import CpuBackend
from trt_detector.detection.detector import Detector
from trt_detector.detection.verify.loss import final_boxes, loss_of
from trt_detector.detection.verify.seen_frames import as_seen, crop_in_turn
from trt_detector.engines.engine_files import is_engine_file
from trt_detector.media.samples import spread

_MOST_FRAMES = 25


class Accuracy:
    """The float model runs once for each size, and each engine once for all its cases."""

    def __init__(self) -> None:
        self._expected: dict[tuple[int, int], list[Detections]] = {}
        self._known: dict[Case, tuple[float | None, int | None]] = {}

    def add_to(self, result: Result, bench: Bench) -> None:
        case = dataclasses.replace(result.case, part="detector", streams=1, cameras=1)
        if case not in self._known:
            with bench.detector(case) as detector:
                on_dla = detector.placement if detector.device != "gpu" else None
                gpu_layers = len(on_dla.gpu_layers) if on_dla and on_dla.is_certain else None
                self._known[case] = self._loss_percent(detector, bench, case), gpu_layers
        result.loss_percent, result.gpu_layers = self._known[case]

    def _loss_percent(self, detector: Detector, bench: Bench, case: Case) -> float | None:
        chosen = spread(len(bench.pictures), _MOST_FRAMES)
        view, input_wh = detector.settings.view, detector.model.input.size_wh
        frames = [
            as_seen(frame, view, crop_in_turn(frame, view, input_wh, turn))
            for turn, frame in enumerate(Frame.from_array(bench.pictures[at]) for at in chosen)
        ]
        if case.size not in self._expected and not is_engine_file(detector.settings.model):
            # A plugin's layer does not run on the CPU, and a board may lack ONNX Runtime.
            with contextlib.suppress(UsageError), CpuBackend(detector.model) as reference:
                self._expected[case.size] = [final_boxes(reference, each) for each in frames]
        if case.size not in self._expected:
            return None
        found = [final_boxes(detector.backends[0], each) for each in frames]
        loss = loss_of(found, self._expected[case.size])
        return 100 * loss.share if loss.is_certain else None
