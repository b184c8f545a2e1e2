"""Images in, `detections` out."""

from __future__ import annotations

import contextlib
import functools
import itertools
import threading
import weakref
from typing import Any, Collection, Iterator, Mapping, Sequence

from vision_msgs.msg import LabelInfo

from trt_detector.core.detections import Detections
from trt_detector.core.errors import ModelError, UsageError
from trt_detector.core.reporting.urls import without_secrets
from trt_detector.detection.backend import Job
from trt_detector.detection.camera_setups import PER_CAMERA, CameraSetups
from trt_detector.detection.detector import Detector
from trt_detector.detection.settings import DetectorSettings
from trt_detector.nodes.messages.conversion import LATCHED, label_info_message
from trt_detector.nodes.parameters.image_topics import setting_names
from trt_detector.nodes.parameters.settings import DetectorNodeSettings
from trt_detector.nodes.perception_node import Loaded, PerceptionNode
from trt_detector.nodes.process.logs import explain
from trt_detector.nodes.process.tuning import return_free_memory
from trt_detector.nodes.result_topics import ResultPublisher
from trt_detector.nodes.view_topic import SWITCH, ViewAnnouncer
from trt_detector.pipeline.activity import Batch, Publish
from trt_detector.pipeline.arrival import Arrival
from trt_detector.pipeline.int8.camera_calibration import CameraCalibration, is_building
from trt_detector.pipeline.monitoring.health import fault_of
from trt_detector.pipeline.monitoring.pace import Pace, remedy_for, with_tiles
from trt_detector.pipeline.monitoring.status import Status
from trt_detector.pipeline.per_camera import PerCamera

# The settings that name files. Setting one loads the model again, since the file may have changed.
_RELOADED_FOR = ("model", "labels", "calibration", "calibration_cache", "verify_frames")
# These change how many tiles a frame has; the last two do so with `tiles:=auto`.
_TILING = {"tiles", "tiles_per_frame", "roi", "rotation"}


class _Camera:
    """One topic's outputs, and whose turn it is among its tiles."""

    def __init__(self, node: DetectorNode, topic: str) -> None:
        detections = node.settings.output_topic(topic, "detections")
        self.name, self.topic = node.settings.camera_name(topic), node.resolve_topic_name(topic)
        self._results = ResultPublisher(node, detections)
        self._announce_turns = functools.partial(node.views.announce_turns, topic)
        self._counters: PerCamera[Iterator[int]] = PerCamera(itertools.count)
        # A batch with a bad frame is tried again frame by frame, and must skip no turn then.
        self._turns: weakref.WeakKeyDictionary[Arrival, int] = weakref.WeakKeyDictionary()
        self._lock = threading.Lock()

    def job(self, cameras: CameraSetups, arrival: Arrival) -> Job:
        job = cameras.setup(self.name).job(arrival.frame())
        if not job.view.tiles_per_frame:
            return job
        with self._lock:
            if arrival not in self._turns:
                self._turns[arrival] = next(self._counters.of_frame(arrival.frame_id)[1])
            return job._replace(turn=self._turns[arrival])

    def publish(self, detector: Detector, job: Job, found: Detections, header: Any) -> None:
        self._announce_turns(job.view.turns(job.frame.size_wh, detector.model.input.size_wh))
        self._results.publish(found, detector.labels, header)


