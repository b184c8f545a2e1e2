"""Masks, keypoints and oriented boxes, on fields whose motion is known exactly."""

import dataclasses

import numpy as np
import pytest

from trt_detector import Detections, FlowField, Tracker
from trt_detector.core.errors import UsageError
from trt_detector.core.geometry.boxes import upright_bounds
from trt_detector.core.masks import Masks

pytestmark = pytest.mark.filterwarnings("error")
SIZE_WH = (320, 240)
PIXELS = np.arange(320) + 0.5 + 1j * (np.arange(240)[:, None] + 0.5)
BOX = np.array([100, 60, 160, 180], np.float32)
JOINTS = np.array([110 + 70j, 110 + 120j, 150 + 170j])


def field(move):
    """`move` takes complex places to those of the next frame."""
    vectors = (move(PIXELS) - PIXELS).astype(np.complex64)
    return FlowField(vectors.view(np.float32).reshape(240, 320, 2), 1, SIZE_WH)


def letter(z):
    """An L that fills BOX."""
    in_box = (abs(z.real - 130) < 30) & (abs(z.imag - 120) < 60)
    return in_box & ((z.real < 140) | (z.imag > 150))


def figure(shift=0, **fields):
    points = JOINTS + shift
    shapes = {
        "masks": Masks.from_pixels(letter(PIXELS - shift)[None]),
        "keypoints": np.dstack([points.real, points.imag, [0.9, 0.8, 0.7]]),
    }
    xyxy = BOX + np.tile([np.real(shift), np.imag(shift)], 2)
    return Detections(xyxy[None], np.ones(1), np.zeros(1, int), **{**shapes, **fields})


def iou(first, second):
    return (first & second).sum() / (first | second).sum()


def joints(tracks, row=0):
    return tracks.keypoints[row, :, 0] + 1j * tracks.keypoints[row, :, 1]


def carried(found, move, frames=4, late=0, stamp=0):
    tracker = Tracker()
    for frame in range(frames + 1):
        tracker.advance(field(move), frame)
        if frame == late:
            tracker.correct(found, stamp)
    return tracker.tracks()


@pytest.mark.parametrize(("late", "stamp"), [(0, 0), (1, 0), (2, 0), (2, 0.5), (0, 0.5)])
def test_shapes_go_to_the_newest_frame_however_late_their_result(late, stamp):
    step = 8 - 4j
    tracks = carried(figure(stamp * step), lambda z: z + step, 2, late, stamp)
    np.testing.assert_array_equal(tracks.masks[0], letter(PIXELS - 2 * step))
    np.testing.assert_allclose(joints(tracks), JOINTS + 2 * step, atol=0.01)
    np.testing.assert_allclose(tracks.keypoints[0, :, 2], [0.9, 0.8, 0.7])


def test_a_keypoint_without_flow_moves_with_its_object():
    tracks = carried(figure(), lambda z: np.where(z.imag < 80, np.nan, z + 4), 2)
    np.testing.assert_allclose(joints(tracks), JOINTS + 8, atol=0.01)


def test_shapes_come_after_a_time_with_no_tracks():
    tracker = Tracker()
    for frame, count in enumerate([0, 0, 1]):
        tracker.advance(field(lambda z: z), frame)
        tracks = tracker.correct(figure()[:count], frame)
    np.testing.assert_array_equal(tracks.masks, [letter(PIXELS)])


def test_a_frames_own_shapes_are_not_smoothed_with_its_box():
    tracker = Tracker()
    for frame, shift in enumerate([0, 0, 0, 4]):
        tracker.advance(field(lambda z: z), frame / 10)
        tracks = tracker.correct(figure(shift), frame / 10)
    assert tracks.xyxy[0, 0] < 103
    np.testing.assert_array_equal(tracks.masks[0], letter(PIXELS - 4))
    np.testing.assert_allclose(joints(tracks), JOINTS + 4)


def test_a_limb_swings_while_the_body_stays():
    def swing(z, pixels=3):
        return z + pixels * ((z.imag - 130) / 50).clip(0, 1)

    tracks = carried(figure(), swing, frames=2)
    assert iou(tracks.masks[0], letter(swing(PIXELS, -6))) > 0.975
    assert iou(letter(PIXELS), letter(swing(PIXELS, -6))) < 0.95
    np.testing.assert_allclose(joints(tracks), swing(JOINTS, 6), atol=1.2)


@pytest.mark.parametrize("seed", range(6))
def test_shapes_turn_and_grow_with_their_object(seed):
    random, middle = np.random.default_rng(seed), 130 + 120j
    change = np.exp(random.uniform(-0.02, 0.02) + 0.05j * random.choice([-1, 1]))

    def move(z):  # The background stands still.
        return np.where(abs(z - middle) < 90, middle + (z - middle) * change, z)

    tracker, xywhr = Tracker(), np.array([[130, 120, 100, 40, random.uniform(-1.5, 1.5)]])
    tracker.advance(None, 0)
    tracker.correct(figure(xywhr=xywhr), 0)
    for frame in range(10):
        tracks = tracker.advance(field(move), (frame + 1) / 10)
    change **= 10
    assert iou(tracks.masks[0], letter(middle + (PIXELS - middle) / change)) > 0.85
    np.testing.assert_allclose(tracks.xywhr[0, 4], xywhr[0, 4] + np.angle(change), atol=0.05)
    np.testing.assert_allclose(tracks.xywhr[0, 2:4], xywhr[0, 2:4] * abs(change), rtol=0.04)
    np.testing.assert_allclose(tracks.xyxy, upright_bounds(tracks.xywhr))


