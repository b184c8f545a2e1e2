"""Positions without depth: where each box's foot meets the ground."""

from __future__ import annotations

import dataclasses
from typing import Any

import numpy as np

from trt_detector.core.camera import Camera
from trt_detector.core.errors import UsageError
from trt_detector.core.masks import Masks
from trt_detector.media.ignore_mask import remembered_mask
from trt_detector.spatial.outlines import (
    EDGE_ERROR,
    HIDDEN_DEPTH,
    D,
    Outlines,
    outer,
    read_view_limits,
)
from trt_detector.spatial.silhouettes import outline_shares

_TILT_ERROR = np.radians(0.25)  # of the mounting, the floor and the suspension together
_LOWEST = 0.02  # metres above the ground
_PLUMB = 0.1  # radians from straight down, within which an object hides its own foot
_NEAR_SIDE = 0.02  # of a box


def locate_on_ground(
    found: D, camera: Camera, pose: np.ndarray, *, roi: Any = (), ignore_mask: Any = ""
) -> D:
    """Return `found` with each foot's position in the optical frame, its extents and covariance.

    `pose` is the 4x4 transform from the optical frame to one whose plane z = 0 is the ground.
    A foot that the image's border cuts off, or that is not below the horizon, gives NaN. Pass
    the detector's `roi` and `ignore_mask`, which cut feet off too.
    """
    if np.shape(pose) != (4, 4):
        raise UsageError(f"The pose has the shape {np.shape(pose)}.", "Pass a 4x4 transform.")
    view_limits = read_view_limits(roi, remembered_mask(ignore_mask))
    return locate_feet(found, Outlines(found.xyxy, camera, view_limits), np.asarray(pose, float))


def locate_feet(found: D, outlines: Outlines, pose: np.ndarray) -> D:
    up, height = pose[2, :3], pose[2, 3]
    if not height >= _LOWEST:
        raise UsageError(
            f"The camera is at a height of {height:.2f} m, so it is not above the ground.",
            "Name a frame that lies on the floor with z up, such as base_footprint.",
        )
    # The foot is on the box's lowest side: a camera may be mounted on its side, or upside down.
    rows, sides = np.arange(len(found)), (outlines.sides @ up).argmin(axis=1)
    edge, middle = outlines.sides[rows, sides], outlines.middle
    rays = _below(middle, edge, outlines.side_directions[rows, sides], up)
    is_seen = outlines.is_usable & ~outlines.is_cut[rows, sides]
    if found.masks is not None and len(found):
        rays, is_cut = _lowest_of_masks(found.masks, outlines, rays, up)
        is_seen &= ~is_cut
    descent = -(rays @ up)
    is_seen &= descent > _TILT_ERROR
    ranges = height / np.where(is_seen, descent, np.nan)
    positions = rays * ranges[:, None]

    flat = np.linalg.norm(np.cross(up, np.stack([rays, middle])), axis=2)
    # The middle ray passes over the foot, unless the camera looks straight down.
    middle_ranges = ranges * flat[0] / np.maximum(flat[1], 1e-9)
    extents = outlines.extents(np.where(flat[1] > _PLUMB, middle_ranges, ranges))
    away = (rays + descent[:, None] * up) / np.maximum(flat[0], 1e-9)[:, None]
    # An error across the ray slides along it, down to the ground.
    slide = np.eye(3) + rays[:, :, None] * up / np.maximum(descent, _TILT_ERROR)[:, None, None]
    across = outlines.across(ranges) + np.eye(3) * (_TILT_ERROR * ranges[:, None, None]) ** 2
    covariances = slide @ across @ slide.transpose(0, 2, 1)
    widths = extents[rows, 1 - sides % 2]  # A pallet is low, but as deep as it is wide.
    covariances += outer(away * HIDDEN_DEPTH * widths[:, None])
    covariances += outer(up * EDGE_ERROR * extents[:, 2:])
    return dataclasses.replace(found, positions=positions, extents=extents, covariances=covariances)


def _lowest_of_masks(
    masks: Masks, outlines: Outlines, rays: np.ndarray, up: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the feet's rays raised or lowered to the masks, and which feet the border cuts off.

    Where an object leans in the image, its box's lowest side runs through empty ground.
    """
    shares, is_real = outline_shares(masks)
    outline = outlines.camera.rays(outlines.pixels(shares))
    level = outlines.middle - np.outer(outlines.middle @ up, up)
    is_beside = np.linalg.norm(level, axis=1) > _PLUMB
    away = level / np.maximum(np.linalg.norm(level, axis=1, keepdims=True), _PLUMB)
    descents = -(outline @ up)
    is_below = is_real & (descents > _TILT_ERROR)
    # How far away each place would be on the ground, for a camera at a height of 1.
    reaches = (outline @ away[:, :, None])[:, :, 0] / np.maximum(descents, _TILT_ERROR)
    rows, nearest = np.arange(len(rays)), np.where(is_below, reaches, np.inf).argmin(axis=1)
    own, foot = reaches[rows, nearest, None] * away - up, shares[rows, nearest]
    own /= np.linalg.norm(own, axis=1, keepdims=True)
    is_used = is_below.any(axis=1) & is_beside
    is_cut = (outlines.is_cut & (np.hstack([foot, 1 - foot]) < _NEAR_SIDE)).any(axis=1)
    return np.where(is_used[:, None], own, rays), is_used & is_cut


def _below(middle: np.ndarray, edge: np.ndarray, along: np.ndarray, up: np.ndarray) -> np.ndarray:
    """Return the rays on the boxes' lowest sides that lie plumb below their middles.

    Upright things lean in the image of a tilted or a wide lens, so that is not the side's middle.
    `along` leads from the side's middle, `edge`, to its end.
    """
    normal = np.cross(middle, up)
    slope, offset = (along * normal).sum(axis=1), (edge * normal).sum(axis=1)
    shares = np.clip(-offset * slope / (slope**2 + 1e-18), -1, 1)
    rays = edge + shares[:, None] * along
    return rays / np.linalg.norm(rays, axis=1, keepdims=True)
