import cv2
import numpy as np
import pytest

from support.data import data_path
from support.flow_estimators import open_estimator
from support.warps import motion, moving_layers, texture, warped
from trt_detector.evaluation.flow import find_pairs, score_field, score_flow
from trt_detector.flow.settings import PRESETS

MIDDLEBURY = ("Dimetrodon", "Grove2", "RubberWhale", "Urban2", "Venus")


def mean_error(flow, scenes):
    return np.mean(
        [
            score_field("scene", flow.compute(previous, current).dense(), truth).end_point_error
            for previous, current, truth in scenes
        ]
    )


# The limits are the errors of OpenCV's DIS, fast and medium.
@pytest.mark.parametrize(
    ("preset", "names", "limit"),
    [("fast", MIDDLEBURY, 0.54), ("accurate", MIDDLEBURY, 0.35), ("accurate", ["KITTI"], 23.7)],
)
def test_the_error_on_public_ground_truth(gpu, preset, names, limit):
    pairs = [pair for name in names for pair in find_pairs(data_path(f"flow/{name}"))]
    with open_estimator(gpu, preset) as flow:
        assert score_flow(flow, pairs).end_point_error <= limit


@pytest.mark.parametrize("preset", PRESETS)
def test_moving_photos_come_out_better_than_with_dis(gpu, preset):
    paths = sorted(data_path("coco/images").glob("*.jpg"))[-12:]
    photos = [cv2.resize(cv2.imread(str(path)), (401, 303)) for path in paths]
    scenes = [moving_layers(photos[seed::4], seed, speed=4 + 4 * seed) for seed in range(4)]
    with open_estimator(gpu, preset) as flow, open_estimator(None, preset) as dis:
        assert mean_error(flow, scenes) < mean_error(dis, scenes)


def test_a_tenth_of_the_frame_is_within_reach(gpu):
    previous, current, truth = warped(texture(400, 300), motion((400, 300), (40, -30)))
    truth[:30] = truth[:, -40:] = np.nan  # These pixels leave the frame.
    with open_estimator(gpu) as flow:
        assert mean_error(flow, [(previous, current, truth)]) < 0.25


def test_a_change_of_exposure_is_not_motion(gpu):
    picture = texture(200, 150)
    brighter = cv2.convertScaleAbs(picture, alpha=0.9, beta=30)
    with open_estimator(gpu) as flow:
        assert mean_error(flow, [(picture, brighter, np.zeros((150, 200, 2)))]) < 0.15
