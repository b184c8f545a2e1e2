"""What `Detector` asks of a device."""

from __future__ import annotations

from trt_detector.core.closing import Closing
from trt_detector.core.detections import Detections
from trt_detector.core.frame import Frame
from trt_detector.core.placement import Placement
from trt_detector.detection.selection import Selection


class Backend(Closing):
    description: str  # one line for people: what runs the model, and where

    def detect(self, frame: Frame, placement: Placement, selection: Selection) -> Detections:
        """Return boxes in the network's input pixels, or raise. A failure is never "no boxes"."""
        raise NotImplementedError
