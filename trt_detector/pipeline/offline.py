"""Every frame of a recording through the detector and the pipeline, in turn and dropping none."""

from __future__ import annotations

import itertools
from dataclasses import dataclass
from typing import TYPE_CHECKING, Callable, Iterable, Iterator, Mapping

import numpy as np

from trt_detector.core.detections import Detections
from trt_detector.detection.detector import Detector
from trt_detector.media.stamped import StampedFrame
from trt_detector.pipeline.arrival import Arrival
from trt_detector.pipeline.per_camera import PerCamera

if TYPE_CHECKING:  # It needs SciPy, which would slow the start of every command.
    from trt_detector.pipeline.positions.locator import Located
    from trt_detector.pipeline.tracks import TrackPipeline


@dataclass(frozen=True)
class FrameResult:
    stamped: StampedFrame
    detections: Detections
    tracks: Detections | None = None  # None where the flow node would publish none
    flow: Callable[[], np.ndarray | None] = lambda: None  # pixels a second; None after a break
    time: float = 0.0  # seconds on the pipeline's clock
    located: Mapping[str, Located] | None = None  # by kind; None unless positions are asked for


def process(
    frames: Iterable[StampedFrame], detector: Detector, tracks: TrackPipeline | None
) -> Iterator[FrameResult]:
    # Cameras that share a topic each go round their own tiles, as in the node.
    counters: PerCamera[Iterator[int]] = PerCamera(itertools.count)
    for stamped in frames:
        turn = next(counters.of_frame(stamped.frame_id or "")[1])
        (found,) = detector.run([detector.cameras.setup(None).job(stamped.frame, turn)])
        if tracks is None:
            yield FrameResult(stamped, found)
        else:
            tracks.turns = detector.turns(stamped.frame.size_wh)
            yield _tracked(stamped, found, tracks)


def _tracked(stamped: StampedFrame, found: Detections, tracks: TrackPipeline) -> FrameResult:
    # Only a bag's frames have a header. The others count by their time, which begins at zero.
    stamp_ns = 0 if stamped.frame_id is None else stamped.stamp_ns
    seconds = stamped.recorded_ns / 1e9
    arrival = Arrival(lambda: stamped.frame, stamp_ns, stamped.frame_id or "", seconds)
    step, followed = tracks.process(arrival, found)
    return FrameResult(stamped, found, followed, step.flow, step.time)
