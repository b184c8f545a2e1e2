"""Video files and V4L2 cameras, through OpenCV."""

from __future__ import annotations

import functools
import os
import time
from pathlib import Path
from typing import Callable, Iterator, Sequence

import cv2

from trt_detector.core.errors import FrameError, UsageError
from trt_detector.core.frame import Frame, check_size
from trt_detector.media.containers import Condition, check_container, container_of
from trt_detector.media.decoder_log import listening_to_decoders
from trt_detector.media.pictures import check_size_if_picture
from trt_detector.media.stamped import DEFAULT_RATE, OnDamage, Source, StampedFrame, warn_of

_SIDES = (cv2.CAP_PROP_FRAME_WIDTH, cv2.CAP_PROP_FRAME_HEIGHT)
_TEXT_CODEC = int.from_bytes(b"ansi", "little")  # FFmpeg plays a text file as a terminal's screen.
_GREY_16 = int.from_bytes(b"Y1\0\x10", "little")
_FFMPEG_OPTIONS = "OPENCV_FFMPEG_CAPTURE_OPTIONS"
_BY_INDEX = "fflags;+sortdts"  # Only its index tells where in time an AVI goes on after damage.
_SEEK_BEYOND = 100  # frames; a seek decodes from the key frame before, so a short one saves nothing
_FEWEST_RETRIES, _MOST_RETRIES = 100, 20_000
_MOST_REORDERING = 30.0  # seconds
_FRAME_TYPE = 69  # cv2.CAP_PROP_FRAME_TYPE; an OpenCV without it answers 0
_MOTION_JPEG = [int.from_bytes(name, "little") for name in (b"MJPG", b"mjpg", b"jpeg")]
# The decoder works ahead by a frame for each of its threads, and holds some back to reorder them.
_DECODED_AHEAD = min(os.cpu_count() or 16, 16) + 4
_LONGEST_KEY_INTERVAL = 250  # frames, x264's default; for where no key frame shows
_GET_A_COPY = "Use an undamaged copy, if there is one."


class Camera(Source):
    is_live = True

    def __init__(self, path: Path, size_wh: tuple[int, ...], rate: float) -> None:
        self.files = [path]
        self._wishes = {**dict(zip(_SIDES, size_wh)), **({cv2.CAP_PROP_FPS: rate} if rate else {})}
        self._capture = cv2.VideoCapture()
        self._connect()
        self.rate = _stated_rate(self._capture)

    def _connect(self) -> None:
        if not self._capture.open(str(self.files[0].resolve()), cv2.CAP_V4L2):
            raise UsageError(
                f"Cannot open {self.files[0]}.",
                "Check that it is a V4L2 camera, is not in use, and that you are in group `video`.",
            )
        for setting, value in self._wishes.items():
            self._capture.set(setting, value)

    def decoders(self, on_damage: OnDamage) -> Iterator[Callable[[], StampedFrame]]:
        if not self._capture.isOpened():
            self._connect()
        # A signal ends the wait for a frame as a fault does, so one failure proves nothing.
        grabs = iter(lambda: self._capture.grab() or self._capture.grab(), False)
        for number, _ in enumerate(grabs):
            yield functools.partial(self._decode, number, time.time())
        self.close()  # The next pass finds it again if it has been plugged back in.
        raise FrameError(f"The camera {self.files[0]} gives no frames.", "Check its cable.")

    def _decode(self, number: int, seconds: float) -> StampedFrame:
        with listening_to_decoders() as has_damage:  # A JPEG may lose bytes on the cable.
            stamped = _retrieve(self._capture, self.files[0], number, seconds)
            if has_damage():
                raise FrameError(
                    f"Frame {number} of {self.files[0]} is damaged.", "Check its cable."
                )
        return stamped

    def close(self) -> None:
        self._capture.release()


