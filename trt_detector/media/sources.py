"""Opens whatever the user named as a source: pictures, a video, a bag, a camera or a scene."""

from __future__ import annotations

import functools
import math
import os
from pathlib import Path
from typing import Callable, Iterator, Sequence

from trt_detector.core.errors import UsageError
from trt_detector.core.files import user_path
from trt_detector.core.frame import Frame
from trt_detector.imaging import room
from trt_detector.imaging.bit_depth import BitDepth
from trt_detector.imaging.scenes import SHAPES, Scene
from trt_detector.media.bags import is_bag, open_bag
from trt_detector.media.folders import files_in
from trt_detector.media.pictures import PICTURE_SUFFIXES, read_frame
from trt_detector.media.stamped import DEFAULT_RATE, OnDamage, Source, StampedFrame
from trt_detector.media.stored_frames import StoredFrames, is_stored_frames
from trt_detector.media.video import Camera, VideoFile

SCENE = "scene"
ROOM_SCENE = f"{SCENE}:{room.ROOM}"
_SCENE_SECONDS = 60
_KINDS = "Name a video, a bag, a picture, a folder of pictures or a camera such as /dev/video0."


class Pictures(Source):
    def __init__(self, files: list[Path], rate: float = 0) -> None:
        self.files, self.length, self.rate = files, len(files), rate

    def decoders(self, on_damage: OnDamage) -> Iterator[Callable[[], StampedFrame]]:
        return (functools.partial(self._read, index) for index in range(self.length))

    def _pick(self, positions: Sequence[int]) -> Iterator[Frame]:
        """A damaged picture is an error here: unlike a stretch of a video, it is easily removed."""
        return (self._read(index).frame for index in positions)

    def _new_depth(self) -> BitDepth:
        """Pictures without a rate need not be from one camera."""
        return BitDepth(self.image_bits, one_camera=self.rate > 0)

    def _read(self, index: int) -> StampedFrame:
        file = self.files[index]
        return StampedFrame.of(read_frame(file), file.name, index / (self.rate or DEFAULT_RATE))


class GeneratedScene(Source):
    def __init__(self, kind: str) -> None:
        self._scene = Scene(kind)
        self.rate, self.length = self._scene.rate, round(_SCENE_SECONDS * self._scene.rate)

    def decoders(self, on_damage: OnDamage) -> Iterator[Callable[[], StampedFrame]]:
        return (functools.partial(self._draw, index) for index in range(self.length))

    def _draw(self, index: int) -> StampedFrame:
        return StampedFrame.of(self._scene.picture(index), index, index / self.rate)


class GeneratedRoom(Source):
    """`view` has the depth and the pose of the frame that was decoded last."""

    view: room.RoomView

    def __init__(self, size_wh: tuple[int, ...], rate: float) -> None:
        self.room = room.Room(camera=room.pinhole(size_wh or (640, 480)), rate=rate or room.RATE)
        self.rate, self.length = self.room.rate, math.ceil(room.SECONDS * self.room.rate)

    def decoders(self, on_damage: OnDamage) -> Iterator[Callable[[], StampedFrame]]:
        return (functools.partial(self._draw, index) for index in range(self.length))

    def _draw(self, index: int) -> StampedFrame:
        self.view = self.room.view(index)
        return StampedFrame.of(self.view.bgr, index, index / self.rate)


def names_a_scene(name: str) -> bool:
    """`scene` or `scene:KIND`, unless a file has that name."""
    return name.partition(":")[0] == SCENE and not os.path.exists(name)


def open_source(
    name: str, size_wh: tuple[int, ...] = (), rate: float = 0, topic: str = "", image_bits: int = 0
) -> Source:
    """A bare number means that /dev/video device.

    A camera is asked for `size_wh` and `rate`, and pictures are stamped at `rate`.
    `topic` chooses among a bag's image topics.
    """
    source = _open(name, size_wh, rate, topic)
    source.image_bits = image_bits
    return source


def _open(name: str, size_wh: tuple[int, ...], rate: float, topic: str) -> Source:
    if names_a_scene(name) and name == ROOM_SCENE:
        return GeneratedRoom(size_wh, rate)
    if names_a_scene(name):
        return GeneratedScene(name.partition(":")[2] or SHAPES)
    path = user_path(name)
    if name.isdecimal() and not os.path.exists(path):
        path = Path(f"/dev/video{name}")
    if not name or not os.path.exists(path):
        raise UsageError(f"'{path if name else ''}' does not exist.", _KINDS)
    if is_bag(path):
        return open_bag(path, topic)
    if path.is_dir():
        if files := files_in(path, PICTURE_SUFFIXES):
            return Pictures(files, rate)
        cause = f"{path} holds no picture ({' '.join(PICTURE_SUFFIXES)})"
        raise UsageError(f"{cause}, and subfolders are not read.", _KINDS)
    if path.suffix.lower() in PICTURE_SUFFIXES:
        return Pictures([path], rate)
    if is_stored_frames(path):
        return StoredFrames(path)
    return Camera(path, size_wh, rate) if path.is_char_device() else VideoFile(path)
