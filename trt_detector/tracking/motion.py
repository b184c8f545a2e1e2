"""How boxes, and the background behind them, move in a flow field.

The time goes into NumPy's calls rather than its arithmetic. Points and vectors are therefore
complex numbers, x + iy, and the boxes, (N, 4) float64, are read in place as pairs of them.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from trt_detector.core.flow_field import LEAST_CONFIDENCE, FlowField
from trt_detector.core.geometry.pixel_geometry import clip_boxes

# The samples of a box, in widths and heights from its centre. Its rim is mostly background.
_ACROSS, _DOWN = np.mgrid[-0.15:0.15:3j, -0.25:0.25:3j].reshape(2, -1, 1).astype(np.float32)
_LEAST_BACKGROUND = 0.2  # of the probes. Less with known flow may be one object on a plain floor.
_FEWEST_PROBES = 8
_NOISE = 0.5  # pixels by which the vectors of one surface differ, at the least
_SPEED_SPREAD = 0.3  # of an object's own speed: how much its parts may differ
_SIZE_SPREAD = 0.01  # of its size: how much they may differ as it comes nearer
_EXPECTED_BONUS = 2.0
_MOST_GROWTH = 0.1  # in a frame
_EDGE = 0.015  # of the frame: a detector ends the box of a cut object this near to the edge


class Probes(NamedTuple):
    """Where the background's motion is read, as shares of the picture's width and height."""

    x: np.ndarray
    y: np.ndarray


_EVERYWHERE = Probes(*np.mgrid[0.04:0.96:12j, 0.05:0.95:9j].reshape(2, -1))


def probes_in(is_watched: np.ndarray) -> Probes:
    """Spread the usual number of probes over the true cells of a grid, however few those are."""
    (rows, columns), count = is_watched.shape, len(_EVERYWHERE.x)
    every = max(int(np.sqrt(is_watched.sum() / count)), 1)
    y, x = np.nonzero(is_watched[every // 2 :: every, every // 2 :: every])
    first = every // 2 + 0.5
    return Probes((first + every * x) / columns, (first + every * y) / rows)


class Background(NamedTuple):
    """The zoom, turn and shift of most of the picture: a point z moves by `twist` * z + `shift`."""

    twist: complex = 0j
    shift: complex = 0j

    @classmethod
    def of(cls, field: FlowField, probes: Probes | None = None) -> Background:
        x, y = map(np.multiply, probes or _EVERYWHERE, field.size_wh)
        vectors, is_known = sample(field, x, y)
        points, vectors = (x + 1j * y)[is_known], vectors[is_known]
        if len(points) < max(_LEAST_BACKGROUND * len(x), _FEWEST_PROBES):
            return cls()
        twist, shift = 0j, complex(_median(vectors.real), _median(vectors.imag))
        vectors = vectors.astype(np.complex128)
        for _ in range(2):
            errors = abs(vectors - twist * points - shift)
            fits = errors <= 1.5 * _median(errors)
            z, moves = points[fits], vectors[fits]
            middle = complex(z.sum()) / len(z)
            z -= middle
            twist = complex(np.vdot(z, moves) / np.vdot(z, z))
            shift = complex(moves.sum()) / len(z) - twist * middle
        return cls(twist, shift)

    def at(self, points: np.ndarray) -> np.ndarray:
        return self.twist * points + self.shift

    @property
    def growth(self) -> float:
        return max(-_MOST_GROWTH, min(self.twist.real, _MOST_GROWTH))


def centres(xyxy: np.ndarray) -> np.ndarray:
    corners = xyxy.view(np.complex128)
    return (corners[..., 0] + corners[..., 1]) * 0.5


def sizes(xyxy: np.ndarray) -> np.ndarray:
    corners = xyxy.view(np.complex128)
    return corners[..., 1] - corners[..., 0]


def area(size: np.ndarray) -> np.ndarray:
    return size.real * size.imag


def moved(xyxy: np.ndarray, shifts: np.ndarray | float, wider: np.ndarray | float) -> np.ndarray:
    """Shift boxes, and add `wider` to their sizes."""
    moves, half = np.empty((len(xyxy), 2), np.complex128), wider * 0.5
    moves[:, 0], moves[:, 1] = shifts - half, shifts + half
    return xyxy + moves.view(np.float64)


def cut_sides(xyxy: np.ndarray, view: np.ndarray) -> np.ndarray:
    """Return (N, 4): which sides lie on the edge of the view, which is a box too."""
    return abs(xyxy - view) < _EDGE * min(view[2:] - view[:2])


def shift_of(moves: np.ndarray, is_cut: np.ndarray) -> np.ndarray:
    """Return how far objects moved, given (N, 4) moves of their sides. A cut side tells nothing."""
    if is_cut.any():
        moves = np.where(is_cut, moves[:, [2, 3, 0, 1]], moves).copy()
    return centres(moves)


def held_at_edges(
    xyxy: np.ndarray, detected: np.ndarray, is_cut: np.ndarray, view: np.ndarray
) -> np.ndarray:
    """Keep the cut sides on the edge while more of an object comes in, up to twice its size."""
    low, high, longest = xyxy[:, :2], xyxy[:, 2:], 2 * (detected[:, 2:] - detected[:, :2])
    lowest, highest = np.maximum(high - longest, view[:2]), np.minimum(low + longest, view[2:])
    return np.where(is_cut, np.hstack([np.minimum(low, lowest), np.maximum(high, highest)]), xyxy)


def follow(
    field: FlowField, background: Background, xyxy: np.ndarray, expected: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the boxes in the next frame, and for which of them the flow had evidence.

    A box also holds background, limbs, and whatever passes in front. Of these motions it takes
    the commonest, with a bias towards its `expected` own motion. Without evidence it takes that.
    """
    seen = clip_boxes(xyxy, field.size_wh)
    middle, size = centres(seen).astype(np.complex64), sizes(seen).astype(np.complex64)
    across, down = _ACROSS * size.real, _DOWN * size.imag  # (samples, N)
    behind = background.at(middle)
    vectors, is_known = sample(field, middle.real + across, middle.imag + down)
    expected = expected.astype(np.complex64)
    own = np.where(is_known, vectors - behind, expected)

    # Flow bleeds from the background into an object, so the vectors least like it count most.
    speeds = _NOISE**2 + abs(own) ** 2
    usual = _median(speeds)
    tolerance = _NOISE**2 + _SPEED_SPREAD**2 * usual + abs(_SIZE_SPREAD * size) ** 2
    prior = np.minimum(speeds, 2 * usual)
    prior *= 1 + _EXPECTED_BONUS * closeness(own - expected, tolerance)
    has_evidence = np.logical_or.reduce(is_known)
    prior *= is_known | ~has_evidence

    weights = prior * closeness(own - (_median(own.real) + 1j * _median(own.imag)), tolerance)
    weights /= weights.sum(axis=0)
    shifts = (own * weights).sum(axis=0)

    # Believe only the stretch that both axes show. A stride or an occluder stretches one.
    errors, otherwise = (own - shifts) * weights, background.growth
    wider = _stretch(across, errors.real, weights, otherwise)
    taller = _stretch(down, errors.imag, weights, otherwise)
    growth = np.minimum(np.maximum(wider, taller), np.maximum(np.minimum(wider, taller), otherwise))
    growth = np.minimum(np.maximum(growth, -_MOST_GROWTH), _MOST_GROWTH)
    return moved(xyxy, shifts + behind, growth * sizes(xyxy)), has_evidence


