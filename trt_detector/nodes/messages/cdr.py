"""Messages as CDR bytes, which cost a twentieth of rclpy's message objects."""

from __future__ import annotations

import struct
from typing import Any, NamedTuple, Sequence

import numpy as np

from trt_detector.core.detections import Detections

PREAMBLE = b"\0\1\0\0"  # Plain CDR, little-endian. Alignment counts from its end.
COUNT, STAMP = struct.Struct("<I"), struct.Struct("<iI")
# The score; the pose, zero but for the quaternion's w; its covariance; the box.
_NUMBERS = struct.Struct("<d48xd288xddddd")
FLOAT32, _INT32 = 7, 5  # sensor_msgs/PointField's numbers


class CdrReader:
    """Reads a message's fields in their order. Damaged bytes raise `struct.error`."""

    def __init__(self, serialized: Any) -> None:
        (kind,) = struct.unpack_from(">H", serialized)
        if kind > 1:
            raise struct.error("It is not plain CDR.")
        self._bytes, self._order, self._at = serialized, "><"[kind], len(PREAMBLE)

    def numbers(self, form: str) -> tuple[Any, ...]:
        """`form` is that of `struct`, and its first number is its widest."""
        self._at += (len(PREAMBLE) - self._at) % struct.calcsize(form[0])
        values = struct.unpack_from(self._order + form, self._bytes, self._at)
        self._at += struct.calcsize(self._order + form)
        return values

    def span(self) -> slice:
        """Pass over a sequence of bytes, and return where they lie."""
        (size,) = self.numbers("I")
        self._at += size
        if self._at > len(self._bytes):
            raise struct.error("It is cut short.")
        return slice(self._at - size, self._at)

    def text(self) -> str:
        return bytes(self._bytes[self.span()]).partition(b"\0")[0].decode(errors="replace")

    def header(self) -> tuple[int, str]:
        """Return the stamp in nanoseconds, and the `frame_id`."""
        sec, nanosec = self.numbers("iI")
        return sec * 10**9 + nanosec, self.text()

    def image(self) -> tuple[int, int, str, int, int]:
        """Return a sensor_msgs/Image's height, width, encoding, `is_bigendian` and step."""
        (height, width), encoding = self.numbers("II"), self.text()
        return height, width, encoding, self.numbers("B")[0], self.numbers("I")[0]


class Box(NamedTuple):
    """What we read of a vision_msgs/Detection2D."""

    guesses: list[tuple[float, str]]  # scores and classes
    bbox: tuple[float, ...]  # x, y, theta, size_x, size_y
    id: str


def read_boxes(serialized: Any) -> tuple[int, str, list[Box]]:
    """Return the stamp in nanoseconds, the `frame_id` and the boxes of a Detection2DArray."""
    cdr, boxes = CdrReader(serialized), []
    stamp_ns, frame_id = cdr.header()
    for _ in range(*cdr.numbers("I")):
        cdr.numbers("iI"), cdr.span()  # its own header
        guesses = []
        for _ in range(*cdr.numbers("I")):
            name, (score,) = cdr.text(), cdr.numbers("d344x")  # The rest is a pose.
            guesses.append((score, name))
        boxes.append(Box(guesses, cdr.numbers("ddddd"), cdr.text()))
    return stamp_ns, frame_id, boxes


def cdr_text(text: str) -> bytes:
    """Padded to four bytes, as whatever follows a string here needs."""
    data = text.encode().partition(b"\0")[0] + b"\0"
    return COUNT.pack(len(data)) + data + bytes(-len(data) % 4)


def cdr_header(header: Any) -> bytes:
    return STAMP.pack(header.stamp.sec, header.stamp.nanosec) + cdr_text(header.frame_id)


def bbox_numbers(found: Detections) -> list[tuple[float, ...]]:
    """Return each object's vision_msgs/BoundingBox2D: x, y, theta, size_x and size_y."""
    if found.xywhr is not None:
        # Theta is counter-clockwise, and with y pointing down our angle is clockwise.
        return [(x, y, -angle, w, h) for x, y, w, h, angle in found.xywhr.tolist()]
    return [
        ((left + right) / 2, (top + bottom) / 2, 0.0, right - left, bottom - top)
        for left, top, right, bottom in found.xyxy.tolist()
    ]


def write_detections(found: Detections, labels: Sequence[str], header: Any) -> bytes:
    """Return a vision_msgs/Detection2DArray."""
    stamped = cdr_header(header)
    opening = stamped + COUNT.pack(1)  # one hypothesis a box
    class_ids = found.class_ids.tolist()
    names = {class_id: cdr_text(labels[class_id]) for class_id in set(class_ids)}
    endings = [cdr_text("")] * len(found)
    if found.ids is not None:
        endings = [cdr_text(str(each)) for each in found.ids.tolist()]

    out = bytearray(PREAMBLE + stamped + COUNT.pack(len(found)))
    for bbox, score, class_id, ending in zip(
        bbox_numbers(found), found.scores.tolist(), class_ids, endings
    ):
        out += opening + names[class_id]
        out += bytes((len(PREAMBLE) - len(out)) % 8)
        out += _NUMBERS.pack(score, 1, *bbox) + ending
    return bytes(out)


def write_cloud(header: bytes, points: np.ndarray, is_dense: bool) -> bytes:
    """Return a sensor_msgs/PointCloud2 of (rows, columns) records of float32 and int32 fields."""
    (height, width), names = points.shape, points.dtype.names or ()
    out = PREAMBLE + header + struct.pack("<III", height, width, len(names))
    for number, name in enumerate(names):
        kind = FLOAT32 if points.dtype[name].kind == "f" else _INT32
        out += cdr_text(name) + struct.pack("<IB3xI", 4 * number, kind, 1)
    sizes = struct.pack("<4xIII", points.itemsize, width * points.itemsize, points.nbytes)
    return out + sizes + points.tobytes() + bytes([is_dense])
