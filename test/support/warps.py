"""Seeded pairs of frames with known flow: (previous, current, truth)."""

import cv2
import numpy as np


def texture(width, height, seed=0):
    """A BGR picture with detail at every scale."""
    random = np.random.default_rng(seed)
    total = np.zeros((height, width, 3), np.float32)
    for grain in (3, 6, 12, 24, 48):
        noise = random.normal(size=(height // grain + 2, width // grain + 2, 3)).astype(np.float32)
        total += cv2.resize(noise, (width, height), interpolation=cv2.INTER_CUBIC)
    return np.clip(128 + 25 * total, 0, 255).astype(np.uint8)


def motion(size_wh, shift=(0, 0), degrees=0.0, zoom=1.0):
    """A 2x3 matrix that turns and zooms about the centre, and then shifts."""
    matrix = cv2.getRotationMatrix2D((size_wh[0] / 2, size_wh[1] / 2), degrees, zoom)
    matrix[:, 2] += shift
    return matrix


def _moved(picture, matrix):
    size_wh = picture.shape[1::-1]
    flags, border = cv2.INTER_CUBIC, cv2.BORDER_REFLECT
    return cv2.warpAffine(picture, matrix, size_wh, flags=flags, borderMode=border)


def warped(picture, matrix):
    y, x = np.indices(picture.shape[:2])
    truth = np.dstack([x, y, np.ones_like(x)]) @ matrix.T - np.dstack([x, y])
    return picture, _moved(picture, matrix), truth.astype(np.float32)


def moving_layers(pictures, seed, speed):
    """Ellipses cut from `pictures[1:]` move over `pictures[0]`, with noise and a new exposure."""
    random = np.random.default_rng(seed)
    size_wh = pictures[0].shape[1::-1]

    def random_motion(pace):
        shift, (turn, zoom) = random.uniform(-pace, pace, 2), random.uniform(-pace, pace, 2)
        return motion(size_wh, shift, turn / 8, 1 + zoom / 400)

    previous, current, truth = warped(pictures[0].copy(), random_motion(speed / 2))
    for picture in pictures[1:]:
        matrix, mask = random_motion(speed), np.zeros(previous.shape[:2], np.uint8)
        centre = tuple(int(side * random.uniform(0.2, 0.8)) for side in size_wh)
        axes = tuple(int(side * random.uniform(0.06, 0.2)) for side in size_wh)
        cv2.ellipse(mask, centre, axes, random.uniform(0, 180), 0, 360, 255, -1)
        before, after, flow = warped(cv2.resize(picture, size_wh), matrix)
        was, now = mask > 127, cv2.warpAffine(mask, matrix, size_wh) > 127
        previous[was], current[now], truth[was] = before[was], after[now], flow[was]

    def exposed(picture, gain):
        return np.clip(gain * picture + random.normal(0, 2, picture.shape), 0, 255).astype(np.uint8)

    return exposed(previous, 1.0), exposed(current, random.uniform(0.95, 1.05)), truth