class VideoFile(Source):
    """Damaged frames are left out, and the others keep their own numbers and times."""

    def __init__(self, path: Path) -> None:
        self._path, self.files = path, [path]
        if path.is_file():  # A pipe can be read only once.
            check_size_if_picture(path)
        self._unread: cv2.VideoCapture | None = self._open()
        self.rate = _stated_rate(self._unread)
        stated = int(self._unread.get(cv2.CAP_PROP_FRAME_COUNT))
        self.length = stated if 0 < stated < 1 << 30 else 0

    def _open(self, options: str = _BY_INDEX) -> cv2.VideoCapture:
        is_free = _FFMPEG_OPTIONS not in os.environ
        os.environ.setdefault(_FFMPEG_OPTIONS, options)  # OpenCV takes them in no other way.
        capture = cv2.VideoCapture(os.path.abspath(self._path))
        if is_free:
            os.environ.pop(_FFMPEG_OPTIONS, None)
        if not capture.isOpened() or capture.get(cv2.CAP_PROP_FOURCC) == _TEXT_CODEC:
            if self._condition is not Condition.SOUND:
                raise UsageError(
                    f"{self._path} is cut short or damaged, and won't open.", _GET_A_COPY
                )
            raise UsageError(
                f"Cannot open {self._path}.",
                "Use a video, a bag, a picture or a folder of pictures.",
            )
        width, height = (int(capture.get(side)) for side in _SIDES)
        if width > 0 and height > 0:  # before a frame is decoded
            check_size(width, height)
        capture.set(cv2.CAP_PROP_ORIENTATION_AUTO, 1)  # OpenCV's default varies with its version.
        if capture.get(cv2.CAP_PROP_CODEC_PIXEL_FORMAT) == _GREY_16:
            self._keep_16_bits(capture)
        return capture

    def _keep_16_bits(self, capture: cv2.VideoCapture) -> None:
        """An old OpenCV gives only the top 8, which are dark if the camera uses fewer than 16."""
        if not capture.set(cv2.CAP_PROP_CONVERT_RGB, 0):
            first = cv2.VideoCapture(os.path.abspath(self._path)).read()[1]
            if first is not None and first.max() < 64:
                raise UsageError(
                    f"This OpenCV reads only the top 8 of the 16 bits in {self._path}: all dark.",
                    "Use a newer OpenCV, or save the frames as 16-bit PNG files.",
                )

    def _from_start(self) -> cv2.VideoCapture:
        capture, self._unread = self._unread or self._open(), None
        return capture

    @functools.cached_property
    def _condition(self) -> Condition:
        return check_container(self._path)

    def _grab(self, capture: cv2.VideoCapture, position: int) -> int | None:
        """Go to the next frame that decodes. Return how many did not, or None at the end."""
        # OpenCV answers a damaged frame as it answers the end of the file.
        tries = min(max(self.length - position, _FEWEST_RETRIES), _MOST_RETRIES)
        return next((failures for failures in range(tries) if capture.grab()), None)

    def decoders(self, on_damage: OnDamage) -> Iterator[Callable[[], StampedFrame]]:
        """The decoder paints over damage, and later frames inherit that until a key frame."""
        with listening_to_decoders() as has_damage:
            capture = self._from_start()
            stands_alone = capture.get(cv2.CAP_PROP_FOURCC) in _MOTION_JPEG
            suspect: int | None = None  # the last frame that the damage may lie in
            for number, seconds, follows_a_loss in self._grabbed(capture, on_damage):
                if has_damage():
                    if suspect is None:
                        on_damage(self.damage(f"the picture is damaged near frame {number}"))
                    suspect = number + (0 if stands_alone else _DECODED_AHEAD)
                elif follows_a_loss:
                    suspect = max(suspect or 0, number - 1)
                if suspect is not None and number > suspect:
                    is_key = stands_alone or capture.get(_FRAME_TYPE) == ord("I")
                    if is_key or number > suspect + _LONGEST_KEY_INTERVAL:
                        suspect = None
                if suspect is None:
                    yield functools.partial(_retrieve, capture, self._path, number, seconds)
            if has_damage() and suspect is None:
                on_damage(self.damage("the picture is damaged near the end"))

    def _grabbed(
        self, capture: cv2.VideoCapture, on_damage: OnDamage
    ) -> Iterator[tuple[int, float, bool]]:
        """Go to each frame. Yield its number and time, and whether some were lost before it."""
        period = 1 / (self.rate or DEFAULT_RATE)
        number, seconds, has_failed, has_gap = -1, -period, False, False
        while (failures := self._grab(capture, number + 1)) is not None:
            has_failed |= failures > 0
            stated = capture.get(cv2.CAP_PROP_POS_MSEC) / 1000
            if (
                (has_failed or has_gap)
                and stated
                and seconds - _MOST_REORDERING < stated <= seconds
            ):
                continue  # The decoder had held this one back from before the damage.
            # A raw stream has no times, and OpenCV 4.5 loses the last few.
            before, seconds = seconds, stated if stated > seconds else seconds + period
            lost = round((seconds - before) / period) - 1
            # In a sound file, a gap in time is only a varying rate.
            is_gap = lost > 0 and (has_failed or self._condition is Condition.BROKEN)
            if is_gap:
                on_damage(self.damage(f"frames {number + 1} to {number + lost} are damaged"))
                number, has_gap = number + lost, True
            number += 1
            yield number, seconds, is_gap or failures > 0
        if self._ends_early(number + 1, has_gap):
            on_damage(
                self.damage(f"it is cut short or damaged, and ends after {number + 1} frames")
            )
        elif has_failed and not has_gap:
            on_damage(self.damage("some frames are damaged"))

    def _ends_early(self, frames: int, has_gap: bool) -> bool:
        container = container_of(self._path)
        if frames >= self.length > 0 and container != "ts":  # Its length is that of what is left.
            return False
        if self._condition is not Condition.SOUND:
            return self._condition is Condition.CUT or not has_gap
        return container == "mp4" and self._untrimmed_length <= frames

    @functools.cached_property
    def _untrimmed_length(self) -> int:
        """An MP4's stated length is exact, but includes the frames that were trimmed off."""
        return sum(1 for _ in iter(self._open("ignore_editlist;1").grab, False))

    def damage(self, what: str) -> FrameError:
        return FrameError(f"{self._path}: {what}.", _GET_A_COPY)

    @functools.cached_property
    def _can_seek(self) -> bool:
        """The stated length is a guess for a raw stream, and wrong for a file cut short."""
        capture = self._from_start()
        at_last = self.length > 0 and capture.set(cv2.CAP_PROP_POS_FRAMES, self.length - 1)
        return at_last and capture.grab() and not capture.grab()

    def count(self) -> int:
        return self.length if self._can_seek else super().count()

    def _pick(self, positions: Sequence[int]) -> Iterator[Frame]:
        return self._seek_to(positions) if self._can_seek else super()._pick(positions)

    def _seek_to(self, positions: Sequence[int]) -> Iterator[Frame]:
        capture, position = self._from_start(), 0
        for wanted in positions:
            if wanted - position > _SEEK_BEYOND:
                capture.set(cv2.CAP_PROP_POS_FRAMES, wanted)
                position = wanted
            for _ in range(wanted - position):
                capture.grab()
            failures = self._grab(capture, wanted)
            if failures is None:
                return
            position = max(position, wanted) + 1
            if failures:
                warn_of(self.damage(f"frame {wanted} is damaged, so a later one is taken"))
                position = round(capture.get(cv2.CAP_PROP_POS_MSEC) / 1000 * self.rate) + 1
            yield _retrieve(capture, self._path, wanted, 0).frame

    def close(self) -> None:
        self._unread = None


def _retrieve(capture: cv2.VideoCapture, path: Path, number: int, seconds: float) -> StampedFrame:
    pixels = capture.retrieve()[1]
    if pixels is None:
        raise FrameError(f"Cannot decode frame {number} of {path}.", "Check its source.")
    return StampedFrame.of(pixels, number, seconds)


def _stated_rate(capture: cv2.VideoCapture) -> float:
    rate = capture.get(cv2.CAP_PROP_FPS)
    return rate if 0 < rate <= 1000 else 0.0
