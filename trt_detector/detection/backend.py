"""What `Detector` asks of a device."""

from __future__ import annotations

import numpy as np

from trt_detector.core.closing import Closing
from trt_detector.core.detections import Detections
from trt_detector.core.frame import Frame
from trt_detector.core.placement import Placement, place
from trt_detector.detection.selection import Selection
from trt_detector.models.model import Model


class Backend(Closing):
    """Runs one frame at a time."""

    model: Model
    placement = ""  # for a DLA engine: which layers really run where

    @property
    def description(self) -> str:
        """One line for people: what runs the model."""
        raise NotImplementedError

    def detect(self, frame: Frame, selection: Selection) -> Detections:
        """Return boxes in the frame's pixels, or raise. A failure is never "no boxes"."""
        where = place(frame.size_wh, self.model.input.size_wh, self.model.preprocessing.resize)
        return where.to_source(self.run(frame, where, selection))

    def run(self, frame: Frame, where: Placement, selection: Selection) -> Detections:
        """Return boxes in the network's input pixels."""
        raise NotImplementedError

    def warm_up(self) -> None:
        """Load kernels and record the graph, and fail now if the model cannot run."""
        grey = Frame.from_array(np.full((32, 32, 3), 114, np.uint8))
        self.detect(grey, Selection(0.5, 0.5, 1, (True,) * len(self.model.labels)))