class DetectorNode(PerceptionNode[DetectorNodeSettings]):
    def __init__(self, beside: PerceptionNode | None = None, **node_options: Any) -> None:
        self._calibration: CameraCalibration | None = None
        self._pace, self._remedy = Pace(), ""
        super().__init__("detector_node", DetectorNodeSettings, beside, **node_options)
        self.views, self._keeping = ViewAnnouncer(self), threading.Lock()
        self._keep({})

    def find_cameras(self, resources: contextlib.ExitStack) -> None:
        self.settings.check_cameras()

    def load(self, resources: contextlib.ExitStack) -> Loaded:
        self._cameras = {topic: _Camera(self, topic) for topic in self.settings.image_topics}
        self.detector, self._calibration = self._open(self.settings)
        resources.callback(self._close)
        self._label_info = self.output(LabelInfo, "label_info", LATCHED)
        return self._describe()

    def change(self, settings: DetectorNodeSettings, names: Collection[str]) -> None:
        files = [name for name in _RELOADED_FOR if name in names]
        needs_reload = any(
            getattr(settings, name) or getattr(self.settings, name) for name in files
        )
        if needs_reload and self.phase == "configuring":
            raise UsageError("The node is loading.", f"Set `{files[0]}` when it has ended.")
        if self._loaded is not None:
            if needs_reload:
                self._reload(settings)
            self.apply(settings, names)
        if setting_names(names) & _TILING and (activity := self._activity) is not None:
            activity.expect_other_work()

    def _on_change(self, changes: Mapping[str, Any]) -> None:
        if setting_names(changes) <= {SWITCH}:
            self._checked(changes)  # A pause must not wait for the lock that a model's load holds.
            self._keep(changes)
        else:
            super()._on_change(changes)

    def _keep(self, changes: Mapping[str, Any]) -> None:
        with self._keeping:
            super()._keep(changes)
            for camera in self.settings.image_topics:
                self.pauses.switch(camera, self.settings.for_camera(camera).detection_enabled)
            self.views.announce(self.settings, changes)

    def _reload(self, settings: DetectorNodeSettings) -> None:
        """Replace the detector while frames go on, or raise and change nothing."""
        try:
            with self._loading():
                new, calibration = self._open(settings)
            if worse := _why_worse(new, self.detector):
                _close_both(new, calibration)
                raise worse
        except Exception as error:
            self.get_logger().warning(f"Keeping the running model. {explain(error)}")
            why = fault_of("", error)
            raise UsageError(f"The running model stays. {why.cause}", why.fix) from None
        self._replace_detector(new, calibration)
        return_free_memory()

    def _replace_detector(self, new: Detector, calibration: CameraCalibration | None) -> None:
        old, old_calibration = self.detector, self._calibration
        self.detector, self._calibration = new, calibration
        self._loaded = self._describe()
        if (activity := self._activity) is not None:
            activity.follow_reload(self._loaded.batch_size)  # Then no frame uses the old one.
        try:
            _close_both(old, None if old_calibration is calibration else old_calibration)
        except Exception as error:  # The new one runs, so the change stands.
            self.get_logger().error(f"Cannot free the old model: {explain(error)}")

    def _open(self, settings: DetectorNodeSettings) -> tuple[Detector, CameraCalibration | None]:
        if not settings.calibrates_on_camera:
            return self._make(settings), None
        topics = [camera.topic for camera in self._cameras.values()]
        calibration = CameraCalibration(settings, topics, self._make, self._take_int8)
        return calibration.open(), calibration

    def _make(self, settings: Any) -> Detector:
        values = settings.values_for(DetectorSettings)
        return Detector(uploads=self.uploads, cameras=settings.detector_cameras(), **values)

    def _take_int8(self, calibration: CameraCalibration, new: Detector) -> None:
        with self._settings_lock, contextlib.ExitStack() as unused:
            unused.callback(new.close)
            if calibration is not self._calibration or self._loaded is None:
                return  # The node was cleaned up, or got another model, during the build.
            _update(new, self.settings)
            unused.pop_all()
            self._replace_detector(new, calibration)
        return_free_memory()

    def _close(self) -> None:
        detector, calibration, self._calibration = self.detector, self._calibration, None
        del self.detector  # Even closed, it holds the model's weights.
        _close_both(detector, calibration)

    def _describe(self) -> Loaded:
        detector = self.detector
        details = {
            "model": without_secrets(detector.model.name),
            "head": detector.model.head.name,
            "runs_with": detector.description,
            **({"placement": str(detector.placement)} if detector.placement else {}),
        }
        faults = [fault_of("slower_device", each) for each in detector.passed_over]
        faults += [fault_of("engine_not_verified", each) for each in detector.doubts]
        self._remedy = remedy_for(detector, self._calibration is not None)
        backends = detector.backends
        return Loaded(detector.device, details, faults, len(backends), backends[0].largest_batch)

    def apply(self, settings: DetectorNodeSettings, names: Collection[str] = ()) -> None:
        _update(self.detector, settings, names)
        stamp, cameras = self.get_clock().now().to_msg(), settings.image_topics
        lowest = min(settings.for_camera(camera).lowest_threshold for camera in cameras)
        self._label_info.publish(label_info_message(self.detector.labels, lowest, stamp))

    def max_rate(self, camera: str) -> float:
        return self.settings.for_camera(camera).max_rate

    @property
    def is_loading(self) -> bool:
        return super().is_loading or is_building()

    def side_work(self) -> Status | None:
        return calibration.status() if (calibration := self._calibration) else None

    def review(self, cameras: dict[str, Status]) -> list[Status]:
        loaded, calibration, remedy = self._loaded, self._calibration, self._remedy
        if calibration and calibration.is_underway:
            remedy = "Wait for the INT8 engine."
        elif self.is_loading:
            remedy = "Wait until the model has loaded."
        elif any(self.settings.for_camera(camera).tiles for camera in cameras):
            remedy = with_tiles(remedy)
        device, max_rates = loaded.device if loaded else "", list(map(self.max_rate, cameras))
        return self._pace.review(list(cameras.values()), device, max_rates, remedy)

    def process(self, batch: Batch) -> Sequence[Publish]:
        detector = self.detector  # `_reload` may replace it meanwhile.
        cameras = [(self._cameras[topic], arrival) for topic, arrival in batch]
        jobs = [camera.job(detector.cameras, arrival) for camera, arrival in cameras]
        results = detector.run(jobs)
        if calibration := self._calibration:
            for (camera, arrival), job, found in zip(cameras, jobs, results):
                calibration.offer(camera.topic, arrival, found, job.view)
        return [
            functools.partial(camera.publish, detector, job, found, arrival.header)
            for (camera, arrival), job, found in zip(cameras, jobs, results)
        ]


def _update(
    detector: Detector, settings: DetectorNodeSettings, names: Collection[str] = ()
) -> None:
    """Pass on only what differs or is in `names`, so that no other mask is read again."""
    shared = {
        name: getattr(settings, name)
        for name in PER_CAMERA
        if name in names or getattr(settings, name) != getattr(detector.settings, name)
    }
    own = {
        camera: {
            name: values.get(name)
            for name in PER_CAMERA
            if f"{camera}.{name}" in names
            or values.get(name) != detector.cameras.own[camera].get(name)
        }
        for camera, values in settings.detector_cameras().items()
    }
    detector.update(own, **shared)


def _close_both(detector: Detector, calibration: CameraCalibration | None) -> None:
    if calibration:
        calibration.close()
    detector.close()


def _why_worse(new: Detector, old: Detector) -> ModelError | None:
    if new.device == "cpu" != old.device:  # as `auto` does when two engines do not fit
        return ModelError(
            " ".join(["The new one would run only on the CPU.", *new.warnings]),
            "Deactivate the node and clean it up, which frees the device, and set it then.",
        )
    return None
