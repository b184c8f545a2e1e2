"""How boxes, and the background behind them, move in a flow field."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from trt_detector.core.flow_field import FlowField

_SIDE = 5  # samples along each side of a box
_REACH = (0.15, 0.25)  # of its width and height from the centre: the rim is mostly background
_SPOTS = np.indices((_SIDE, _SIDE)).reshape(2, -1) / (_SIDE - 1) * 2 - 1
_SPOTS = _SPOTS * np.array(_REACH)[:, None]
_BACKGROUND_SPOTS = (np.indices((12, 9)).reshape(2, -1).T + 0.5) / (12, 9)
_NOISE = 0.5  # pixels by which the vectors of one surface differ, at the least
_MOST_GROWTH = 0.1  # in a frame
_SPEED_SPREAD = 0.3  # of an object's own speed: how much its parts may differ
_EXPECTED_BONUS = 2.0


@dataclass(frozen=True, eq=False)
class Background:
    """The affine motion of most of the picture: a point moves by (x, y, 1) @ `matrix`."""

    matrix: np.ndarray  # (3, 2)

    @classmethod
    def of(cls, field: FlowField | None) -> Background:
        if field is None:
            return cls(np.zeros((3, 2)))
        x, y = (_BACKGROUND_SPOTS * field.size_wh).T
        vectors = _sample(field, x, y).T
        terms = np.stack([x, y, np.ones_like(x)], axis=1)
        errors = vectors - _median(vectors.T)
        for _ in range(3):
            squares = (errors**2).sum(axis=1)
            weighted = terms.T * (squares <= 2 * _median(squares) + 0.01)
            matrix = np.linalg.solve(weighted @ terms + 1e-6 * np.eye(3), weighted @ vectors)
            errors = vectors - terms @ matrix
        return cls(matrix)

    def shifts(self, xyxy: np.ndarray) -> np.ndarray:
        return centres(xyxy) @ self.matrix[:2] + self.matrix[2]

    @property
    def growth(self) -> float:
        return float(np.clip(np.trace(self.matrix[:2]) / 2, -_MOST_GROWTH, _MOST_GROWTH))


def centres(xyxy: np.ndarray) -> np.ndarray:
    return (xyxy[:, :2] + xyxy[:, 2:]) / 2


def moved(xyxy: np.ndarray, shifts: np.ndarray, growth: np.ndarray | float) -> np.ndarray:
    """Shift boxes by (N, 2), and scale them about their centres by 1 + `growth`."""
    wider = (xyxy[:, 2:] - xyxy[:, :2]) * (np.reshape(growth, (-1, 1)) / 2)
    return xyxy + np.concatenate([shifts - wider, shifts + wider], axis=1)


def follow(
    field: FlowField, background: Background, xyxy: np.ndarray, expected: np.ndarray
) -> np.ndarray:
    """Return the boxes in the next frame. `expected` holds their (N, 2) likely shifts, or NaN.

    A box also holds background, limbs, and whatever passes in front. Of these motions it takes
    the commonest, with a bias towards the expected one.
    """
    limits = np.tile(field.size_wh, 2)
    seen = np.minimum(np.maximum(xyxy, 0), limits)
    middle = centres(seen)
    offsets = (seen[:, 2:] - seen[:, :2]).T[:, :, None] * _SPOTS[:, None, :]  # (2, N, spots)
    vectors = _sample(field, *(middle.T[:, :, None] + offsets))

    behind = background.shifts(seen).T
    shifts = _median(vectors)
    expected = np.where(np.isnan(expected.T), shifts, expected.T)
    tolerance = _NOISE**2 + _SPEED_SPREAD**2 * _squares(expected - behind)[:, None]
    prior = 1 + _EXPECTED_BONUS * _closeness(vectors - expected[:, :, None], tolerance)
    # Flow bleeds from the background into an object, so the vectors least like it count most.
    apart = _NOISE**2 + _squares(vectors - behind[:, :, None])
    prior *= np.minimum(apart, 2 * _median(apart)[:, None])
    for _ in range(3):
        weights = prior * _closeness(vectors - shifts[:, :, None], tolerance)
        shifts = _weighted_mean(vectors, weights)

    growth = _growth(offsets, vectors - shifts[:, :, None], weights, background.growth)
    return moved(xyxy, shifts.T, growth)


def _growth(
    offsets: np.ndarray, errors: np.ndarray, weights: np.ndarray, otherwise: float
) -> np.ndarray:
    """Believe only the stretch that both axes show. A stride or an occluder stretches one."""
    offsets = offsets - _weighted_mean(offsets, weights)[:, :, None]
    spread = _weighted_mean(offsets**2, weights)
    slopes = (_weighted_mean(offsets * errors, weights) + otherwise) / (spread + 1)
    growth = np.minimum(np.maximum(otherwise, slopes.min(axis=0)), slopes.max(axis=0))
    return np.clip(growth, -_MOST_GROWTH, _MOST_GROWTH)


def _sample(field: FlowField, x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Return (2, *x.shape): the vectors of the cells that hold these points. Unknown is still."""
    rows, columns = field.vectors.shape[:2]
    column = np.minimum((x / field.step).astype(np.intp), columns - 1)
    row = np.minimum((y / field.step).astype(np.intp), rows - 1)
    vectors = field.vectors.reshape(-1, 2).take(row * columns + column, axis=0)
    vectors = np.ascontiguousarray(np.moveaxis(vectors, -1, 0), np.float64)
    return np.where(np.abs(vectors) < 1e6, vectors, 0)


def _median(values: np.ndarray) -> np.ndarray:
    return np.sort(values, axis=-1)[..., values.shape[-1] // 2]


def _squares(vectors: np.ndarray) -> np.ndarray:
    return vectors[0] ** 2 + vectors[1] ** 2


def _closeness(errors: np.ndarray, tolerance: np.ndarray | float) -> np.ndarray:
    return (tolerance / (tolerance + _squares(errors))) ** 2


def _weighted_mean(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    return np.einsum("ans,ns->an", values, weights) / weights.sum(axis=1)
