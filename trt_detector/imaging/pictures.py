"""JPEG and PNG, whose size is checked before any pixel is decoded, and picture files."""

from __future__ import annotations

import os
import struct
from typing import Any

import cv2
import numpy as np

from trt_detector.core.encodings import find_encoding
from trt_detector.core.errors import FrameError
from trt_detector.core.files import read_bytes
from trt_detector.core.frame import MAX_BYTES, Frame, check_size

PICTURE_SUFFIXES = (".jpg", ".jpeg", ".png", ".bmp", ".tif", ".tiff", ".webp", ".ppm", ".pgm")

_PNG = b"\x89PNG\r\n\x1a\n"
_JPEG_FRAME_MARKERS = set(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}
_JPEG_END = b"\xff\xd9"
_MOST_SEGMENTS = 4096


def decode_compressed(buffer: Any, flags: int = cv2.IMREAD_COLOR) -> np.ndarray:
    """Decode a camera's JPEG or PNG. Rotation tags are ignored: boxes are in sensor pixels."""
    data = memoryview(buffer).cast("B")
    if not _check_header(data):
        raise FrameError(
            f"The compressed frame ({len(data)} bytes) is not JPEG or PNG. Set the camera's "
            "format to one of them."
        )
    return _decode(data, flags | cv2.IMREAD_IGNORE_ORIENTATION)


def compressed_frame(buffer: Any, described: str) -> Frame:
    """Read the `data` and `format` of a sensor_msgs/CompressedImage."""
    # image_transport writes "<raw encoding>; jpeg compressed <stored encoding>".
    raw, _, stored = described.partition(";")
    if "compressedDepth" in stored:
        raise FrameError("The frame is a depth image. Use the camera's colour topic.")
    if raw.startswith("bayer") and find_encoding(raw) and "bgr" not in stored:
        mosaic = decode_compressed(buffer, cv2.IMREAD_GRAYSCALE)
        return Frame.from_buffer(mosaic, mosaic.shape[1], mosaic.shape[0], raw)
    return Frame.from_array(decode_compressed(buffer))


def read_picture(path: str | os.PathLike[str]) -> np.ndarray:
    """Read a picture file as BGR."""
    data = memoryview(read_bytes(path, "image", MAX_BYTES))
    try:
        _check_header(data)
        picture = _decode(data, cv2.IMREAD_COLOR)
        check_size(picture.shape[1], picture.shape[0])
    except FrameError as error:
        raise FrameError(f"{path}: {error}") from None
    return picture


def _decode(data: memoryview, flags: int) -> np.ndarray:
    try:
        picture = cv2.imdecode(np.frombuffer(data, np.uint8), flags)
    except cv2.error:
        picture = None
    if picture is None:
        raise FrameError(f"The picture ({len(data)} bytes) cannot be decoded. Check its source.")
    return picture


def _check_header(data: memoryview) -> bool:
    """Return whether the data is JPEG or PNG; raise if it is one, but too large or cut short."""
    try:
        if data[:8] == _PNG:
            check_size(*struct.unpack_from(">II", data, 16))
            return True
        if bytes(data[:2]) != b"\xff\xd8":
            return False
        header_end, width, height = _jpeg_size(data)
        check_size(width, height)
        # Some OpenCV builds fill the missing part with grey, where objects would vanish.
        if bytes(data[header_end:]).rfind(_JPEG_END) >= 0:
            return True
    except struct.error:
        pass
    raise FrameError(f"The picture ({len(data)} bytes) is cut short or damaged. Check its source.")


def _jpeg_size(data: memoryview) -> tuple[int, int, int]:
    at = 2
    for _ in range(_MOST_SEGMENTS):
        lead, marker, length = struct.unpack_from(">BBH", data, at)
        if lead != 0xFF or marker in (0x00, 0xFF):  # Decoders pass over stray and fill bytes.
            at += 1
        elif marker in _JPEG_FRAME_MARKERS:
            height, width = struct.unpack_from(">HH", data, at + 5)
            return at + 2 + length, width, height
        elif marker == 0x01 or 0xD0 <= marker <= 0xD9:  # These have no length.
            at += 2
        else:
            at += 2 + length
    raise struct.error