def test_long_objects_side_by_side_are_two_though_their_bounds_agree():
    xywhr = np.array([[150, 110, 200, 6, np.pi / 4], [155, 105, 200, 6, np.pi / 4]])
    found = Detections(upright_bounds(xywhr), np.ones(2), np.zeros(2), xywhr=xywhr)
    np.testing.assert_allclose(carried(found, lambda z: z, 1).xywhr, xywhr, atol=1e-3)


def test_long_objects_that_cross_keep_their_ids():
    random, tracker = np.random.default_rng(0), Tracker()
    crossed = np.array([[150, 110, 120, 10, np.pi / 4], [150, 110, 120, 10, -np.pi / 4]])
    for frame in range(30):
        xywhr = crossed + random.normal(0, [1, 1, 1, 0.3, 0.01], (2, 5))
        found = Detections(upright_bounds(xywhr), np.ones(2), np.zeros(2), xywhr=xywhr)
        tracker.advance(None, frame / 10)
        tracks = tracker.correct(found[:: -1 if frame % 2 else 1], frame / 10)
        assert tracks.ids.tolist() == [1, 2]
        np.testing.assert_allclose(tracks.xywhr[:, 4], crossed[:, 4], atol=0.1)


def test_a_long_object_that_turns_crosswise_between_results_keeps_its_id():
    tracker = Tracker()
    for frame, angle in enumerate([1, 1, 1, -1, -1]):
        xywhr = np.array([[150, 110, 120, 10, angle * np.pi / 4]])
        tracker.advance(None, frame / 10)
        found = Detections(upright_bounds(xywhr), np.ones(1), np.zeros(1), xywhr=xywhr)
        assert tracker.correct(found, frame / 10).ids.tolist() == [1]


def test_a_mask_leaves_the_frame_unsqueezed_and_keypoints_lose_their_score_there():
    tracks = carried(figure(-100), lambda z: z - 10, frames=2)
    np.testing.assert_array_equal(tracks.masks[0], letter(PIXELS + 120))
    expected = [[0, 70, 0], [0, 120, 0], [30, 170, 0.7]]
    np.testing.assert_allclose(tracks.keypoints[0], expected, atol=0.01)


def test_each_track_keeps_its_own_shapes_as_results_and_their_fields_come_and_go():
    tracker, plain = Tracker(track_shown_misses=9), {"masks": None, "keypoints": None}

    def show(*parts):
        stamp = max(tracker.corrected_at, 0) + 0.1
        tracker.advance(field(lambda z: z), stamp)
        return tracker.correct(Detections.join(parts), stamp)

    assert show(figure()[:0]).masks.shape == (0, 240, 320)
    assert show(figure(**plain)).masks is None
    tracks = show(figure(100))
    assert [each.any() for each in tracks.masks] == [False, True]
    assert tracks.keypoints[:, :, 2].any(axis=1).tolist() == [False, True]
    for tracks in show(figure(100), figure()), show(figure()), show():
        np.testing.assert_array_equal(tracks.masks, [letter(PIXELS), letter(PIXELS - 100)])
        np.testing.assert_allclose(joints(tracks, 1), JOINTS + 100)
    assert show(figure(keypoints=np.ones((1, 5, 3)))).keypoints.shape == (2, 5, 3)
    assert show(figure(**plain)).keypoints is None


@pytest.mark.parametrize("seed", range(4))
def test_wild_flow_and_odd_shapes_give_sound_tracks(seed):
    random, tracker = np.random.default_rng(seed), Tracker(rotation=90 * seed)
    empty = Masks.from_pixels(np.zeros((1, 240, 320), bool))
    odd = figure(90, masks=empty, keypoints=np.full((1, 3, 3), np.nan))
    for frame in range(25):
        noise = random.normal(0, random.choice([1, 30]), (60, 80, 2)).astype(np.float32)
        tracker.advance(FlowField(noise, 4, SIZE_WH) if frame % 5 else None, frame / 10)
        found = Detections.join([figure(), odd, figure(-120)])
        found = dataclasses.replace(found, xywhr=random.choice([0.0, 50], (3, 5)))
        tracks = tracker.correct(found[random.random(3) < 0.7], (frame - random.integers(4)) / 10)
        assert {len(each) for each in tracks.columns().values()} == {len(tracks)}
        if len(tracks):
            assert all(np.isfinite(x).all() for x in (tracks.keypoints, tracks.xywhr))
            assert np.asarray(tracks.masks).shape[1:] == (240, 320)


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"masks": np.zeros((2, 240, 320), bool)}, "2 masks for 1 boxes"),
        ({"keypoints": np.zeros((1, 17, 2))}, r"Give \(1, K, 3\)"),
        ({"xywhr": np.zeros((2, 5))}, r"Give \(1, 5\)"),
    ],
)
def test_a_wrong_shape_is_explained(fields, words):
    with pytest.raises(UsageError, match=words):
        Tracker().correct(figure(**fields), 0)


def test_shapes_outlast_two_results_that_lost_theirs_but_no_new_track_gets_an_empty_one():
    tracker, plain = Tracker(), {"masks": None, "keypoints": None}

    def show(frame, *shifts, **fields):
        tracker.advance(field(lambda z: z + 5), frame)
        found = Detections.join([figure(5 * frame + shift, **fields) for shift in shifts])
        return tracker.correct(found, frame)

    show(0, 0)
    for frame in 1, 2:
        tracks = show(frame, 0, **plain)
        assert iou(tracks.masks[0], letter(PIXELS - 5 * frame)) > 0.98
        np.testing.assert_allclose(joints(tracks), JOINTS + 5 * frame, atol=0.1)
    show(3, 0)
    assert show(4, 0, 100, **plain).masks is None
    assert [each.any() for each in show(5, 0, 100).masks] == [True, True]
    assert [show(frame, 0, 100, **plain).masks is None for frame in (6, 7, 8)] == [0, 0, 1]
