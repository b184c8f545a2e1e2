"""The public detector."""

from __future__ import annotations

import dataclasses
import logging
import os
import threading
from typing import Any

import numpy as np

from trt_detector.core.closing import Closing
from trt_detector.core.detections import Detections
from trt_detector.core.errors import UsageError, suggestion
from trt_detector.core.frame import Frame, as_frame
from trt_detector.core.placement import place
from trt_detector.detection.backend import Backend
from trt_detector.detection.devices import open_backend
from trt_detector.detection.selection import Selection
from trt_detector.detection.settings import DEFAULT_MODEL, DetectorSettings
from trt_detector.imaging.upload import Uploads
from trt_detector.models.model import load_model

log = logging.getLogger(__name__)


class Detector(Closing):
    """Finds objects in frames. It may be shared between threads, which then take turns.

    The keyword arguments are the parameters of `detector_node`: see `DetectorSettings`.
    `uploads` shares each frame's GPU copy with a `FlowEstimator`.
    """

    def __init__(
        self,
        model: str | os.PathLike[str] = DEFAULT_MODEL,
        device: str = "auto",
        *,
        uploads: Uploads | None = None,
        **settings: Any,
    ) -> None:
        self.settings = DetectorSettings.from_mapping(dict(settings, model=model, device=device))
        self.model = load_model(self.settings.model, self.settings)
        self.labels = self.model.labels
        self._selection = self._selection_for(self.settings)
        for assumption in self.model.head.assumptions:
            log.warning("%s", assumption)

        opened = open_backend(self.model, self.settings, uploads)
        self.device, self.warnings = opened.device, opened.warnings
        self.backend: Backend = opened.backend
        self._lock = threading.Lock()
        self._closed = False
        try:
            # The first run loads kernels and records the graph; a camera should not wait for it.
            self.detect(np.full((32, 32, 3), self.model.preprocessing.pad_value, np.uint8))
        except BaseException:
            self.close()
            raise
        log.info("%s runs on %s (%s).", self.model.name, self.device, self.description)

    @property
    def description(self) -> str:
        return self.backend.description

    def detect(self, image: Frame | np.ndarray) -> Detections:
        """Return the boxes in a BGR array or a `Frame`, best first, in its own pixels."""
        frame = as_frame(image)
        placement = place(frame.size_wh, self.model.input.size_wh, self.model.preprocessing.resize)
        with self._lock:
            if self._closed:
                raise UsageError("The detector is closed. Make a new one.")
            found = self.backend.detect(frame, placement, self._selection)
        return placement.to_source(found)

    def update(self, **changes: Any) -> None:
        """Change thresholds, `max_detections` or `classes`. If one is refused, none changes."""
        live = [entry.name for entry in self.settings.options() if entry.live]
        for name in set(changes) - set(live):
            raise UsageError(f"`{name}` cannot change while running; {', '.join(live)} can.")
        settings = dataclasses.replace(self.settings, **changes)
        self._selection, self.settings = self._selection_for(settings), settings

    def _selection_for(self, settings: DetectorSettings) -> Selection:
        wanted = {index for name in settings.classes for index in self._class_ids(name)}
        return Selection(
            settings.confidence_threshold,
            settings.nms_threshold,
            settings.max_detections,
            tuple(not wanted or index in wanted for index in range(len(self.labels))),
        )

    def _class_ids(self, name: str) -> list[int]:
        for fold in (str, lambda label: label.casefold().replace("_", " ")):
            ids = [index for index, label in enumerate(self.labels) if fold(label) == fold(name)]
            if ids:
                return ids
        if name.isdecimal() and int(name) < len(self.labels):
            return [int(name)]
        raise UsageError(
            f"`classes` holds '{name}', which the model does not know. Use one of its labels, or "
            f"a number below {len(self.labels)}.{suggestion(name, self.labels)}"
        )

    def close(self) -> None:
        with self._lock:
            if not self._closed:
                self._closed = True
                self.backend.close()
