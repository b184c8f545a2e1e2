"""Frames for calibration and verification, as the network will see them: cut out and upright."""

from __future__ import annotations

import dataclasses
from typing import Any, Iterator, Sequence

import numpy as np

from trt_detector.core.errors import FrameError, UsageError
from trt_detector.core.files import user_path
from trt_detector.core.frame import Frame
from trt_detector.core.geometry.pixel_geometry import turn_image
from trt_detector.core.geometry.view import WHOLE, Crop, View
from trt_detector.detection.settings import DetectorSettings
from trt_detector.imaging.convert import to_bgr
from trt_detector.media.samples import sample_frames
from trt_detector.media.stored_frames import is_stored_frames


def crop_in_turn(frame: Frame, view: View, input_wh: tuple[int, int], turn: int) -> Crop:
    """With tiles, `turn` counts through the whole view and each tile."""
    crops = [view.check(frame.size_wh), *view.tile_crops(frame.size_wh, input_wh)]
    return crops[turn % len(crops)]


def as_seen(frame: Frame, view: View, crop: Crop) -> Frame:
    """Cut out and turn a frame."""
    if view == WHOLE:
        return frame
    left, top, right, bottom = crop.xyxy
    upright = turn_image(to_bgr(frame)[top:bottom, left:right], view.rotation // 90)
    return Frame.from_array(np.ascontiguousarray(upright))


def view_for(source: str, settings: DetectorSettings) -> View:
    """Return the view to apply to a source. Frames that a node stored have had theirs applied."""
    if source and is_stored_frames(user_path(source)):
        return WHOLE
    return dataclasses.replace(settings.view, tiles_per_frame=0)


def seen_frames(
    source: str, count: int, settings: DetectorSettings, input_wh: tuple[int, int]
) -> Sequence[Frame]:
    """Return `sample_frames`, through the view of these settings."""
    frames = sample_frames(source, count, settings.bag_topic, settings.image_bits)
    seen = _Seen(source, frames, view_for(source, settings), input_wh)
    next(iter(seen))  # A `roi` that does not fit fails here, and not in the middle of a build.
    return seen


class _Seen(Sequence[Frame]):
    def __init__(self, name: str, frames: Sequence[Frame], view: View, input_wh: tuple[int, int]):
        self._name, self._frames, self._view, self._input_wh = name, frames, view, input_wh

    def __len__(self) -> int:
        return len(self._frames)

    def __iter__(self) -> Iterator[Frame]:
        return (self._seen(frame, turn) for turn, frame in enumerate(self._frames))

    def __getitem__(self, which: Any) -> Any:
        if isinstance(which, slice):
            return _Seen(self._name, self._frames[which], self._view, self._input_wh)
        return self._seen(self._frames[which], range(len(self))[which])

    def _seen(self, frame: Frame, turn: int) -> Frame:
        try:
            return as_seen(frame, self._view, crop_in_turn(frame, self._view, self._input_wh, turn))
        except FrameError as error:
            raise UsageError(
                f"A frame of {self._name} cannot be used: {error.cause}",
                "Name frames as the camera sends them, or correct `roi`.",
            ) from None
