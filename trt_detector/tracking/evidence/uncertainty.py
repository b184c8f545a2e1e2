"""How far a track may be from its object: a Kalman filter for each track's place and velocity.

Lengths count in the object's own size, so the same constants serve near and far objects at any
resolution. Both axes share one covariance. Errors follow Student's t, since a detector's worst
boxes are far worse than a bell curve allows.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from trt_detector.tracking.motion import area, centres, moved, sizes

# Standard deviations. Those that grow are given after one second.
_JITTER = 0.07  # of a detection's centre
_WIDTH_JITTER, _HEIGHT_JITTER = 0.16, 0.1  # between two detections of one object
_DRIFT = 0.1  # of a box that the flow carries, and of its size
_ACCELERATION = 0.2  # the change of velocity
_UNKNOWN_SPEED, _FLOW_SPEED = 3.0, 0.4  # of a new track, before and after the flow has shown it
_REACH = 4  # standard deviations, beyond half an object, within which a box is considered
_TAILS = 4  # degrees of freedom
_FLOW_MEMORY = 0.5  # seconds in hiding, in which the flow loses an object to what hides it
_SAME_SPOT, _BLINK = 0.25, 0.3  # of its size; seconds in which nobody takes another's place
_SMALLEST_SIZE = 2.0  # pixels
_PLACE_KEPT, _SIZE_KEPT = 0.55, 0.8  # of a track's box, where its detection agrees
_DISAGREEMENT = 0.8  # between all four sides, at which a detection replaces most of the box

NEW_COVARIANCE = (_JITTER**2, 0.0, _UNKNOWN_SPEED**2)
FLOW_SPEED_VARIANCE = _FLOW_SPEED**2


class Guesses(NamedTuple):
    """Where the tracks are expected at a result's stamp."""

    xyxy: np.ndarray  # (2, N, 4): a `Moment`'s `followed` boxes, and its `coasted` ones
    covariance: np.ndarray  # (N, 3) of the coasted box: place, place with velocity, velocity
    seconds: np.ndarray  # since the last detection
    hidden_seconds: np.ndarray  # from the last detection to the last result

    def regions(self) -> np.ndarray:
        """Return where the centre of each track's box may be, as (N, 4) corners."""
        points = centres(self.xyxy).view(np.float64).reshape(2, -1, 2)
        spread = 0.5 + _REACH * np.sqrt(self.covariance[:, 0] + _JITTER**2)
        reach = (spread * _unit(sizes(self.xyxy[1])))[:, None]
        return np.concatenate([np.minimum(*points) - reach, np.maximum(*points) + reach], axis=1)

    def vanished_at(self, rows: np.ndarray, velocities: np.ndarray, xyxy: np.ndarray) -> np.ndarray:
        """Tell for each of these tracks whether it stood still, or left from the box beside it."""
        coasted, way = self.xyxy[1, rows], (velocities * self.seconds)[rows]
        apart = np.minimum(abs(way), abs(centres(xyxy) - centres(coasted) + way))
        is_near = apart < _SAME_SPOT * _unit(sizes(coasted))
        return is_near & (self.hidden_seconds[rows] > _BLINK)

    def log_density(self, rows: np.ndarray, xyxy: np.ndarray) -> np.ndarray:
        """Return how likely each of these tracks is to get the box beside it, by either guess."""
        seconds, hidden = self.seconds[rows], self.hidden_seconds[rows]
        guesses = self.xyxy.take(rows, axis=1)
        size, expected = sizes(xyxy), sizes(guesses)
        drift = _DRIFT**2 * seconds
        variance = np.array([_JITTER**2 + drift, self.covariance[rows, 0]]) + _JITTER**2
        trust = 0.5 * np.exp(-hidden / _FLOW_MEMORY)

        # A box that is cut short on one side has not moved.
        shift, cut = centres(xyxy) - centres(guesses), 0.5 * (size - expected)
        across = np.maximum(abs(shift.real) - abs(cut.real), 0)
        down = np.maximum(abs(shift.imag) - abs(cut.imag), 0)
        unit = 0.5 * (_unit(size) + _unit(expected))
        place = _spread((across**2 + down**2) / unit**2, variance)
        shape = _spread(np.log(size.real / expected.real) ** 2, _WIDTH_JITTER**2 + drift)
        shape *= _spread(np.log(size.imag / expected.imag) ** 2, _HEIGHT_JITTER**2 + drift)
        density = place ** -(_TAILS / 2 + 1) * shape ** -(_TAILS / 2 + 0.5) / variance
        return np.log(trust * density[0] + (1 - trust) * density[1] + 1e-300)


def grown(covariance: np.ndarray, seconds: np.ndarray) -> np.ndarray:
    """Return the covariances after so long without a detection."""
    (place, both, speed), noise = covariance.T, _ACCELERATION**2 * seconds
    place = place + seconds * (2 * both + seconds * (speed + noise / 3))
    return np.array([place, both + seconds * (speed + noise / 2), speed + noise]).T


def corrected(covariance: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the covariances after a detection, and its gains for the place and the velocity."""
    gains = covariance[:, :2] / (covariance[:, :1] + _JITTER**2)
    return covariance - gains.take((0, 0, 1), 1) * covariance.take((0, 1, 1), 1), gains


def blended(followed: np.ndarray, detected: np.ndarray, gain: np.ndarray) -> np.ndarray:
    """Damp the detector's jitter with the flow's boxes, unless those have lost their objects."""
    apart = followed - detected
    disagreement = (apart**2).sum(axis=1) / (_DISAGREEMENT * _unit(sizes(detected))) ** 2
    kept = np.exp(-disagreement) * np.minimum((1 - gain) / _PLACE_KEPT, 1)
    return moved(detected, _PLACE_KEPT * kept * centres(apart), _SIZE_KEPT * kept * sizes(apart))


def _unit(size: np.ndarray) -> np.ndarray:
    return np.sqrt(area(size)) + _SMALLEST_SIZE


def _spread(squared_error: np.ndarray, variance: np.ndarray) -> np.ndarray:
    return 1 + squared_error / (_TAILS * variance)
