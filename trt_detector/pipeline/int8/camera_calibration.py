"""`calibration:=camera`: run in FP16, gather the cameras' frames, and build INT8 on the side."""

from __future__ import annotations

import collections
import contextlib
import dataclasses
import json
import logging
import math
import queue
import threading
from typing import Callable, Sequence, Tuple

import numpy as np

from trt_detector.core.cache import CacheEntry
from trt_detector.core.closing import Closing
from trt_detector.core.detections import Detections
from trt_detector.core.devices import Opened
from trt_detector.core.errors import FrameError, TrtDetectorError, UsageError
from trt_detector.core.geometry.boxes import areas, intersections
from trt_detector.core.geometry.view import View
from trt_detector.detection.detector import Detector
from trt_detector.detection.devices import engine_status
from trt_detector.detection.settings import DetectorSettings
from trt_detector.detection.verify.seen_frames import as_seen, crop_in_turn
from trt_detector.engines.engine_files import is_engine_file
from trt_detector.engines.store import DisagreementError
from trt_detector.media.stored_frames import frames_entry, store_frames
from trt_detector.models.model import Model, load_model
from trt_detector.models.onnx.graph import GraphView
from trt_detector.pipeline.arrival import Arrival
from trt_detector.pipeline.int8.gathering import Gathering, size_name
from trt_detector.pipeline.monitoring.health import fault_of
from trt_detector.pipeline.monitoring.status import DEVICE, Fault, Level, Status

log = logging.getLogger(__name__)

LOOK_PERIOD = 0.5  # seconds between a camera's frames that are looked at
_ATTEMPT_FORMAT = 1
_MOST_UNFINISHED = 2  # One may be a power cut. More are likely the build's own doing.
_GATHER_AGAIN = "To gather other frames, run `trt-detector cache prune --kind frames`, and restart."
# A build cannot be interrupted, so that of a closed calibration may still be running.
_building = threading.Lock()

_Offer = Tuple[str, Arrival, Detections, View]


def is_building() -> bool:
    """Tell whether this process builds such an engine."""
    return _building.locked()