def _stretch(
    offsets: np.ndarray, weighted_errors: np.ndarray, weights: np.ndarray, otherwise: float
) -> np.ndarray:
    """Return the slope of the flow along one axis. In a tiny box it tends to `otherwise`."""
    spread = (offsets * offsets * weights).sum(axis=0)
    return ((offsets * weighted_errors).sum(axis=0) + otherwise) / (spread + 1)


def sample(field: FlowField, x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the vectors of the cells that hold these points, and which of them are known.

    An unknown one may be NaN.
    """
    rows, columns = field.vectors.shape[:2]
    column = np.minimum((x / field.step).astype(np.intp), columns - 1)
    row = np.minimum((y / field.step).astype(np.intp), rows - 1)
    cells = row * columns + column
    vectors = field.vectors.view(np.complex64).take(cells)
    is_known = abs(vectors) < 1e6
    if field.confidence is not None:
        is_known &= field.confidence.take(cells) >= LEAST_CONFIDENCE
    return vectors, is_known


def _median(values: np.ndarray) -> np.ndarray:
    return np.sort(values, axis=0)[len(values) // 2]  # `np.median` takes several times as long.


def closeness(errors: np.ndarray, tolerance: np.ndarray) -> np.ndarray:
    return (tolerance / (tolerance + abs(errors) ** 2)) ** 2
