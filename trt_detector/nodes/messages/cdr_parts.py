"""Masks and keypoints as CDR bytes, both ways, for a node and for a bag alike."""

from __future__ import annotations

import functools
import struct
from typing import Any

import numpy as np

from trt_detector.core.masks import Masks
from trt_detector.nodes.messages.cdr import (
    FLOAT32,
    PREAMBLE,
    CdrReader,
    cdr_header,
    cdr_text,
    write_cloud,
)
from trt_detector.pipeline.joining import Part

_KEYPOINT = np.dtype([("x", "<f4"), ("y", "<f4"), ("score", "<f4")])


def write_masks(masks: Masks, header: Any) -> bytes:
    """Return a sensor_msgs/Image in which a pixel is 1 + the index of its object, or 0."""
    pixels = masks.index_image().astype("<u2", copy=False)
    height, width = pixels.shape
    # The encoding's padding also holds `is_bigendian`, which is 0.
    fields = struct.pack("<II", height, width) + cdr_text("16UC1")
    sizes = struct.pack("<II", 2 * width, pixels.nbytes)
    return b"".join([PREAMBLE, cdr_header(header), fields, sizes, pixels.data])


def write_keypoints(keypoints: np.ndarray, header: Any) -> bytes:
    """Return a sensor_msgs/PointCloud2 with a row for each object."""
    points = np.ascontiguousarray(keypoints, "<f4").view(_KEYPOINT)[..., 0]
    return write_cloud(cdr_header(header), points, is_dense=bool(np.isfinite(keypoints).all()))


def read_masks(serialized: Any) -> Part | None:
    """Return None for a message that is damaged, or is not such an image."""
    try:
        cdr = CdrReader(serialized)
        stamp_ns, frame_id = cdr.header()
        height, width, encoding, is_bigendian, step = cdr.image()
        kind = np.dtype(">u2" if is_bigendian else "<u2")
        pixels = np.ndarray((height, width), kind, serialized[cdr.span()], strides=(step, 2))
    except (struct.error, ValueError, TypeError):
        return None
    if encoding not in ("16UC1", "mono16") or not pixels.size or step < 2 * width:
        return None
    return Part("masks", stamp_ns, frame_id, functools.partial(_masks_of, pixels))


def _masks_of(pixels: np.ndarray, xyxy: np.ndarray) -> Masks | None:
    return Masks.from_index_image(pixels, xyxy) if pixels.max() <= len(xyxy) else None


def read_keypoints(serialized: Any) -> Part | None:
    """Return None for a message that is damaged, or lacks a float32 `x`, `y` or `score`."""
    try:
        cdr = CdrReader(serialized)
        (stamp_ns, frame_id), shape, offsets = cdr.header(), cdr.numbers("II"), {}
        for _ in range(*cdr.numbers("I")):
            name, (offset, kind), _ = cdr.text(), cdr.numbers("IB"), cdr.numbers("I")
            offsets[name, kind] = offset
        (is_bigendian,), (point_step, row_step) = cdr.numbers("B"), cdr.numbers("II")
        data, number = serialized[cdr.span()], ">f4" if is_bigendian else "<f4"
        if shape[0] * shape[1] * _KEYPOINT.itemsize > len(data):
            return None
        keypoints = np.zeros((*shape, 3), np.float32)
        for column, name in enumerate(("x", "y", "score") if keypoints.size else ()):
            start, strides = offsets[name, FLOAT32], (row_step, point_step)
            keypoints[..., column] = np.ndarray(shape, number, data, start, strides)
    except (struct.error, ValueError, TypeError, KeyError):
        return None
    return Part("keypoints", stamp_ns, frame_id, functools.partial(_keypoints_of, keypoints))


def _keypoints_of(keypoints: np.ndarray, xyxy: np.ndarray) -> np.ndarray | None:
    return keypoints if len(keypoints) == len(xyxy) else None
