"""Image and CompressedImage, read from their CDR bytes without a copy of the pixels."""

from __future__ import annotations

import struct
from typing import Any, NamedTuple

import numpy as np
from builtin_interfaces.msg import Time
from sensor_msgs.msg import Image
from std_msgs.msg import Header

from trt_detector.nodes.messages.cdr import CdrReader


class RawImage(NamedTuple):
    header: Any
    height: int
    width: int
    encoding: str
    is_bigendian: int
    step: int
    data: np.ndarray


class PackedImage(NamedTuple):
    header: Any
    format: str
    data: np.ndarray


def read_image(serialized: np.ndarray, message_type: Any) -> RawImage | PackedImage | None:
    """Return None for a damaged message, which DDS would drop in silence too."""
    try:
        cdr = CdrReader(serialized.data)
        sec, nanosec = cdr.numbers("iI")
        header = Header(stamp=Time(sec=sec, nanosec=nanosec), frame_id=cdr.text())
        if message_type is not Image:
            return PackedImage(header, cdr.text(), serialized[cdr.span()])
        return RawImage(header, *cdr.image(), serialized[cdr.span()])
    except struct.error:
        return None
