"""Puts a frame on the GPU as it came: once, however many consumers read it."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import threading
import weakref
from dataclasses import dataclass, field
from typing import Any, Callable, Iterator, NamedTuple, Tuple

import numpy as np

from trt_detector.core.closing import Closing
from trt_detector.core.errors import GpuError
from trt_detector.core.frame import Frame
from trt_detector.core.geometry.view import Crop
from trt_detector.gpu.binding import Resource
from trt_detector.gpu.nvjpeg import JpegDecoder
from trt_detector.gpu.pinned import PinnedPool
from trt_detector.gpu.record import DeviceRecord
from trt_detector.gpu.stream import Buffer, Stream
from trt_detector.imaging.bit_depth import bits_of
from trt_detector.imaging.gathering import Gatherer
from trt_detector.imaging.helper_thread import HelperThread
from trt_detector.imaging.jpeg import JpegFrame, damaged_picture
from trt_detector.imaging.rows import Rows, planes_of, rows_read, window_around

FRAME_VIEW: list[tuple[Any, ...]] = [
    ("data", "u8"),
    ("width", "i4"),
    ("height", "i4"),
    ("step", "i4"),
    ("chroma_step", "i4"),
    ("family", "i4"),
    ("bytes_per_pixel", "i4"),
    ("offsets", "i4", 3),
    ("shift", "i4"),
    ("reduction", "i4"),
]
_LEAST_NVJPEG_PIXELS = 640 * 480  # The CPU is quicker below it: nvJPEG has a fixed cost of 1 ms.
# For a frame's size: how many times fewer pixels a side would do.
Reduction = Callable[[Tuple[int, int]], float]


class Shown(NamedTuple):
    """Which part of a frame a `FrameView` holds."""

    view: Buffer
    left: int = 0  # where its first pixel lies in the frame
    top: int = 0
    rows_each: int = 0  # if not 0, it has only this many rows for each row of the resized crop


def _size_of(frame: JpegFrame) -> int:
    return frame.step * frame.height


class _Room:
    """Device memory that grows with the frames."""

    def __init__(self, owner: Stream) -> None:
        self._owner = owner
        self._memory: Buffer | None = None

    def of_size(self, size: int) -> Buffer:
        if self._memory is None or self._memory.size < size:
            outgrown, self._memory = self._memory, self._owner.allocate(size)
            if outgrown is not None:
                self._owner.free(outgrown)
        return self._memory


@dataclass(eq=False)
class _Slot:
    """Room for one frame that several consumers read."""

    room: _Room
    uploaded: Any  # the event that follows the copy
    source: object = None  # what the copy is of
    copy: tuple[Buffer, Frame] | None = None  # what `FrameReader.put` returned
    filling: threading.Lock = field(default_factory=threading.Lock)
    seen_by: set[object] = field(default_factory=set)
    readers: int = 0
    reduction: float = 1  # the most that a JPEG may shrink on its way here

    def serves(self, most_reduction: float) -> bool:
        """Tell whether the copy is, or will be, as fine as a reader needs it."""
        if not isinstance(self.source, JpegFrame):
            return True
        by = self.source.width // self.copy[1].width if self.copy else self.reduction
        return by <= max(most_reduction, 1)


class Uploads:
    """Device copies of the latest frames. Share one between consumers of the same `Frame`s."""

    def __init__(self) -> None:
        self.count = 0  # uploads so far
        self.is_shared = False  # whether there is more than one consumer
        self._lock = threading.Lock()
        self._readers: set[FrameReader] = set()
        self._slots: list[_Slot] = []  # oldest first
        self._refilled: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
        self._owner: Stream | None = None  # of the slots' memory, which outlives any one reader
        self._pinned: PinnedPool | None = None

    def host_memory(self, size: int) -> np.ndarray:
        """Return bytes to receive a frame into. While a GPU reads frames, they are page-locked."""
        if (pool := self._pinned) is not None:
            with contextlib.suppress(GpuError):  # The work on the frame reports the GPU's trouble.
                return pool.lend(size)
        return np.empty(size, np.uint8)

    def attach(self, reader: FrameReader) -> None:
        with self._lock:
            if self._owner is None:
                self._owner, self._pinned = Stream(reader.stream.gpu), PinnedPool(reader.stream.gpu)
            # A reader holds one slot at a time, so one is always free for a new frame.
            if len(self._slots) <= len(self._readers):
                self._slots.insert(0, _Slot(_Room(self._owner), self._owner.create_event()))
            self._readers.add(reader)
            self._count_consumers()

    def detach(self, reader: FrameReader) -> None:
        with self._lock:
            self._readers.discard(reader)
            self._count_consumers()
            if not self._readers and self._owner is not None and self._pinned is not None:
                self._slots.clear()
                self._owner.close()
                self._pinned.close()
                self._owner = self._pinned = None

    def _count_consumers(self) -> None:
        self.is_shared = len({reader.consumer for reader in self._readers}) > 1

    @contextlib.contextmanager
    def hold(self, frame: Frame, reader: FrameReader) -> Iterator[tuple[Buffer, Frame]]:
        """Yield what `reader.put` would, but upload nothing that another consumer has."""
        stream = reader.stream
        with self._lock:
            slot = self._slot_for(frame, reader)
            slot.seen_by.add(reader.consumer)
            slot.readers += 1
        try:
            with slot.filling:
                if slot.copy is None:
                    copy = reader.put(frame, slot.room, slot.reduction)
                    stream.gpu.record_event(slot.uploaded, stream.handle)
                    slot.copy = copy
                else:
                    stream.gpu.wait_for_event(slot.uploaded, stream.handle)
            yield slot.copy
        finally:
            with self._lock:
                slot.readers -= 1

    def _slot_for(self, frame: Frame, reader: FrameReader) -> _Slot:
        source = frame if isinstance(frame, JpegFrame) else frame.data
        most = reader.reduction(frame.size_wh)
        for slot in reversed(self._slots):
            if slot.source is source:
                # A buffer that one consumer gets twice is being refilled, so never reuse its copy.
                if reader.consumer in slot.seen_by:
                    self._refilled[id(source)] = source
                if id(source) not in self._refilled and slot.serves(most):
                    return slot
        slot = next(slot for slot in self._slots if not slot.readers)
        others = (each for each in self._readers if each.consumer is not reader.consumer)
        slot.reduction = min([most, *(each.reduction(frame.size_wh) for each in others)])
        slot.source, slot.copy = source, None
        slot.seen_by.clear()
        self._slots.remove(slot)
        self._slots.append(slot)
        return slot


class FrameReader(Closing):
    """Gives one stream's kernels a `const FrameView*`, `view`, whose address never changes.

    Readers that take turns at the same work, as a detector's lanes do, name the same `consumer`.
    """

    def __init__(
        self,
        stream: Stream,
        uploads: Uploads | None = None,
        reduction: Reduction = lambda size_wh: 1,
        consumer: object = None,
    ) -> None:
        self.stream, self.reduction, self.consumer = stream, reduction, consumer or object()
        self._record = DeviceRecord(stream, FRAME_VIEW)
        self.view = self._record.buffer
        self._uploads = uploads or Uploads()
        self._room = _Room(stream)
        self._staging: Resource | None = None
        self._gatherer = Gatherer()
        self._checker = HelperThread("checking JPEGs")
        self._uploads.attach(self)

    @contextlib.contextmanager
    def showing(self, frame: Frame, sends_back: bool = False) -> Iterator[None]:
        """Point `view` at the frame. Synchronise the stream before the block ends.

        `sends_back` gives a JPEG the pixels that the GPU decoded, which spares the CPU that work.
        """
        if not (self._uploads.is_shared or isinstance(frame, JpegFrame)):  # It spares some calls.
            self._point_at(*self.put(frame, self._room, 1), frame, frame.height)
            yield
            return
        with self._uploads.hold(frame, self) as (memory, shown):
            self._point_at(memory, shown, frame, shown.height)
            if sends_back and isinstance(shown, JpegFrame):
                self.stream.download(pixels := self._uploads.host_memory(_size_of(shown)), memory)
                yield
                shown.keep(pixels)
            else:
                yield

    def put(self, frame: Frame, room: _Room, most_reduction: float) -> tuple[Buffer, Frame]:
        """Enqueue the frame's way into `room`. Return the memory, and the frame that it holds."""
        self._uploads.count += 1
        is_large = frame.width * frame.height >= _LEAST_NVJPEG_PIXELS
        if isinstance(frame, JpegFrame) and is_large and (decoder := self._jpeg_decoder):
            memory = room.of_size(_size_of(frame))
            if self._decode(decoder, frame, memory):
                return memory, frame
        frame = frame.reduced(most_reduction)
        memory = room.of_size(frame.data.size)
        self.stream.upload(memory, frame.data)
        return memory, frame

    def _decode(self, decoder: JpegDecoder, frame: JpegFrame, memory: Buffer) -> bool:
        """Return False if nvJPEG declines the picture. Raise FrameError if it lost bytes."""
        # nvJPEG keeps this thread busy, so another looks for those meanwhile.
        has_gaps = self._checker.begin(frame.has_gaps) if frame.may_have_gaps else None
        channels = frame.step // frame.width
        if not decoder.decode(frame.content, frame.size_wh, channels, memory.address):
            return False
        if has_gaps is not None and has_gaps():
            self.stream.synchronize()  # The decoder needs that before its next picture.
            raise damaged_picture(frame.content)
        return True

    @functools.cached_property
    def _jpeg_decoder(self) -> JpegDecoder | None:
        return self.stream.open_jpeg_decoder()

    def show_part(self, frame: Frame, crop: Crop, target_height: int) -> Shown | None:
        """Point `view` at only what a resize of the crop reads, if that is quicker than `showing`.

        With a `target_height` of 0, every row of the crop is read.
        """
        if self._uploads.is_shared or isinstance(frame, JpegFrame):
            return None
        rows = rows_read(frame, crop, target_height) if target_height else None
        if rows is not None and (rows.stride or not self.stream.gpu.is_pinned(frame.data)):
            return self._show_rows(frame, rows)
        if crop[2:] == frame.size_wh:
            return None
        return self._show_window(frame, window_around(frame, crop))

    def _show_window(self, frame: Frame, window: Crop) -> Shown:
        planes = planes_of(frame, window)
        memory = self._room.of_size(sum(plane.size for plane in planes))
        for plane, offset in zip(planes, (0, planes[0].size)):
            self.stream.gpu.upload_rows(memory.address + offset, plane, self.stream.handle)
        part = dataclasses.replace(frame, width=window.width, step=planes[0].shape[1])
        self._point_at(memory, part, frame, window.height)
        return Shown(self.view, window.x, window.y)

    def _show_rows(self, frame: Frame, rows: Rows) -> Shown:
        stream = self.stream
        size = len(rows.indices) * frame.step
        memory = self._room.of_size(size)
        if rows.stride:
            stream.gpu.upload_rows(memory.address, rows.groups(frame), stream.handle)
        else:
            stream.upload(memory, self._gathered(frame, rows, size))
        self._point_at(memory, frame, frame, len(rows.indices))
        return Shown(self.view, rows_each=rows.each)

    def _gathered(self, frame: Frame, rows: Rows, size: int) -> np.ndarray:
        if self._staging is None or self._staging.handle.size < size:
            outgrown, self._staging = self._staging, self.stream.allocate_pinned(size)
            if outgrown is not None:
                self.stream.release(outgrown)
        staged = self._staging.handle[:size].reshape(-1, frame.step)
        self._gatherer.gather(rows.table(frame), rows.indices, staged)
        return staged

    def _point_at(self, memory: Buffer, shown: Frame, frame: Frame, height: int) -> None:
        encoding = frame.encoding
        self._record.set(
            memory.address,
            shown.width,
            height,
            shown.step,
            shown.chroma_step,
            encoding.family,
            encoding.bytes_per_pixel,
            encoding.offsets,
            bits_of(frame) - 8,
            frame.width // shown.width if isinstance(frame, JpegFrame) else 1,
        )

    def close(self) -> None:
        self._gatherer.close()
        self._checker.close()
        self._uploads.detach(self)