class CameraCalibration(Closing):
    """Call `open` for the detector to start with, and then `offer` each frame that it has seen.

    Args:
        topics: The cameras' full names, under which their frames are stored.
        make: Opens a detector with the given settings.
        swap: Gets this and the verified INT8 detector, on another thread, and owns the detector.
    """

    def __init__(
        self,
        settings: DetectorSettings,
        topics: Sequence[str],
        make: Callable[[DetectorSettings], Detector],
        swap: Callable[[CameraCalibration, Detector], None],
    ) -> None:
        self._settings, self._topics, self._make, self._swap = settings, topics, make, swap
        self._frames = frames_entry(topics)
        self._gathering: Gathering | None = None
        self._stage, self._fault = "waiting", Fault("", "")
        self._unseen = sorted(topics)  # not yet compared with the stored frames
        self._looked_at = dict.fromkeys(topics, -math.inf)
        # None ends the thread. A full queue drops a frame, so the detector never waits.
        self._offers: queue.Queue[_Offer | None] = queue.Queue(len(topics))
        self._attempt: CacheEntry | None = None  # the record of the build in progress
        self._attempt_lock = threading.Lock()
        self._is_closed = False
        self._running: Detector | None = None
        self._input_wh = (0, 0)  # of its network
        self.precision = ""  # of the detector in use

    def open(self) -> Detector:
        """Return the INT8 detector if an earlier run has built it, and otherwise the FP16 one."""
        has_frames = self._frames.read() is not None
        settings, detector = self._settings.before_calibration(), None
        may_be_int8 = has_frames or self._settings.precision == "int8"
        if may_be_int8 and not is_engine_file(settings.model):
            model = load_model(settings.model, settings)
            if "DequantizeLinear" in GraphView(model.proto.graph).op_types:  # It has its scales.
                settings = dataclasses.replace(settings, precision="int8")
            elif has_frames:
                detector = self._built_earlier(model)
        self._running = detector = detector or self._make(settings)
        self._input_wh = detector.model.input.size_wh
        self.precision = "fp32" if detector.device == "cpu" else detector.settings.precision
        if obstacle := _why_no_int8(detector):
            self._fail(obstacle)
        elif settings.precision == "int8":
            self._stage = "done"
        else:
            if not has_frames:
                self._gather_anew()
            threading.Thread(target=self._run, name="camera calibration", daemon=True).start()
        return detector

    def offer(self, topic: str, arrival: Arrival, found: Detections, view: View) -> None:
        """It returns at once, on any thread. The frame is kept as the camera's `view` shows it."""
        if self._stage not in ("waiting", "gathering"):
            return
        if arrival.time - self._looked_at[topic] >= LOOK_PERIOD and not self._offers.full():
            self._looked_at[topic] = arrival.time
            self._post((topic, arrival, found, view))

    def close(self) -> None:
        """It does not wait. A build in progress goes on, and its engine is only cached."""
        with self._attempt_lock:
            self._is_closed, self._running = True, None
            if self._attempt:  # If the process ends now, the build is not to blame.
                self._attempt.remove()
        self._post(None)

    @property
    def is_underway(self) -> bool:
        return self._stage in ("gathering", "building")

    def status(self) -> Status:
        """Return what to add to the node's own status."""
        stage, gathering = self._stage, self._gathering
        if stage == "waiting" and self.precision == "int8":
            stage = "done"
        values, message = {"precision": self.precision, "calibration": stage}, ""
        if stage == "failed":
            return Status(DEVICE, Level.WARN, str(self._fault), values, self._fault)
        if stage == "gathering" and gathering:
            values["calibration_frames"] = f"{gathering.count}/{gathering.wanted}"
            message = f"Gathering frames for INT8: {gathering.count} of {gathering.wanted}."
            message = f"{message} {gathering.obstacles}".strip()
        elif stage == "waiting" and (unseen := self._unseen):
            message = f"The INT8 build waits for a frame from {', '.join(unseen)}."
        elif stage == "building":
            message = "Building the INT8 engine."
        return Status(DEVICE, Level.OK, message, values)

    def _post(self, offer: _Offer | None) -> None:
        with contextlib.suppress(queue.Full):  # The thread is awake then, and sees `_is_closed`.
            self._offers.put_nowait(offer)

    def _run(self) -> None:
        try:
            if self._get_frames():
                self._stage = "building"
                with _building:
                    self._build()
            self._stage = "done"
        except Exception as error:
            if not isinstance(error, TrtDetectorError):
                log.exception("The INT8 engine's build failed.")
            if not self._is_closed:
                self._fail(error)
        finally:
            self._gathering = self._running = None
            while not self._offers.empty():
                self._offers.get()

    def _get_frames(self) -> bool:
        """Return, once the stored frames are these cameras', whether an engine must be built."""
        stored_sizes = self._frames.about.get("sizes", {})
        are_outdated = False
        turns: collections.Counter[str] = collections.Counter()
        while (offer := self._offers.get()) and not self._is_closed:
            topic, arrival, found, view = offer
            turns[topic] += 1
            try:
                frame = arrival.frame().reduced(1)
                kind = size_name(frame, view)
                crop = crop_in_turn(frame, view, self._input_wh, turns[topic])
                frame = as_seen(frame, view, crop)
            except FrameError:  # The GPU decoded this JPEG, but the CPU does not.
                continue
            if not self._gathering and kind not in stored_sizes.get(topic, ()):
                log.info("%s has another size or view than its stored frames.", topic)
                are_outdated = True
                self._gather_anew()
            if self._gathering:
                inside = areas(intersections(found.xyxy, np.array(crop.xyxy)))
                has_objects = bool((inside > areas(found.xyxy) / 2).any())
                self._gathering.add(topic, frame, has_objects, view, kind)
                if self._gathering.is_complete:
                    if are_outdated:  # only now, so that a short trial of a view loses nothing
                        self._frames.remove()
                    about = {"sizes": self._gathering.sizes}
                    store_frames(self._frames, self._gathering.jpegs(), about)
                    log.info("The frames for INT8 are stored in %s.", self._frames.path)
                    self._gathering = None
                    return True
            else:
                self._unseen = [each for each in self._unseen if each != topic]
                if not self._unseen:
                    return self.precision != "int8"
        return False

    def _gather_anew(self) -> None:
        self._gathering = Gathering(self._topics, self._settings.calibration_frames)
        self._stage = "gathering"
        log.info("Gathering %d varied frames for INT8.", self._gathering.wanted)

    def _int8_settings(self, device: str) -> DetectorSettings:
        frames = str(self._frames.path)
        return dataclasses.replace(
            self._settings, precision="int8", calibration=frames, device=device
        )

    def _built_earlier(self, model: Model) -> Detector | None:
        settings = self._int8_settings(self._settings.device)
        try:
            status = engine_status(model, settings, len(self._topics))
            if status.path is None or not status.is_built:
                return None
            detector = self._verified(self._int8_settings(status.device))
        except TrtDetectorError:  # FP16 starts, and the attempt beside it reports the cause.
            return None
        detector.passed_over = Opened(status.device, None, status.losses).passed_over
        return detector

    def _verified(self, settings: DetectorSettings) -> Detector:
        detector = self._make(settings)
        if detector.doubts:
            detector.close()
            raise detector.doubts[0]
        return detector

    def _build(self) -> None:
        if (running := self._running) is None:
            return
        model, passed_over = running.model, running.passed_over
        # The device is named, since `auto` would take a failure for a reason to try a worse one.
        settings = self._int8_settings(running.device)
        del running  # Even closed, it holds the model's weights.
        attempt = self._begin_attempt(model, settings)
        try:
            detector = self._verified(settings)
        except DisagreementError as error:
            self._end_attempt(attempt, rejection=error.cause)
            raise UsageError(error.cause, _GATHER_AGAIN) from None
        except Exception:
            self._end_attempt(attempt)
            raise
        self._end_attempt(attempt)
        if (detector.model.proto, detector.labels) != (model.proto, model.labels):
            detector.close()
            raise UsageError(
                f"{model.name} or its labels have changed since they were loaded.",
                "Set `model` again.",
            )
        detector.passed_over = passed_over
        self._swap(self, detector)
        self.precision = "int8"

    def _begin_attempt(self, model: Model, settings: DetectorSettings) -> CacheEntry:
        """Record it first: a build that kills the process must not do so at every restart."""
        engine = engine_status(model, settings, len(self._topics))
        key = engine.path.name if engine.path else ""
        attempt = CacheEntry("refusals", {"camera_attempt": _ATTEMPT_FORMAT, "engine": key})
        record = json.loads((not engine.is_built and attempt.read()) or "{}")
        if "rejection" in record:
            raise UsageError(record["rejection"], _GATHER_AGAIN)
        if (unfinished := record.get("unfinished", 0)) >= _MOST_UNFINISHED:
            raise UsageError(
                f"The process died {unfinished} times during the build, perhaps out of memory.",
                "Stop the node, and run `trt-detector build` with its settings and "
                f"`--precision int8 --calibration {self._frames.path}`.",
            )
        with self._attempt_lock:
            if not self._is_closed:
                self._attempt = attempt
                attempt.write(json.dumps({"unfinished": unfinished + 1}).encode())
        return attempt

    def _end_attempt(self, attempt: CacheEntry, rejection: str = "") -> None:
        with self._attempt_lock:
            self._attempt = None
            if rejection:  # The same frames would give the same engine.
                attempt.write(json.dumps({"rejection": rejection}).encode())
            else:
                attempt.remove()

    def _fail(self, error: Exception) -> None:
        why = fault_of("", error)
        cause = f"No INT8 engine is made from the camera's frames. {why.cause}"
        self._fault, self._stage = Fault("int8_failed", cause, why.fix), "failed"
        log.warning("%s", self._fault)


def _why_no_int8(detector: Detector) -> UsageError | None:
    if is_engine_file(detector.settings.model):
        return UsageError("An engine file's precision is fixed.", "Set `model` to its ONNX file.")
    if detector.device == "cpu":
        return UsageError(
            "The CPU has no INT8.", "Use a GPU or a DLA, or leave `calibration` empty."
        )
    return None
