"""The public detector."""

from __future__ import annotations

import collections
import contextlib
import itertools
import logging
import os
import threading
from typing import Any, Iterable, Iterator, Sequence

import numpy as np

from trt_detector.core.closing import Closing
from trt_detector.core.detections import Detections
from trt_detector.core.errors import MisfitError, UsageError
from trt_detector.core.frame import Frame, as_frame
from trt_detector.detection.backend import Backend, Job
from trt_detector.detection.camera_setups import CameraSetups, OwnValues, checked_own_values
from trt_detector.detection.devices import open_backends, open_engine_file
from trt_detector.detection.selection import Selection
from trt_detector.detection.settings import DEFAULT_MODEL, DetectorSettings
from trt_detector.engines.engine_files import is_engine_file
from trt_detector.imaging.bit_depth import BitDepth
from trt_detector.imaging.upload import Uploads
from trt_detector.models.model import load_model

log = logging.getLogger(__name__)


class Detector(Closing):
    """Finds objects in frames with a YOLO or a DETR.

    Making one loads the model, and builds its engine if that is not cached, which can take
    minutes. Then call `detect` or `detect_batch`, from any threads, and `close` at the end (or
    use `with`). Every error is a `TrtDetectorError`: a failure never looks like "no boxes".

    Args:
        model: An ONNX, Darknet or engine file, a URL, or a known name.
        device: "cpu", "gpu", "dla:0", "dla:1", "dla:0,dla:1", or "auto" for the best that works.
        uploads: Give a `FlowEstimator` the same one, and each `Frame` goes to the GPU only once.
        cameras: How many frames will usually come at once, from threads or in `detect_batch`.
            Or their names with their own settings: `{"front": {}, "rear": {"rotation": 180}}`.
        settings: The parameters of `detector_node`, such as `confidence_threshold=0.5`.

    Attributes:
        labels: The names of the classes, by class id.
        device: The device in use. `warnings` says why "auto" passed over a better one.
    """

    def __init__(
        self,
        model: str | os.PathLike[str] = DEFAULT_MODEL,
        device: str = "auto",
        *,
        uploads: Uploads | None = None,
        cameras: int | OwnValues = 1,
        **settings: Any,
    ) -> None:
        shared = DetectorSettings.from_mapping(dict(settings, model=model, device=device))
        if isinstance(cameras, (int, np.integer)):
            own: OwnValues = {}
            count = int(cameras)
        else:
            own, count = checked_own_values(cameras), max(len(cameras), 1)
        with contextlib.ExitStack() as undo:
            if is_engine_file(shared.model):
                opened = open_engine_file(shared, uploads, count)
                undo.callback(opened.value.close)
                self.model = opened.value.backends[0].model
                self.cameras = CameraSetups(shared, own, self.model.labels)
            else:
                self.model = load_model(shared.model, shared)
                # First, since a wrong class should not cost an engine's build.
                self.cameras = CameraSetups(shared, own, self.model.labels)
                opened = open_backends(self.model, shared, uploads, count)
            undo.pop_all()
        self.labels, self._updating = self.model.labels, threading.Lock()
        # Each stream's bit depth and tile counter, by camera name or else by place in a batch.
        # A caller may pass unrelated pictures in one place, hence `one_camera=False`.
        self._streams: dict[str | int, tuple[BitDepth, Iterator[int]]] = collections.defaultdict(
            lambda: (BitDepth(shared.image_bits, one_camera=False), itertools.count())
        )
        self._sizes: dict[str, tuple[int, int]] = {}  # of each named camera's last frame
        for assumption in self.model.head.assumptions:
            log.warning("%s", assumption)

        self.device, self.warnings = opened.device, opened.warnings
        self.passed_over, self.doubts = opened.passed_over, opened.doubts  # `warnings`, as errors
        self._lanes = opened.value
        self.description, self.placement = self.backends[0].description, self.backends[0].placement
        details = "; ".join(filter(None, [self.description, str(self.placement or "")]))
        log.info("%s runs on %s (%s).", self.model.name, self.device, details)

    @property
    def backends(self) -> tuple[Backend, ...]:
        """One for each frame, or batch, that can be in flight now."""
        return self._lanes.backends

    @property
    def settings(self) -> DetectorSettings:
        """The shared settings in force. A named camera may override some."""
        return self.cameras.settings

    @property
    def selection(self) -> Selection:
        """The shared thresholds and classes in force."""
        return self.cameras.setup(None).selection

    def detect(self, image: Frame | np.ndarray, camera: str | None = None) -> Detections:
        """Return the boxes in an OpenCV (BGR) array or a `Frame`, best first, in its own pixels.

        `camera` is one of the names in `cameras`, whose own settings then apply.
        The image is only read, and only during the call. The result's arrays are the caller's.
        """
        return self.detect_batch([image], [camera])[0]

    def detect_batch(
        self, images: Iterable[Frame | np.ndarray], cameras: Sequence[str | None] | None = None
    ) -> list[Detections]:
        """Return one result for each image, of any sizes. Several are in work at once.

        `cameras` names each image's camera.
        """
        images = list(images)
        names = [None] * len(images) if cameras is None else cameras
        if isinstance(names, str) or len(names) != len(images):
            raise UsageError("`cameras` does not fit the images.", "List one name for each image.")
        return self.run(list(map(self._job, images, names, itertools.count())))

    def _job(self, image: Frame | np.ndarray, camera: str | None, place: int) -> Job:
        setup = self.cameras.setup(camera)
        bit_depth, turns = self._streams[place if camera is None else camera]
        frame = bit_depth.apply(as_frame(image))
        if camera is not None:
            self._sizes[camera] = frame.size_wh
        return setup.job(frame, next(turns))

    def run(self, jobs: Sequence[Job]) -> list[Detections]:
        """Work on frames that `cameras.setup(name).job` has given their settings."""
        return self._lanes.detect(jobs)

    def turns(self, size_wh: tuple[int, int], camera: str | None = None) -> int:
        """Return how many results in a row look at every tile of such frames once."""
        return self.cameras.setup(camera).view.turns(size_wh, self.model.input.size_wh)

    def update(self, cameras: OwnValues | None = None, **changes: Any) -> None:
        """Change the thresholds, the classes or the view. If one is refused, none changes.

        `cameras={"rear": {"rotation": 180}}` changes one camera's own. None there returns it to
        the shared value, and elsewhere to the default. A new `roi` or `ignore_mask` must suit
        the last frame of each named camera that it reaches.
        """
        with self._updating:
            changed = self.cameras.changed(changes, cameras or {})
            for name, size_wh in self._sizes.copy().items():
                if changed.setup(name).limits != self.cameras.setup(name).limits:
                    try:
                        changed.setup(name).check_fits(size_wh)
                    except MisfitError as error:
                        raise UsageError(f"Camera {name}: {error.cause}", error.fix) from None
            self.cameras = changed

    def close(self) -> None:
        """Wait for the frames in work, and free the device."""
        self._lanes.close()
