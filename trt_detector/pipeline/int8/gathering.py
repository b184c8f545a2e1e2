"""Chooses varied frames from live cameras, to calibrate INT8 on."""

from __future__ import annotations

import itertools
import math
import time
from dataclasses import dataclass, field, replace
from typing import Iterable, NamedTuple

import cv2
import numpy as np

from trt_detector.core.frame import Frame
from trt_detector.core.geometry.view import WHOLE, View
from trt_detector.detection.view_options import Roi, Tiles
from trt_detector.imaging.convert import to_bgr

MOST_FRAMES = 100
MOST_BYTES = 128 << 20  # Of very large frames, fewer are kept.

_JPEG = (cv2.IMWRITE_JPEG_QUALITY, 95)
_THUMBNAIL = (32, 32)  # A cell is an average, in which the sensor's noise cancels.
_LEAST_LIGHT = 40  # the level that a twentieth of the cells must reach
_LEAST_CONTRAST = 16  # levels
_CHANGED_CELL = 0.12  # of the frame's mean level
_CHANGED_SHARE = 0.02  # of the cells: more than a clock in a corner, less than a passer-by
_SHARE_WITH_OBJECTS = 0.25  # Objects set the head's ranges, and verification needs their boxes.
_SILENCE = 5.0  # seconds without a frame, after which a camera is paused or gone


class _Kept(NamedTuple):
    jpeg: bytes  # at full size, so that it serves any model
    thumbnail: np.ndarray
    has_objects: bool


@dataclass
class _Camera:
    kept: list[_Kept] = field(default_factory=list)
    sizes: set[str] = field(default_factory=set)
    view: View = WHOLE  # through which they were seen
    last_obstacle: str = ""  # why its last frame did not count
    last_time: float = -math.inf

    @property
    def obstacle(self) -> str:
        is_silent = time.monotonic() - self.last_time > _SILENCE
        return "gives no frames" if is_silent else self.last_obstacle


def size_name(frame: Frame, view: View = WHOLE) -> str:
    """Name the kind of a camera's frames. Stored frames of another kind are gathered again."""
    seen = [view.rotation, Roi().plain(view.roi), Tiles().plain(view.tiles)]
    suffix = " rotation={} roi={} tiles={}".format(*seen) if any(seen) else ""
    return f"{frame.width}x{frame.height}{suffix}"


class Gathering:
    """Every camera gives an equal share. One thread adds frames, and any may read the progress."""

    def __init__(self, topics: Iterable[str], count: int) -> None:
        self._cameras = {topic: _Camera() for topic in topics}
        self._share = math.ceil(min(count, MOST_FRAMES) / len(self._cameras))
        self.wanted = self._share * len(self._cameras)

    def add(
        self, topic: str, frame: Frame, has_objects: bool, view: View = WHOLE, kind: str = ""
    ) -> None:
        """`kind` is the `size_name` of the camera's frame, if `frame` is only a `view` of that."""
        if (view := replace(view, tiles_per_frame=0)) != self._cameras[topic].view:
            self._cameras[topic] = _Camera(view=view)  # The network will not see the old one again.
        camera = self._cameras[topic]
        camera.last_time = time.monotonic()
        # Once a camera has its share, a frame with objects may replace one without.
        empty = [index for index, each in enumerate(camera.kept) if not each.has_objects]
        is_full = self._is_full(camera)
        if is_full and not (has_objects and empty and self._lacks_objects()):
            return
        bgr = to_bgr(frame)
        cells = cv2.resize(bgr, _THUMBNAIL, interpolation=cv2.INTER_AREA).astype(np.float32)
        thumbnail = cells / max(cells.mean(), 1)  # A change of exposure alone is no new view.
        if np.percentile(cells.max(axis=2), 95) < _LEAST_LIGHT:
            camera.last_obstacle = "is too dark"
        elif np.ptp(cells, axis=(0, 1)).max() < _LEAST_CONTRAST:
            camera.last_obstacle = "is blank"
        elif any(_are_alike(thumbnail, each.thumbnail) for each in camera.kept):
            camera.last_obstacle = "shows nothing new"
        else:
            kept = _Kept(cv2.imencode(".jpg", bgr, _JPEG)[1].tobytes(), thumbnail, has_objects)
            if is_full:
                camera.kept[empty[0]] = kept
            else:
                camera.kept.append(kept)
            camera.sizes.add(kind or size_name(frame))
            camera.last_obstacle = ""

    @property
    def count(self) -> int:
        return sum(len(camera.kept) for camera in self._cameras.values())

    @property
    def is_complete(self) -> bool:
        return all(map(self._is_full, self._cameras.values())) and not self._lacks_objects()

    @property
    def obstacles(self) -> str:
        """What it waits for, in words, or nothing while frames count."""
        lacking = {topic: each for topic, each in self._cameras.items() if not self._is_full(each)}
        if not lacking and self._lacks_objects():
            return "Too few show an object that the model finds."
        return " ".join(
            f"{topic} {each.obstacle}." for topic, each in lacking.items() if each.obstacle
        )

    @property
    def sizes(self) -> dict[str, list[str]]:
        return {topic: sorted(camera.sizes) for topic, camera in self._cameras.items()}

    def jpegs(self) -> list[bytes]:
        """Return them camera by camera, so that evenly spread samples come from every camera."""
        return [each.jpeg for each in self._all()]

    def _all(self) -> list[_Kept]:
        return list(itertools.chain(*(camera.kept for camera in self._cameras.values())))

    def _is_full(self, camera: _Camera) -> bool:
        size = sum(len(each.jpeg) for each in camera.kept)
        return len(camera.kept) >= self._share or size >= MOST_BYTES / len(self._cameras)

    def _lacks_objects(self) -> bool:
        return sum(each.has_objects for each in self._all()) < _SHARE_WITH_OBJECTS * self.count


def _are_alike(one: np.ndarray, other: np.ndarray) -> bool:
    return bool(np.mean(np.abs(one - other).max(axis=2) > _CHANGED_CELL) < _CHANGED_SHARE)
