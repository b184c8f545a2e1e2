"""Geometry of axis-aligned boxes."""

from __future__ import annotations

import numpy as np


def xyxy_from_centres(centres: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """(N, 2) centres and (N, 2) sizes to (N, 4) corners."""
    half = sizes / 2
    return np.concatenate([centres - half, centres + half], axis=1)


def areas(xyxy: np.ndarray) -> np.ndarray:
    sizes = np.maximum(xyxy[..., 2:] - xyxy[..., :2], 0)
    return sizes[..., 0] * sizes[..., 1]


def iou_matrix(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """(N, 4) and (M, 4) corners to (N, M) intersections over unions; 0 where both are empty."""
    low = np.maximum(first[:, None, :2], second[None, :, :2])
    high = np.minimum(first[:, None, 2:], second[None, :, 2:])
    overlap = areas(np.concatenate([low, high], axis=2))
    union = areas(first)[:, None] + areas(second)[None, :] - overlap
    return overlap / np.maximum(union, 1e-12)
